//! Exports, imports, and what comes back from a backup.

use std::fs;

use hearth_testbed::{isolated, run, scratch};
use serde_json::json;

use super::{IDLE, app};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Mounted, Store, guest_kernel, until};

const FILL: &str =
    "cd /data; mkdir -m 700 own; echo row >own/rows; ln own/rows hard; ln -s own/rows soft; mkfifo pipe
truncate -s 1G sparse; echo end >>sparse; chown -R 999:70 own; chmod 4751 hard; chown 12:34 .; chmod 750 .";
const SHOW: &str = "cd /data; stat -c '%N %F %a %u:%g %h' . own hard soft pipe; cat soft; stat -c %s sparse
tail -c 4 sparse; test $(du -k sparse | cut -f 1) -lt 1024";

#[test]
fn owners_modes_links_and_holes_come_back_and_a_bad_archive_changes_nothing() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = scratch("archives").display().to_string();
        cluster.create("Volume", "data", json!({"size": "32Mi"}));
        assert_says(&cluster.try_hearth("volume backup data").unwrap_err(), &["no data yet"]);
        cluster.create("App", "db", app("data", IDLE));
        cluster.in_holder("data", FILL);
        let shown = cluster.in_holder("data", SHOW);
        cluster.hearth(&format!("volume export data {folder}/data.tar"));
        assert_says(
            &run(&["tar", "--numeric-owner", "-tvf", &format!("{folder}/data.tar")]),
            &["999/70", "soft -> own/rows"],
        );
        cluster.hearth("volume backup data");

        // Nothing of these reaches the Volume, and its Machine is never stopped.
        let script = "cd $0; head -c 2000 data.tar >cut; head -c 38M /dev/zero >big; tar -czf big.tgz big
            truncate -s 90M big; tar -cf huge big; echo text >text; tar -P --transform s,^,../, -cf out text";
        run(&["sh", "-ec", script, &folder]);
        let holder = cluster.volume_status("data")["machine"].take();
        let refusals = [
            ("cut", "stays as it was"),
            ("big.tgz", "no room for it"),
            ("huge", "too large for the Volume's size of 32Mi"),
            ("text", "not a tar archive"),
            ("out", "leads out of the Volume"),
        ];
        for (file, words) in refusals {
            assert_says(
                &cluster.try_hearth(&format!("volume import data {folder}/{file} --replace")).unwrap_err(),
                &[words],
            );
        }
        assert_says(
            &cluster.try_hearth(&format!("volume import data {folder}/data.tar")).unwrap_err(),
            &["--replace"],
        );
        assert_eq!(cluster.volume_status("data")["machine"], holder);
        assert_eq!(cluster.backups("data").len(), 1);
        assert_eq!(fs::read_dir(cluster.data.join("node/volumes")).unwrap().count(), 1);

        // A restore in place, and the undoing of that.
        cluster.in_holder("data", "echo later >/data/own/rows");
        assert_says(&cluster.try_hearth("volume restore data --backup latest").unwrap_err(), &["--replace"]);
        cluster.hearth("volume restore data --backup latest --replace");
        assert_eq!(cluster.in_holder("data", SHOW), shown);
        cluster.hearth("volume restore data --replace");
        assert_eq!(cluster.in_holder("data", "cat /data/hard"), "later\n");

        cluster.hearth(&format!("volume import copy {folder}/data.tar --size 32Mi"));
        cluster.create_sandbox("box", json!({"volumes": [{"name": "copy", "path": "/data"}]}));
        assert_eq!(cluster.exec("box", SHOW), shown);
        assert_says(
            &cluster.try_hearth("volume reset copy --replace").unwrap_err(),
            &["the Machine box has the Volume"],
        );
    });
}

#[test]
fn a_link_in_an_archive_leads_nowhere_on_a_host_whose_volumes_are_folders() {
    isolated(|| {
        let _no_loops = Mounted::over_loop_devices();
        let cluster = Cluster::up(Store::Embedded);
        let folder = scratch("archives").display().to_string();
        let script = "cd $0; mkdir outside a b; ln -s $0/outside a/door; mkdir b/door; echo in >b/door/file
            tar -cf hostile -C a door -C ../b door/file; tar --zstd -cf plain -C b door";
        run(&["sh", "-ec", script, &folder]);
        assert!(cluster.try_hearth(&format!("volume import data {folder}/hostile --size 16Mi")).is_err());
        assert_eq!(fs::read_dir(format!("{folder}/outside")).unwrap().count(), 0);
        until("its Volume goes", || cluster.kubectl("get volumes -o name"), String::is_empty);

        cluster.hearth(&format!("volume import data {folder}/plain --size 16Mi"));
        cluster.hearth("volume backup data");
        cluster.hearth("volume restore data --backup latest --as second");
        let reader =
            json!({"command": ["cat", "/data/door/file"], "volumes": [{"name": "second", "path": "/data"}]});
        assert_eq!(cluster.run("reader", reader), "in\n");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_microvm_is_paused_for_its_backup_and_takes_an_archive_of_files() {
    isolated(|| {
        let flags = format!("--vmm emulated --guest-kernel {}", guest_kernel());
        let cluster = Cluster::up_on("busybox", Store::Embedded, &flags);
        let file = scratch("archives").join("data.tar").display().to_string();
        let sandbox = |name: &str, volume: &str| {
            let volumes = json!([{"name": volume, "path": "/data"}]);
            cluster.create_sandbox(
                name,
                json!({"isolation": "MicroVM", "resources": {"memory": "128Mi"}, "volumes": volumes}),
            );
        };
        cluster.create(
            "Volume",
            "data",
            json!({"size": "64Mi", "backup": {"before": ["touch", "/data/dump"]}}),
        );
        sandbox("vm", "data");
        // None of it has been synced.
        cluster.exec("vm", FILL);
        let shown = cluster.exec("vm", SHOW);
        cluster.hearth("volume backup data");
        cluster.exec("vm", "echo later >/data/hard");
        cluster.hearth(&format!("volume export data {file} --backup latest"));
        cluster.hearth(&format!("volume import copy {file} --size 64Mi"));
        sandbox("second", "copy");
        assert_eq!(cluster.exec("second", &format!("set -e; test -e /data/dump; {SHOW}")), shown);

        run(&["tar", "-cf", &file, "-C", "manifests", "hello.yaml"]);
        cluster.hearth(&format!("volume import plain {file} --size 16Mi --microvm"));
        sandbox("third", "plain");
        assert_eq!(cluster.exec("third", "ls /data"), "hello.yaml\n");

        let mut claim =
            super::claim_with_pods(json!({"hearth.dev/backup-before": "touch /data/dump"}), 1, IDLE);
        let pod = &mut claim["items"][1]["spec"]["template"]["spec"];
        pod["runtimeClassName"] = "microvm".into();
        pod["containers"][0]["image"] = cluster.image.as_str().into();
        pod["containers"][0]["resources"] = json!({"limits": {"memory": "128Mi"}});
        cluster.apply(claim);
        cluster.kubectl("rollout status deployment/files --timeout 120s");
        cluster.in_files("echo row >/data/rows");
        cluster.hearth("volume backup pvc/files");
        cluster.in_files("rm /data/rows /data/dump");
        cluster.hearth("volume restore pvc/files --backup latest --replace");
        assert_eq!(cluster.in_files("cat /data/rows /data/dump"), "row\n");
    });
}
