//! Objects that another release stored, or that cannot be read at all.

use hearth_store::{Embedded, Store as _, Txn};
use hearth_testbed::isolated;
use serde_json::{Value, json};

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

/// Changes a stored object while Hearth is stopped.
fn edit(cluster: &Cluster, key: &str, change: impl FnOnce(&mut Value)) {
    let key = format!("objects/{key}");
    let store = Embedded::open(&cluster.data.join("store.redb")).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut object = serde_json::from_slice(&store.get(&key).await.unwrap().unwrap().value).unwrap();
        change(&mut object);
        store.commit(Txn::default().put(key, object.to_string())).await.unwrap();
    });
}

#[test]
fn what_another_release_stored_outlasts_every_write_that_does_not_touch_it() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create_machine(
            "job",
            json!({"command": ["sh", "-c", "until test -e /done; do sleep 0.1; done"]}),
        );
        cluster.wait_for("job", "Running");
        cluster.create(
            "App",
            "web",
            json!({"replicas": 0, "template": {"image": "host", "command": ["sleep", "1000"]}}),
        );
        cluster.create("Volume", "data", json!({"size": "1Gi"}));
        cluster.kubectl("wait --for=condition=Ready app/web volume/data");
        cluster.kill();
        edit(&cluster, "machines.hearth.dev/default/job", |job| {
            job["spec"]["lifetime"] = json!({"maxSuspended": "0s"});
            job["metadata"]["finalizers"].as_array_mut().unwrap().push("example.com/keep".into());
        });
        edit(&cluster, "apps.hearth.dev/default/web", |web| {
            web["spec"]["autoscale"] = json!({"max": 5});
            web["spec"]["template"]["resources"]["gpu"] = json!(1);
            web["status"]["replicas"] = json!(7);
        });
        edit(&cluster, "volumes.hearth.dev/default/data", |data| {
            data["status"]["isolation"] = json!("Enclave")
        });
        cluster.start();

        let web = until(
            "its status is written",
            || cluster.read("apps", "web"),
            |web| web["status"]["replicas"] != 7,
        );
        assert_eq!([&web["spec"]["autoscale"]["max"], &web["metadata"]["generation"]], [5, 1]);
        cluster.kubectl("label app/web machine/job volume/data team=shop");
        cluster.kubectl("scale app/web --replicas=1");
        cluster.kubectl(r#"patch app/web --type=merge -p {"spec":{"rollout":{"deadline":"5m"}}}"#);
        let spec = cluster.read("apps", "web")["spec"].take();
        assert_eq!(
            [&spec["autoscale"]["max"], &spec["template"]["resources"]["gpu"], &spec["replicas"]],
            [5, 1, 1]
        );
        let change = cluster.api().send(
            "PATCH",
            "/apis/hearth.dev/v1/namespaces/default/apps/web?fieldValidation=Strict",
            json!({"spec": {"autoscale": {"max": 6}}}),
        );
        assert_says(&change.1.to_string(), &["unknown field", "autoscale"]);

        cluster.hearth("exec job -d -- touch /done");
        cluster.wait_for("job", "Succeeded");
        cluster.kubectl("delete machine/job volume/data --wait=false");
        let finalizers = |plural, name| cluster.read(plural, name)["metadata"]["finalizers"].take();
        until(
            "its host is done",
            || finalizers("machines", "job"),
            |held| *held == json!(["example.com/keep"]),
        );
        assert_eq!(cluster.read("machines", "job")["spec"]["lifetime"]["maxSuspended"], "0s");
        assert_eq!(finalizers("volumes", "data"), json!(["hearth.dev/data"]));
        assert_eq!(cluster.read("volumes", "data")["status"]["isolation"], "Enclave");
        cluster.kubectl(r#"patch machine/job volume/data --type=merge -p {"metadata":{"finalizers":null}}"#);
        assert_eq!(cluster.kubectl("get machine/job volume/data --ignore-not-found"), "");
    });
}

#[test]
fn an_object_that_cannot_be_read_is_not_taken_for_gone() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create("Volume", "data", json!({"size": "1Gi"}));
        let template = json!({"image": "host", "command": ["sleep", "1000"], "volumes": [{"name": "data", "path": "/data"}]});
        cluster.create("App", "db", json!({"template": template}));
        cluster.create_sandbox("box", json!({}));
        cluster.kubectl("create configmap settings --from-literal=a=b");
        cluster.kubectl("wait --for=condition=Ready app/db");
        let placements =
            |cluster: &Cluster| cluster.kubectl("get placements -o jsonpath={..uid}{..deletionTimestamp}");
        let before = placements(&cluster);
        cluster.kill();
        for key in [
            "apps.hearth.dev/default/db",
            "machines.hearth.dev/default/box",
            "hosts.hearth.dev//host-1",
            "configmaps/default/settings",
        ] {
            edit(&cluster, key, |object| *object = json!("damaged"));
        }
        cluster.arguments = vec!["server".into()];
        cluster.start();

        // The collector and the scheduler get to these after all that was there at the start.
        let orphan = json!({"apiVersion": "hearth.dev/v1", "kind": "App", "name": "gone", "uid": "gone"});
        cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "orphan", "ownerReferences": [orphan]}}));
        cluster.create_machine("late", json!({"command": ["true"]}));
        cluster.wait_for("late", "Unplaceable");
        until(
            "the orphan is collected",
            || cluster.kubectl("get configmap orphan --ignore-not-found"),
            String::is_empty,
        );
        assert_eq!(placements(&cluster), before);
        assert_says(&cluster.try_kubectl("label configmap settings a=b").unwrap_err(), &["cannot be read"]);
        assert_says(&cluster.try_kubectl("delete volume data").unwrap_err(), &["the App db cannot be read"]);
    });
}

#[test]
fn a_volume_goes_only_once_every_other_finalizer_has_let_go() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        for name in ["held", "free"] {
            cluster.create("Volume", name, json!({"size": "1Gi"}));
            cluster.run(
                name,
                json!({"command": ["touch", "/data/file"], "volumes": [{"name": name, "path": "/data"}]}),
            );
        }
        cluster.kubectl(r#"patch volume held --type=json -p [{"op":"add","path":"/metadata/finalizers/-","value":"example.com/backup"}]"#);
        let deleted = || cluster.kubectl("get deletedvolumes -o jsonpath={..volume}").split(' ').count();
        cluster.kubectl("delete volume held --wait=false");
        cluster.kubectl("delete volume free");
        assert_says(
            super::message(&cluster.wait_until("volumes", "held", "Terminating")),
            &["example.com/backup"],
        );
        assert_eq!(deleted(), 1);
        cluster
            .kubectl(r#"patch volume held --type=merge -p {"metadata":{"finalizers":["hearth.dev/data"]}}"#);
        cluster.kubectl("wait --for=delete volume/held");
        assert_eq!(deleted(), 2);
    });
}
