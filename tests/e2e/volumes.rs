//! Volumes: one host, one writer, and nothing lost.

use hearth_testbed::isolated;
use serde_json::json;

use crate::apps::worker;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, guest_kernel, object, until};

crate::in_both_isolations!(core: [], slow: [a_volume_goes_from_one_writer_to_the_next_and_is_erased_only_when_unused]);

fn a_volume_goes_from_one_writer_to_the_next_and_is_erased_only_when_unused() {
    let cluster = Cluster::up(Store::Etcd);
    let script = "trap 'sleep 1; echo stop >>/data/log; exit' TERM; echo start >>/data/log; while sleep 0.1; do :; done";
    let template = cluster.filled(json!({
        "command": ["sh", "-c", script], "user": "nobody", "volumes": [{"name": "data", "path": "/data"}],
        "readiness": {"exec": {"command": ["sh", "-c", "tail -n 1 /data/log | grep start"]}, "timeoutSeconds": 10},
    }));
    assert_says(
        &cluster.try_apply(worker("db", 2, template.clone())).unwrap_err(),
        &["must be 0 or 1, since the Volume data has one writer"],
    );
    cluster.apply(worker("db", 1, template));
    cluster.wait_until("apps", "db", "VolumeNotFound");
    cluster.trust_new_versions("db");
    cluster.create("Volume", "data", json!({"size": "64Mi"}));
    cluster.wait_until("apps", "db", "Running");
    assert_says(&cluster.try_kubectl("scale app db --replicas 2").unwrap_err(), &["one writer"]);
    cluster.hearth("rollout restart db");
    let holder = cluster.wait_until("volumes", "data", "InUse")["machine"].as_str().unwrap().to_owned();
    assert_eq!(
        cluster.exec(&holder, "stat -c %U /data; ls -A /data; head -c 20M /dev/urandom >/data/big"),
        "nobody\nlog\n"
    );

    cluster.create_machine(
        "reader",
        json!({"command": ["cat", "/mnt/log"], "volumes": [{"name": "data", "path": "/mnt"}]}),
    );
    assert_says(&cluster.wait_for("reader", "VolumeInUse").to_string(), &["the App db"]);
    // It has waited longer than the next replica, and still does not get the Volume.
    cluster.hearth("rollout restart db");
    assert_says(
        &cluster.try_kubectl("delete volume data").unwrap_err(),
        &["the App db uses it; delete that first"],
    );
    assert_says(
        &cluster.try_apply(object("Volume", "data", json!({"size": "32Mi"}))).unwrap_err(),
        &["cannot shrink from 64Mi"],
    );
    assert_says(
        &cluster.try_apply(object("Volume", "data", json!({"size": "9Pi"}))).unwrap_err(),
        &["has no room"],
    );
    cluster.kubectl("delete app db");
    cluster.wait_for("reader", "Succeeded");
    assert_eq!(cluster.hearth("logs reader"), "start\nstop\n".repeat(3));
    let mebibytes = || {
        cluster.wait_until("volumes", "data", "Free")["used"]
            .as_str()
            .unwrap()
            .trim_end_matches("Mi")
            .parse::<u32>()
            .unwrap()
    };
    until("its use shows", mebibytes, |used| (20..30).contains(used));

    let manifest = cluster.file(object("Volume", "data", json!({"size": "64Mi"})).to_string());
    assert_says(&cluster.hearth(&format!("delete -f {}", manifest.display())), &["kept; --volumes"]);
    cluster.hearth(&format!("delete --volumes -f {}", manifest.display()));
    cluster.hearth("volume erase data");
    assert_eq!(std::fs::read_dir(cluster.data.join("node/volumes")).unwrap().count(), 0);
}

#[test]
fn a_microvm_keeps_synced_writes_when_its_vmm_is_killed_and_its_snapshot_has_no_volume() {
    isolated(|| {
        let cluster = Cluster::up_on(
            "busybox",
            Store::Embedded,
            &format!("--vmm emulated --guest-kernel {}", guest_kernel()),
        );
        keep_synced_writes(&cluster);
    });
}

