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
    assert_eq!(end.reason("App/web"), "Running");
    assert_eq!(end.reasons("Machine"), ["Running"; 2]);
    assert_eq!(end.summary("ServiceName/web")["addresses"], 2);
    assert_eq!(end.started, 4);
}

#[test]
fn a_release_step_runs_once_for_each_revision_and_a_failed_one_rolls_nothing() {
    let end = survives_any_crash(&["app"], async |sim| {
        sim.add_host("a").await;
        for (version, command) in [("one", "true"), ("two", "false")] {
            let release = format!("{{release: {{command: ['{command}']}}, replicas");
            sim.apply(&web(1, version, "").replace("{replicas", &release)).await;
        }
    });
    assert_eq!(end.reason("App/web"), "ReleaseFailed");
    assert_eq!(end.started, 1 + 2);
}

#[test]
fn a_canary_that_nothing_speaks_against_takes_over_and_its_published_port_follows() {
    let end = survives_any_crash(&["app", "published"], async |sim| {
        sim.add_host("a").await;
        for version in ["one", "two"] {
            let settings =
                "{expose: {}, publish: [{port: 5000}], rollout: {canary: {duration: 2s}}, replicas";
            sim.apply(&web(1, version, "").replace("{replicas", settings)).await;
        }
    });
    assert_eq!(end.reason("App/web"), "Running");
    assert_eq!(end.reason("Service/web-published"), "there");
    assert_eq!(end.started, 2);
}

#[test]
fn an_app_hands_its_volume_to_its_next_machine() {
    let end = survives_any_crash(&["app", "volume"], async |sim| {
        let mount = ", volumes: [{name: data, path: /data}]";
        sim.add_host("a").await;
        sim.apply(&(own("Volume", "data", "{size: 1Gi}") + &web(1, "one", mount))).await;
        sim.apply(&web(1, "two", mount)).await;
    });
    assert_eq!([end.reason("App/web"), end.reason("Volume/data")], ["Running", "InUse"]);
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
    assert_eq!(end.reason("App/web"), "Running");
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
    assert_eq!(end.summary("Placement/box")["policy"]["maxLifetime"], "24h");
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
    assert_eq!(end.summary("Widget/orphan")["owners"], 0);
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

#[test]
fn an_event_goes_after_an_hour() {
    survives_any_crash(&["expiry"], async |sim| {
        for (name, time) in [("old", "2029-12-31T23:05:00Z"), ("recent", "2029-12-31T23:55:00Z")] {
            let about = json!({"kind": "Machine", "namespace": "default", "name": "box"});
            let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about, "lastTimestamp": time});
            sim.apply(&event.to_string()).await;
        }
        sleep(Duration::from_secs(600)).await;
        assert_eq!([sim.has("event/old").await, sim.has("event/recent").await], [false, true]);
    });
}

#[test]
fn a_repository_is_applied_and_what_leaves_it_is_pruned() {
    let repository = tempfile::tempdir().unwrap();
    let git = |arguments: &str| {
        let mut command = std::process::Command::new("git");
        command
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.test"])
            .args(arguments.split(' '));
        assert!(command.current_dir(repository.path()).output().unwrap().status.success(), "{arguments}");
    };
    git("init");
    for (tag, names) in [("first", ["kept", "dropped"]), ("second", ["kept", "added"])] {
        let maps = names.map(|name| {
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{from: {tag}}}}}")
        });
        std::fs::write(repository.path().join("maps.yaml"), maps.join("\n---\n")).unwrap();
        git("add .");
        git("commit -m change");
        git(&format!("tag {tag}"));
    }
    let url = repository.path().display().to_string();
    let end = survives_any_crash(&["git-sync"], async |sim| {
        sim.apply(
            "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: sync}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sync}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: sync, namespace: default}]
",
        )
        .await;
        for tag in ["first", "second"] {
            sim.apply(&own(
                "GitSync",
                "site",
                &format!("{{url: '{url}', ref: {tag}, prune: true, serviceAccountName: sync}}"),
            ))
            .await;
        }
    });
    assert_eq!(end.reason("ConfigMap/dropped"), "gone");
    for name in ["ConfigMap/kept", "ConfigMap/added"] {
        assert_eq!(end.summary(name)["data"]["from"], "second");
    }
}
