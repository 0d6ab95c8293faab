//! Finalizers, garbage collection and the deletion of namespaces.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use crate::apps::{MACHINES, deploy_hello, servers};
use crate::harness::{Cluster, Store, until};
use crate::scheduling::add_host;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn owned(name: &str, owners: &[&Value]) -> Value {
    let reference = |owner: &&Value| {
        let name = &owner["metadata"]["name"];
        let uid = &owner["metadata"]["uid"];
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "blockOwnerDeletion": true})
    };
    json!({"metadata": {"name": name, "ownerReferences": owners.iter().map(reference).collect::<Vec<_>>()}})
}

#[test]
fn dependents_follow_their_last_owner_unless_they_are_orphaned() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let create = |name, owners: &[&Value]| api.write("POST", CONFIG_MAPS, owned(name, owners));
        let names = || cluster.kubectl("get configmaps -o jsonpath={.items[*].metadata.name}");
        let a = create("a", &[]);
        let b = create("b", &[]);
        create("grandchild", &[&create("child", &[&a])]);
        create("shared", &[&a, &b]);
        create(
            "foreign",
            &[&json!({"apiVersion": "x.test/v1", "kind": "Unknown", "metadata": {"name": "x", "uid": "1"}})],
        );

        cluster.kubectl("delete configmap a");
        // The same name again is not the same owner.
        create("a", &[]);
        until("a's line has gone", names, |names| names == "a b foreign shared");
        cluster.kubectl("delete configmap b --cascade=orphan");
        until(
            "it has no owner",
            || api.get(&format!("{CONFIG_MAPS}/shared")),
            |shared| shared["metadata"].get("ownerReferences").is_none(),
        );
        assert_eq!(names(), "a foreign shared");
    });
}

#[test]
fn a_foreground_deletion_waits_for_a_dependents_finalizer() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let mut child = owned("child", &[&api.write("POST", CONFIG_MAPS, owned("owner", &[]))]);
        child["metadata"]["finalizers"] = json!(["x.test/hold"]);
        api.write("POST", CONFIG_MAPS, child);
        cluster.kubectl("delete configmap owner --cascade=foreground --wait=false");

        let path = format!("{CONFIG_MAPS}/child");
        until(
            "the child is marked",
            || api.get(&path),
            |child| child["metadata"]["deletionTimestamp"].is_string(),
        );
        assert_eq!(api.items(CONFIG_MAPS).len(), 2);
        assert_eq!(
            api.send("PATCH", &path, json!({"metadata": {"finalizers": ["x.test/hold", "x.test/more"]}})).0,
            422
        );
        let start = api.version();
        api.write("PATCH", &path, json!({"metadata": {"finalizers": null}}));
        let events = api.watch(CONFIG_MAPS, &format!("resourceVersion={start}")).take(2);
        let events: Vec<_> =
            events.map(|event| json!([event["type"], event["object"]["metadata"]["name"]])).collect();
        assert_eq!(events, [json!(["DELETED", "child"]), json!(["DELETED", "owner"])]);
    });
}

#[test]
fn an_app_that_is_made_again_is_untouched_by_its_forerunners_end() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        deploy_hello(&cluster);
        cluster.kubectl("delete app hello --wait=false");
        deploy_hello(&cluster);
        let machines = until(
            "the old Machines are gone",
            || cluster.api().items(MACHINES),
            |machines| machines.len() == 2,
        );
        cluster.kill();
        cluster.start();
        cluster.shell("later", "true");
        assert_eq!(cluster.api().items(&format!("{MACHINES}?labelSelector=hearth.dev/app")), machines);
    });
}

#[test]
fn deleting_a_namespace_stops_and_removes_all_that_is_in_it() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("shop");
        cluster.kubectl("apply -n shop -f manifests");
        cluster.kubectl("wait -n shop --for=condition=Ready app/hello --timeout=60s");
        cluster.kubectl("delete namespace shop --timeout=60s");
        assert_eq!(
            cluster.kubectl("get -A snapshots,apps,machines,placements,secrets,configmaps,events -o name"),
            ""
        );
        assert_eq!((servers().len(), cluster.disks().len()), (0, 0));
        assert!(
            cluster
                .try_kubectl("delete namespace default")
                .unwrap_err()
                .contains("Hearth needs this namespace")
        );
    });
}

#[test]
fn a_namespace_held_by_a_lost_host_says_so_and_goes_with_that_host() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        add_host(&cluster.api(), "lost", "1", "1Gi");
        cluster.create_namespace("shop");
        for name in ["shop/stranded", "bystander"] {
            cluster.create_machine(name, json!({"command": ["true"]}));
        }
        until(
            "both are placed",
            || cluster.kubectl("get placements -A -o name"),
            |names| names.lines().count() == 2,
        );

        cluster.kubectl("delete namespace shop --wait=false");
        let told = |text: &String| text.contains("machines stranded") && text.contains("delete its Host");
        until(
            "it says what it waits for",
            || cluster.kubectl("get namespace shop -o jsonpath={.status.conditions}"),
            told,
        );
        assert!(
            cluster.try_kubectl("create configmap late -n shop").unwrap_err().contains("is being deleted")
        );

        add_host(&cluster.api(), "spare", "1", "1Gi");
        cluster.kubectl("delete host lost");
        cluster.kubectl("wait --for=delete namespace/shop --timeout=60s");
        assert_eq!(cluster.wait_for("bystander", "HostDeleted")["phase"], "Failed");
        until("it is not placed again", || cluster.kubectl("get placements -A -o name"), String::is_empty);
    });
}

#[test]
fn a_machine_whose_placement_is_deleted_fails_and_does_not_run_again() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_machine("box", json!({"command": ["sleep", "1000"]}));
        cluster.wait_for("box", "Running");
        cluster.kubectl("delete placement box");
        assert_eq!(cluster.wait_for("box", "PlacementDeleted")["phase"], "Failed");
        cluster.shell("later", "true");
        assert_eq!(cluster.kubectl("get placements -o jsonpath={..metadata.name}"), "later");
    });
}
