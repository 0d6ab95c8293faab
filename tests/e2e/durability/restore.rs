//! A restore begins nothing again that may have been done since its backup.

use std::fs;

use hearth_testbed::{isolated, scratch};
use serde_json::json;

use super::reason;
use crate::harness::{Cluster, Store, until};

#[test]
fn a_restore_runs_nothing_again_and_no_machine_comes_back_blank() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let job =
            |script: &str| json!({"image": "host", "command": ["sh", "-c", script], "gracePeriod": "1s"});
        cluster.create("Task", "paid", json!({"template": job("echo paid")}));
        cluster.create("Task", "paying", json!({"retries": 3, "template": job("sleep 1000")}));
        let mut waiting = job("echo ran");
        waiting["hostSelector"] = json!({"late": "true"});
        cluster.create_machine("waiting", waiting);
        cluster.create_sandbox("box", json!({"restart": "Always"}));
        cluster.kubectl("wait --for=condition=Ready task/paid");
        cluster.kubectl("wait --for=condition=Ready machine -l hearth.dev/task=paying");
        let attempts = |cluster: &Cluster| cluster.kubectl("get tasks -o jsonpath={..runs..machines}");
        let before = attempts(&cluster);
        let backup = scratch("backup").join("file");
        cluster.hearth(&format!("backup {}", backup.display()));

        cluster.create("Volume", "newer", json!({"size": "1Gi"}));
        cluster.run(
            "writer",
            json!({"command": ["touch", "/data/file"], "volumes": [{"name": "newer", "path": "/data"}]}),
        );
        cluster.kubectl("delete tasks,machines --all");
        cluster.down();
        fs::remove_file(cluster.data.join("store.redb")).unwrap();
        cluster.hearth(&format!("restore --replace-blobs {}", backup.display()));
        cluster.start();
        cluster.kubectl("label host host-1 late=true");

        cluster.wait_for("box", "DiskMissing");
        cluster.wait_for("waiting", "MayHaveRun");
        let paying = until(
            "it has ended",
            || cluster.read("tasks", "paying")["status"].take(),
            |status| status["runs"][0]["phase"] == "Failed",
        );
        assert_eq!(paying["runs"][0]["reason"], "MayHaveRun");
        until(
            "the newer Volume is named",
            || cluster.kubectl("get events"),
            |events| events.contains("UnknownVolume"),
        );
        assert_eq!(cluster.shell("later", "echo ran"), "ran\n");
        assert_eq!(cluster.disks(), [cluster.disk_of("later")]);
        assert_eq!(attempts(&cluster), before);
        assert_eq!(reason(&cluster.read("tasks", "paid")["status"]), "Succeeded");
    });
}
