use std::time::Duration;

use kube::api::DeleteParams;
use serde_json::json;
use tokio::time::sleep;

use crate::sim::{Sim, survives_any_crash};

fn own(kind: &str, name: &str, spec: &str) -> String {
    format!("---\napiVersion: hearth.dev/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {spec}\n")
}

fn web(replicas: u32, version: &str, more: &str) -> String {
    own(
        "App",
        "web",
        &format!(
            "{{replicas: {replicas}, template: {{image: host, command: [serve, {version}], port: 80{more}}}}}"
        ),
    )
}

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

async fn owned_by(sim: &Sim, owner: &str, api_version: &str, kind: &str, name: &str) -> String {
    let owner = sim.get(owner).await;
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
        "blockOwnerDeletion": true,
    });
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "ownerReferences": [reference]}}).to_string()
}

#[test]
fn an_app_rolls_out() {
    let end = survives_any_crash(&["app", "scheduler"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&web(2, "one", "")).await;
        sim.apply(&web(2, "two", "")).await;
    });
    assert_eq!(end.reason("App/web"), "Ready");
    assert_eq!(end.reasons("Machine"), ["Running"; 2]);
    assert_eq!(end.objects["ServiceName/web"]["addresses"], 2);
    assert_eq!(end.started, 4);
}

#[test]
fn an_app_hands_its_volume_to_its_next_machine() {
    let end = survives_any_crash(&["app", "volume"], async |sim| {
        let mount = ", volumes: [{name: data, path: /data}]";
        sim.add_host("a").await;
        sim.apply(&(own("Volume", "data", "{size: 1Gi}") + &web(1, "one", mount))).await;
        sim.apply(&web(1, "two", mount)).await;
    });
    assert_eq!([end.reason("App/web"), end.reason("Volume/data")], ["Ready", "InUse"]);
    assert_eq!(end.started, 2);
}

#[test]
fn a_task_runs_once_and_a_failing_one_as_often_as_it_may() {
    let end = survives_any_crash(&["task"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&own("Task", "good", "{template: {image: host, command: ['true']}}")).await;
        sim.apply(&own("Task", "bad", "{retries: 1, template: {image: host, command: ['false']}}")).await;
    });
    assert_eq!(end.reason("Task/good"), "Succeeded");
    assert_eq!(end.started, 1 + 2);
}

#[test]
fn the_machines_of_a_silent_host_are_replaced_and_go_with_it() {
    let end = survives_any_crash(&["health", "lost", "peers"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&web(1, "one", "")).await;
        sim.add_host("b").await;
        sim.stop_host("a");
        sim.settle().await;
        sim.delete("host/a", DeleteParams::default()).await;
    });
    assert_eq!(end.reason("App/web"), "Ready");
    assert_eq!(end.reasons("Machine"), ["Running"]);
    assert_eq!(end.started, 2);
}

#[test]
fn an_image_is_built_and_its_machine_removed() {
    let end = survives_any_crash(&["image"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&own("Image", "base", "{from: 'registry.test/base:1', start: serve}")).await;
    });
    assert_eq!(end.reason("Image/base"), "Ready");
    assert_eq!(end.reasons("Machine"), [""; 0]);
    assert_eq!(end.started, 1);
}

#[test]
fn a_machine_expires_and_its_unfinished_snapshot_says_so() {
    let end = survives_any_crash(&["lifetime", "snapshot"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&own("Machine", "box", "{image: host, command: [serve], lifetime: {max: 2m}}")).await;
        sim.apply(&own("Snapshot", "saved", "{machine: box}")).await;
        sleep(Duration::from_secs(120)).await;
    });
    assert_eq!([end.reason("Machine/box"), end.reason("Snapshot/saved")], ["gone", "MachineDeleted"]);
}

#[test]
fn a_new_policy_reaches_the_placements() {
    let end = survives_any_crash(&["policy"], async |sim| {
        sim.add_host("a").await;
        sim.apply(&own("Machine", "box", "{image: host, command: [serve]}")).await;
        sim.apply(&own("NamespacePolicy", "default", "{hostImage: true, maxLifetime: 24h}")).await;
    });
    assert_eq!(end.objects["Placement/box"]["policy"]["maxLifetime"], "24h");
}

#[test]
fn dependents_go_with_their_owner_or_are_orphaned() {
    let end = survives_any_crash(&["collector"], async |sim| {
        sim.apply(WIDGETS).await;
        let ways = [
            ("back", DeleteParams::background()),
            ("fore", DeleteParams::foreground()),
            ("orphan", DeleteParams::orphan()),
        ];
        for (name, params) in ways {
            sim.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}).to_string())
                .await;
            sim.apply(&owned_by(sim, &format!("secret/{name}"), "example.test/v1", "Widget", name).await)
                .await;
            sim.apply(&owned_by(sim, &format!("widget/{name}"), "v1", "ConfigMap", name).await).await;
            sim.delete(&format!("secret/{name}"), params).await;
        }
    });
    assert_eq!(
        [end.reasons("Secret").len(), end.reasons("Widget").len(), end.reasons("ConfigMap").len()],
        [0, 1, 1]
    );
    assert_eq!(end.objects["Widget/orphan"]["owners"], 0);
}

#[test]
fn a_namespace_and_a_definition_take_their_objects_along() {
    let end = survives_any_crash(&["namespace", "definitions"], async |sim| {
        sim.add_host("a").await;
        sim.apply(WIDGETS).await;
        sim.apply(
            "
{apiVersion: v1, kind: Namespace, metadata: {name: team}}
---
{apiVersion: example.test/v1, kind: Widget, metadata: {name: theirs, namespace: team}}
---
{apiVersion: hearth.dev/v1, kind: Machine, metadata: {name: box, namespace: team}, spec: {image: registry.test/base, command: [serve]}}
---
{apiVersion: example.test/v1, kind: Widget, metadata: {name: ours}}
",
        )
        .await;
        sim.apply(&owned_by(sim, "widget/ours", "v1", "Secret", "its").await).await;
        sim.delete("namespace/team", DeleteParams::default()).await;
        sim.delete("crd/widgets.example.test", DeleteParams::default()).await;
        // What was left in the store would show again.
        sim.apply(WIDGETS).await;
    });
    for object in ["Namespace/team", "Machine/box", "Widget/theirs", "Widget/ours", "Secret/its"] {
        assert_eq!(end.reason(object), "gone", "{object}");
    }
}
