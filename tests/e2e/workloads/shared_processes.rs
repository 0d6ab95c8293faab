//! Pods with `shareProcessNamespace`.

use hearth_testbed::isolated;
use serde_json::json;

use super::{pod, shell};
use crate::harness::{Cluster, Store, as_microvm, until};

fn signal_a_neighbour(runtime_class: Option<&str>) {
    let mut cluster = Cluster::up(Store::Embedded);
    let script = "trap 'echo reloaded' HUP; trap exit TERM; (setsid sleep 777 &); echo up; while :; do sleep 1 & wait; done";
    let mut containers = [shell("server", script), shell("reloader", "trap exit TERM; sleep 888 & wait")];
    for container in &mut containers {
        container["image"] = cluster.image.clone().into();
        container["resources"] = json!({"limits": {"memory": "64Mi", "cpu": "500m"}});
    }
    let spec =
        json!({"shareProcessNamespace": true, "runtimeClassName": runtime_class, "containers": containers});
    cluster.apply(pod("shared", spec));
    cluster.wait_for_pod("shared");
    let ids = |cluster: &Cluster, pattern: &str| {
        cluster.in_pod("shared -c reloader", &format!("for file in /proc/[0-9]*/cmdline; do tr '\\0' ' ' < $file | grep -q '{pattern}' && echo $file; done 2> /dev/null | cut -d / -f 3"))
    };
    until("it has started", || cluster.kubectl("logs shared -c server"), |log| log == "up\n");
    assert_eq!(cluster.in_pod("shared -c reloader", "cat /proc/1/comm /proc/1/mountinfo"), "pause\n");

    let server = ids(&cluster, "echo reloade[d]");
    let server = server.lines().min_by_key(|id| id.parse::<u32>().unwrap()).unwrap().to_owned();
    cluster.in_pod("shared -c reloader", &format!("kill -HUP {server}"));
    until("it reloads", || cluster.kubectl("logs shared -c server"), |log| log == "up\nreloaded\n");

    // The end of one container takes its own strays along, and leaves the other alone.
    let stray = ids(&cluster, "sleep.77[7].$");
    let neighbour = ids(&cluster, "sleep.88[8].$");
    assert!(!stray.is_empty() && !neighbour.is_empty());
    cluster.kill();
    cluster.start();
    until(
        "it is ended",
        || cluster.try_in_pod("shared -c reloader", &format!("kill {server}")),
        Result::is_ok,
    )
    .unwrap();
    cluster.wait_for_field("pod shared", ".status.containerStatuses[0].restartCount", "1");
    let strays = until("it has a new one", || ids(&cluster, "sleep.77[7].$"), |ids| !ids.is_empty());
    assert!(strays.lines().count() == 1 && strays != stray, "{strays}");
    assert_eq!(ids(&cluster, "sleep.88[8].$"), neighbour);
    cluster.kubectl("delete pod shared");
}

#[test]
fn a_container_signals_its_neighbour() {
    isolated(|| signal_a_neighbour(None));
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_container_signals_its_neighbour_in_a_microvm() {
    isolated(|| as_microvm(|| signal_a_neighbour(Some("microvm"))));
}
