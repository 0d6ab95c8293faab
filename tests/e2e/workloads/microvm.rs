//! Pods with `runtimeClassName: microvm`.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::{manifest, pod, server, shell};
use crate::harness::{Cluster, Store, as_microvm, until};

/// A Pod with two images, an init container, and a volume of each sort.
fn shop(cluster: &Cluster) -> Value {
    let busybox = cluster.registry.as_ref().unwrap().push_built("busybox");
    let mut first = shell("first", "echo prepared >> /work/order; echo run >> /data/runs");
    let mut side = shell("side", "trap exit TERM; echo pid $$$$; sleep 999 & wait");
    let mut web = server("one");
    first["image"] = busybox.clone().into();
    side["image"] = busybox.into();
    side["securityContext"] = json!({"runAsUser": 1000, "capabilities": {"add": ["IPC_LOCK"]}});
    side["resources"] = json!({"limits": {"memory": "32Mi", "cpu": "500m"}});
    web["image"] = cluster.image.clone().into();
    web["resources"] = json!({"limits": {"memory": "128Mi", "cpu": "500m"}});
    first["resources"] = side["resources"].clone();
    for container in [&mut first, &mut side, &mut web] {
        container["volumeMounts"] = ["work", "data", "settings"]
            .map(|name| json!({"name": name, "mountPath": format!("/{name}")}))
            .into();
    }
    let volumes = json!([
        {"name": "work", "emptyDir": {}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "settings", "configMap": {"name": "settings"}},
    ]);
    pod(
        "shop",
        json!({"runtimeClassName": "microvm", "initContainers": [first], "containers": [web, side], "volumes": volumes}),
    )
}

/// Under emulation, on a busy computer, a boot and three containers can take minutes.
fn wait_for_run(cluster: &Cluster, restarts: u32) {
    let has_restarted = format!("jsonpath={{.status.containerStatuses[1].restartCount}}={restarts}");
    for condition in [has_restarted.as_str(), "condition=Ready"] {
        cluster.kubectl(&format!("wait pod/shop --for={condition} --timeout=5m"));
    }
}

fn run_whole_in_one_microvm() {
    let mut cluster = Cluster::up(Store::Embedded);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "64Mi"}}});
    cluster.apply(manifest("v1", "PersistentVolumeClaim", "data", claim));
    cluster.kubectl("create configmap settings --from-literal=colour=red");
    let shop = shop(&cluster);
    cluster.apply(&shop);
    wait_for_run(&cluster, 0);
    cluster.kubectl("expose pod shop --port 80 --target-port 8080");

    let boot = "cat /proc/sys/kernel/random/boot_id";
    assert_eq!(cluster.in_pod("shop -c side", boot), cluster.in_pod("shop -c server", boot));
    assert_ne!(
        cluster.in_pod("shop -c side", boot),
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap()
    );
    let seen = cluster.in_pod(
        "shop -c side",
        "cat /work/order /settings/colour /sys/fs/cgroup/memory.max; id -u; ulimit -l; touch /data/mine",
    );
    assert_eq!(seen, "prepared\nred33554432\n1000\nunlimited\n");
    until("its log is copied", || cluster.kubectl("logs shop -c side"), |log| log == "pid 1\n");
    until(
        "its Service leads to it",
        || cluster.try_in_pod("shop -c side", "wget -qO- shop.default"),
        |page| page.as_deref() == Ok("shop one"),
    )
    .unwrap();
    cluster.kubectl(r#"patch configmap settings -p {"data":{"colour":"blue"}}"#);
    until(
        "its files follow",
        || cluster.try_in_pod("shop -c side", "cat /settings/colour"),
        |colour| colour.as_deref() == Ok("blue"),
    )
    .unwrap();
    // A container whose guest answers late is left out.
    until(
        "both are measured",
        || cluster.try_kubectl("top pod shop --containers").unwrap_or_else(|error| error),
        |rows| rows.contains("CPU(cores)") && rows.contains("server") && rows.contains("side"),
    );

    let first_boot = cluster.in_pod("shop -c side", boot);
    cluster.kill();
    cluster.start();
    until("it is adopted", || cluster.try_in_pod("shop -c side", boot), |id| id.as_ref() == Ok(&first_boot))
        .unwrap();
    let _ = cluster.try_in_pod("shop -c side", "kill 1");
    wait_for_run(&cluster, 1);
    assert_eq!(cluster.kubectl("logs shop -c side --previous"), "pid 1\n");
    assert_eq!(cluster.field("pod shop", ".status.containerStatuses[0].restartCount"), "0");

    cluster.kubectl("delete pod shop");
    cluster.apply(&shop);
    wait_for_run(&cluster, 0);
    assert_eq!(
        cluster.in_pod("shop -c side", "cat /data/runs /work/order; ls /data/mine"),
        "run\nrun\nprepared\n/data/mine\n"
    );
}

#[test]
fn a_pod_runs_whole_in_one_microvm() {
    isolated(|| as_microvm(run_whole_in_one_microvm));
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_microvm_that_crashes_or_is_shut_down_is_made_again_and_keeps_its_volumes() {
    isolated(|| {
        as_microvm(|| {
            let mut cluster = Cluster::up(Store::Embedded);
            let claim =
                json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "64Mi"}}});
            cluster.apply(manifest("v1", "PersistentVolumeClaim", "data", claim));
            cluster.kubectl("create configmap settings");
            let mut shop = shop(&cluster);
            cluster.apply(&shop);
            wait_for_run(&cluster, 0);
            let order = |cluster: &Cluster| cluster.try_in_pod("shop -c side", "cat /work/order /data/runs");

            // This PID namespace has only our own.
            hearth_testbed::run(&["pkill", "-KILL", "qemu-system"]);
            wait_for_run(&cluster, 1);
            until(
                "it runs again",
                || order(&cluster),
                |text| text.as_deref() == Ok("prepared\nprepared\nrun\nrun\n"),
            )
            .unwrap();
            cluster.in_pod("shop -c side", "echo unsynced > /data/late");
            cluster.down();
            cluster.start();
            wait_for_run(&cluster, 2);
            until(
                "it runs again",
                || cluster.try_in_pod("shop -c side", "cat /data/late"),
                |text| text.as_deref() == Ok("unsynced\n"),
            )
            .unwrap();

            shop["metadata"]["name"] = "second".into();
            cluster.apply(&shop);
            until(
                "the second waits",
                || cluster.kubectl("describe pod second"),
                |text| text.contains("cannot share it"),
            );
        })
    });
}