pub fn keep_synced_writes(cluster: &Cluster) {
    cluster.create("Volume", "small", json!({"size": "32Mi"}));
    cluster.create("Volume", "large", json!({"size": "200M"}));
    let spec = |[first, second]: [&str; 2]| {
        let volumes = [first, second].map(|name| json!({"name": name, "path": format!("/{name}")}));
        json!({"isolation": "MicroVM", "resources": {"memory": "128Mi"}, "volumes": volumes})
    };
    cluster.create_sandbox("vm", spec(["small", "large"]));
    assert_says(
        &cluster.try_exec("vm", "dd if=/dev/zero of=/small/big bs=1M count=50").unwrap_err(),
        &["No space left"],
    );
    cluster.exec("vm", "rm /small/big; echo one >/small/note; echo own >/note");
    cluster.hearth("suspend vm");
    cluster.hearth("resume vm");
    cluster.hearth("snapshot vm --name saved");
    assert_eq!(
        cluster.kubectl("get snapshot saved -o jsonpath={.status.holds}{.status.source.volumes}"),
        "[\"Disk\"]"
    );
    cluster.exec("vm", "echo two >/large/note; sync /small/note /large/note");
    cluster.on_host(&format!("kill -KILL {}", cluster.vmms().join(" ")));
    cluster.wait_for("vm", "GuestFailed");

    cluster.create("Volume", "small", json!({"size": "128Mi"}));
    cluster.create_sandbox("next", spec(["large", "small"]));
    assert_eq!(
        cluster.exec("next", "dd if=/dev/zero of=/small/big bs=1M count=50 && cat /small/note /large/note"),
        "one\ntwo\n"
    );
    cluster.create_machine(
            "container",
            json!({"isolation": "Container", "command": ["true"], "volumes": [{"name": "small", "path": "/mnt"}]}),
        );
    cluster.wait_for("container", "VolumeIsolation");
}

#[test]
fn a_volume_whose_host_or_folder_is_lost_is_never_replaced_by_a_blank_one() {
    isolated(|| {
        let mut cluster = Cluster::up_with(Store::Embedded, "--disk 5Gi");
        let with_volume = |name: &str, script: &str| json!({"command": ["sh", "-c", script], "volumes": [{"name": name, "path": "/data"}], "resources": {"disk": "1Mi"}});
        for name in ["data", "second"] {
            cluster.create("Volume", name, json!({"size": "3Gi"}));
        }
        cluster.run("writer", with_volume("data", "echo kept >/data/note"));
        cluster.create_machine("greedy", with_volume("second", "true"));
        assert_says(&cluster.wait_for("greedy", "Unplaceable").to_string(), &["disk free"]);
        cluster.hearth("delete machines --all");

        let host = std::mem::replace(&mut cluster.arguments, vec!["server".into()]);
        cluster.down();
        cluster.start();
        cluster.kubectl("delete host host-1");
        cluster.create_machine("reader", with_volume("data", "cat /data/note"));
        assert_says(
            &cluster.wait_for("reader", "VolumeHostLost").to_string(),
            &["is on the host host-1", "start Hearth there again"],
        );
        cluster.wait_until("volumes", "data", "VolumeHostLost");

        let volumes = cluster.data.join("node/volumes");
        let away = cluster.data.join("away");
        std::fs::rename(&volumes, &away).unwrap();
        cluster.kill();
        cluster.arguments = host;
        cluster.start();
        assert_says(&cluster.wait_for("reader", "VolumeMissing").to_string(), &["put that folder back"]);
        std::fs::rename(&away, &volumes).unwrap();
        cluster.wait_for("reader", "Succeeded");
        assert_eq!(cluster.hearth("logs reader"), "kept\n");
    });
}
