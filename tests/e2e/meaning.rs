//! Only a change of meaning rolls an App or runs a Task again, and an upgrade is none.

use std::path::Path;

use hearth_testbed::{isolated, run};
use serde_json::{Value, json};

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, object, until};
use crate::versions::machines;

const SAVED: &str = "tests/stored/rollouts.backup";

/// The App `web`, which reads one key of a Secret and all of a ConfigMap, and the Task `migrate`.
fn apply(cluster: &Cluster, is_respelt: bool) {
    let mut template = if is_respelt {
        json!({"resources": {"cpu": "50m", "memory": "256Mi"}, "gracePeriod": "1m", "isolation": "Container"})
    } else {
        json!({"resources": {"cpu": 0.05, "disk": "1024Mi"}, "gracePeriod": 60})
    };
    template["image"] = json!("host");
    template["command"] = json!(["true"]);
    cluster.create("Task", "migrate", json!({"template": template}));
    template["command"] = json!(["busybox", "httpd", "-f", "-p", "80"]);
    template["port"] = json!(80);
    template["env"] = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "read"}}}]);
    template["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    cluster.create("App", "web", json!({"template": template}));
}

fn populate(cluster: &Cluster) {
    cluster.kubectl("create secret generic keys --from-literal=read=1 --from-literal=unread=1");
    cluster.kubectl("create configmap settings --from-literal=B=1");
    apply(cluster, false);
    cluster.wait_until("apps", "web", "Running");
    cluster.wait_until("tasks", "migrate", "Succeeded");
}

/// The App's revisions and the Task's runs, once their controllers have looked at all that has been written.
fn counts(cluster: &Cluster, marker: u32) -> String {
    let marker =
        json!({"app": {"rollout": {"deadline": 600 + marker}}, "task": {"keepFor": 1_000_000_000 + marker}});
    for (kind, name) in [("app", "web"), ("task", "migrate")] {
        let path = format!("/apis/hearth.dev/v1/namespaces/default/{kind}s/{name}");
        cluster.api().write("PATCH", &path, json!({"spec": marker[kind]}));
        let is_observed =
            |found: &Value| found["status"]["observedGeneration"] == found["metadata"]["generation"];
        until("its controller has looked", || cluster.api().get(&path), is_observed);
    }
    cluster.kubectl("get app/web task/migrate -o jsonpath={..history[*].number}/{..runs[*].number}")
}

#[test]
fn another_spelling_or_a_key_that_is_not_read_rolls_and_reruns_nothing() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        populate(&cluster);
        let before = machines(&cluster, "web");
        apply(&cluster, true);
        cluster.kubectl(r#"patch secret keys -p {"stringData":{"unread":"2","more":"2"}}"#);
        cluster.kubectl("delete secret keys");
        cluster.kubectl("create secret generic keys --from-literal=read=1");
        assert_eq!(counts(&cluster, 1), "1/1");
        assert_eq!(machines(&cluster, "web"), before);

        cluster.kubectl(r#"patch secret keys -p {"stringData":{"read":"2"}}"#);
        until("it rolls for the key that it reads", || machines(&cluster, "web"), |now| *now != before);
        until(
            "undo says what has changed",
            || cluster.try_hearth("rollout undo web").unwrap_err(),
            |said| said.contains("only the data of a Secret or ConfigMap has changed"),
        );
    });
}

#[test]
fn what_the_first_release_stored_rolls_and_reruns_nothing() {
    isolated(|| {
        if !Path::new(SAVED).exists() {
            return save();
        }
        let mut cluster = Cluster::new(Store::Embedded, 7443, "server");
        cluster.hearth(&format!("restore {SAVED}"));
        cluster.start();
        assert_eq!(counts(&cluster, 1), "1/1");
        apply(&cluster, true);
        cluster.kubectl(r#"patch secret keys -p {"stringData":{"unread":"2"}}"#);
        assert_eq!(counts(&cluster, 2), "1/1");
        cluster.kubectl(r#"patch secret keys -p {"stringData":{"read":"2"}}"#);
        assert_eq!(counts(&cluster, 3), "1 2/1");
    });
}

/// With `HEARTH_TEST_BINARY` naming the first release.
fn save() {
    assert!(std::env::var_os("HEARTH_TEST_BINARY").is_some(), "{SAVED} is missing");
    let cluster = Cluster::up(Store::Embedded);
    populate(&cluster);
    cluster.hearth(&format!("backup {SAVED}"));
    run(&["chmod", "644", SAVED]);
}

#[test]
fn taking_replicas_out_keeps_the_count_and_undo_drops_a_template_that_never_ran() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let template =
            json!({"image": "host", "command": ["busybox", "httpd", "-f", "-p", "80"], "port": 80});
        let without = object("App", "web", json!({"template": template}));
        let with = object("App", "web", json!({"replicas": 2, "template": template}));
        let files = [&with, &without].map(|app| cluster.file(app.to_string()).display().to_string());
        let count = || cluster.kubectl("get app web -o jsonpath={.spec.replicas}");
        for tool in ["apply --server-side", "apply", "replace"] {
            for file in files.iter() {
                cluster.kubectl(&format!("{tool} -f {file}"));
            }
            assert_eq!(count(), "2", "kubectl {tool}");
        }
        for file in files.iter() {
            cluster.hearth(&format!("apply -f {file}"));
        }
        assert_eq!(count(), "2");

        cluster.hearth("rollout status web");
        let mut held_back = without;
        held_back["spec"]["template"]["envFrom"] = json!([{"secretRef": {"name": "absent"}}]);
        cluster.apply(held_back);
        assert_says(&cluster.try_hearth("rollout status web").unwrap_err(), &["absent does not exist"]);
        assert_eq!(cluster.hearth("rollout undo web"), "web is rolled out at revision 1\n");
    });
}
