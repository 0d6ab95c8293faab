//! Data that is gone with its folder or its host.

use std::fs;
use std::process::Command;

use hearth_testbed::{isolated, output, run, scratch};
use serde_json::json;

use super::{IDLE, app, claim_with_pods};
use crate::deploy::assert_says;
use crate::fleet::services::Bucket;
use crate::harness::{Cluster, Store, http_get, until};

#[test]
fn the_only_host_is_lost_and_one_command_brings_the_stack_back_from_the_bucket() {
    isolated(|| {
        let bucket = Bucket::start("127.0.0.1");
        let mut cluster = Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none");
        cluster.start_with(|command| _ = bucket.for_blobs(command));
        cluster.kubectl("create secret generic db --from-literal PASSWORD=hunter2");
        cluster.hearth("deploy manifests --name web --image host --port 8080 -- busybox httpd -f -p 8080");
        for (name, spec) in [
            ("data", json!({"size": "32Mi", "backup": {"schedule": "@yearly"}})),
            ("cache", json!({"size": "16Mi"})),
        ] {
            cluster.create("Volume", name, spec);
        }
        let mut database = app("data", IDLE);
        database["template"]["envFrom"] = json!([{"secretRef": {"name": "db"}}]);
        cluster.create("App", "db", database);
        cluster.create("App", "cache", app("cache", IDLE));
        cluster.apply(claim_with_pods(json!({}), 1, IDLE));
        cluster.in_holder("data", "echo first-row >/data/rows");
        cluster.in_holder("cache", "touch /data/entry");
        cluster.in_files("echo upload >/data/picture");
        cluster.hearth("volume backup data");
        cluster.hearth("volume backup pvc/files");

        let safe = scratch("safe");
        let key = safe.join("secrets.key");
        fs::copy(cluster.data.join("pki/secrets.key"), &key).unwrap();
        let secret = fs::read_to_string(&key).unwrap();
        let token = fs::read_to_string(cluster.data.join("admin.token")).unwrap();
        let mut search = Command::new("grep");
        search.args([
            "-rlF",
            "-e",
            secret.trim(),
            "-e",
            token.trim(),
            "-e",
            "PRIVATE KEY",
            "-e",
            "first-row",
        ]);
        search.arg(&bucket.folder);
        // It exits with 2 if a file goes while it walks.
        let code =
            until("all is searched", || search.output().unwrap().status.code(), |code| *code != Some(2));
        assert_eq!(code, Some(1));
        cluster.down();
        run(&["rm", "-rf", &cluster.data.display().to_string()]);

        let recover = |key: &std::path::Path| {
            let mut command = cluster.hearth_command("up --detach --name host-2 --vmm none --recover");
            output(bucket.for_blobs(command.arg(key)))
        };
        fs::write(safe.join("wrong"), "ab".repeat(32)).unwrap();
        assert_says(&recover(&safe.join("wrong")).unwrap_err(), &["opens with the key"]);
        assert_says(&recover(&key).unwrap(), &["Recovered", "Hearth is up"]);

        assert_eq!(cluster.in_holder("data", "cat /data/rows; echo $PASSWORD"), "first-row\nhunter2\n");
        assert_eq!(cluster.in_files("cat /data/picture"), "upload\n");
        let page = || http_get("http://web.default.localhost:7080/hello.yaml").unwrap_or_default();
        until("the App is served from its Image", page, |page| page.contains("kind: App"));
        cluster.hearth("volume backup data");
        assert_eq!(cluster.backups("data").len(), 2);

        fs::remove_file(&key).unwrap();
        assert_says(&cluster.hearth("restart"), &["nothing to recover"]);

        // What has no backup waits for a person.
        assert_says(
            &cluster.wait_until("volumes", "cache", "VolumeHostLost").to_string(),
            &["has no backup"],
        );
        cluster.hearth("volume reset cache");
        assert_eq!(cluster.in_holder("cache", "ls -A /data"), "");
    });
}

#[test]
fn a_lost_volume_that_is_deleted_and_made_again_waits_for_its_data() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let claim = claim_with_pods(json!({}), 1, IDLE);
        cluster.apply(&claim);
        cluster.in_files("echo row >/data/rows");
        cluster.hearth("volume backup pvc/files");
        cluster.down();
        run(&["rm", "-rf", &cluster.data.join("node/volumes").display().to_string()]);
        cluster.start();
        cluster.wait_until("volumes", "pvc-files", "VolumeMissing");

        // As a GitSync would, as soon as they are gone.
        let again = |cluster: &Cluster| {
            cluster.kubectl("delete deployment/files pvc/files");
            until("its Volume goes", || cluster.kubectl("get volumes -o name"), String::is_empty);
            cluster.apply(&claim);
        };
        again(&cluster);
        until(
            "its Pod waits",
            || cluster.kubectl("get pods -o json"),
            |pods| pods.contains("does not start empty unasked"),
        );
        cluster.hearth("volume restore pvc/files --backup latest");
        assert_eq!(cluster.in_files("cat /data/rows"), "row\n");

        // Deleting one that is not lost is asking.
        again(&cluster);
        assert_eq!(cluster.in_files("ls -A /data"), "");
    });
}
