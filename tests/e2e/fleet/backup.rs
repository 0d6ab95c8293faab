//! Backups, and how one host grows into a fleet.

use std::fs;

use hearth_store::{Embedded, FORMAT_KEY, Store as _, Txn};
use hearth_testbed::{EtcdServer, isolated, output, run, scratch};
use serde_json::Value;

use super::services::Bucket;
use crate::api::APPS;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, binary, http_get, until};

#[test]
fn a_backup_of_the_embedded_store_restores_onto_etcd_and_s3_with_everything_in_it() {
    isolated(|| {
        let file = scratch("backup").join("cluster.backup");
        let mut cluster = Cluster::up(Store::Embedded);
        let etcd = EtcdServer::start();
        let bucket = Bucket::start("127.0.0.1");
        cluster.kubectl("create secret generic key --from-literal KEY=hunter2");
        cluster.hearth("deploy manifests --name web --image host --port 8080 -- busybox httpd -f -p 8080");
        cluster.create_sandbox("box", serde_json::json!({}));
        cluster.exec("box", "head -c 12M /dev/urandom >/big");
        let sum = cluster.exec("box", "cksum /big");
        cluster.hearth("snapshot box --name saved");
        cluster.wait_until("snapshots", "saved", "Ready");
        let objects = |cluster: &Cluster| {
            let all: Value = serde_json::from_str(&cluster.kubectl("get apps,machines,images,snapshots,placements,secrets,namespaces,clusterroles -o json --show-managed-fields")).unwrap();
            let without_version =
                |mut object: Value| (object["metadata"]["resourceVersion"].take(), object).1;
            Vec::from_iter(all["items"].as_array().unwrap().iter().cloned().map(without_version))
        };
        let before = objects(&cluster);
        assert_says(&cluster.hearth(&format!("backup {}", file.display())), &["Volumes is not in it"]);

        // What comes after the backup is not in it, and a client has seen that.
        cluster.create_sandbox("later", serde_json::json!({}));
        let seen = cluster.api().version();
        cluster.kill();
        fs::remove_file(cluster.data.join("store.redb")).unwrap();
        for folder in ["blobs", "pki"] {
            fs::remove_dir_all(cluster.data.join(folder)).unwrap();
        }
        let restore = |cluster: &Cluster| {
            output(bucket.for_blobs(&mut cluster.hearth_command(&format!(
                "restore {} --etcd {}",
                file.display(),
                etcd.url()
            ))))
        };
        restore(&cluster).unwrap();
        assert_says(&restore(&cluster).unwrap_err(), &["already holds a cluster"]);
        cluster.arguments.extend(["--etcd".into(), etcd.url()]);
        cluster.start_with(|command| _ = bucket.for_blobs(command));

        assert_eq!(objects(&cluster), before);
        assert!(cluster.api().version() > seen);
        assert_eq!(cluster.api().history(APPS, seen)[0]["object"]["code"], 410);
        until(
            "what it does not know is stopped",
            || cluster.kubectl("get events"),
            |events| events.contains("stopped default/later"),
        );
        cluster.down();
        fs::remove_dir_all(cluster.data.join("node/layers")).unwrap();
        cluster.start_with(|command| _ = bucket.for_blobs(command));
        cluster.hearth("rollout restart web");
        assert_says(&http_get("http://web.default.localhost:7080/hello.yaml").unwrap(), &["kind: App"]);
        cluster.create("Machine", "fork", serde_json::json!({"snapshotRef": "saved", "env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "KEY"}}}]}));
        cluster.wait_for("fork", "Running");
        assert_eq!(cluster.exec("fork", "cksum /big; echo $KEY"), sum + "hunter2\n");

        // And back again, from those to a file and a folder.
        cluster.hearth(&format!("backup {}", file.display()));
        let back = scratch("restored");
        assert_says(
            &output(binary().args(["restore", "--data-dir"]).args([&back, &file])).unwrap(),
            &["the embedded store"],
        );
        assert_ne!(
            run(&["find", &back.display().to_string(), "-path", "*/snapshots/*", "-size", "+11M"]),
            ""
        );
    });
}

#[test]
fn a_damaged_or_newer_backup_and_a_newer_store_are_refused_untouched() {
    isolated(|| {
        let mut cluster = Cluster::server(Store::Embedded);
        let folder = scratch("backup");
        cluster.hearth(&format!("backup {}/good", folder.display()));
        let script = "cd $0; head -c -9 good >short; mkdir x; tar -C x -xaf good --zstd; sed -i s/:1,/:2,/ x/backup.json; tar -C x --zstd -cf newer backup.json end";
        run(&["sh", "-ec", script, &folder.display().to_string()]);
        for (name, words) in [("short", "not a whole backup"), ("newer", "has format 2")] {
            let target = scratch("restored");
            assert_says(
                &output(binary().args(["restore", "--data-dir"]).args([&target, &folder.join(name)]))
                    .unwrap_err(),
                &[words],
            );
            assert_eq!(
                Vec::from_iter(target.read_dir().unwrap().map(|entry| entry.unwrap().file_name())),
                ["lock"]
            );
        }

        cluster.kill();
        let path = cluster.data.join("store.redb");
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let contents = || runtime.block_on(Embedded::open(&path).unwrap().snapshot()).unwrap();
        for (format, words) in [("2", "run a newer Hearth"), ("restoring", "run `hearth restore` again")] {
            runtime
                .block_on(Embedded::open(&path).unwrap().commit(Txn::default().put(FORMAT_KEY, format)))
                .unwrap();
            let before = contents();
            assert_says(&cluster.try_hearth("server").unwrap_err(), &[words]);
            assert_eq!(contents(), before);
        }
        // A restore that was cut short goes on with its own blobs, and with no others.
        fs::write(cluster.data.join("blobs/store-id"), "another").unwrap();
        assert_says(
            &cluster.try_hearth(&format!("restore {}/good", folder.display())).unwrap_err(),
            &["--replace-blobs"],
        );
        cluster.hearth(&format!("restore --replace-blobs {}/good", folder.display()));
        cluster.start();
        assert_says(&cluster.kubectl("get namespaces"), &["default"]);

        // It would find none of them named, and delete them all.
        cluster.kill();
        fs::remove_file(&path).unwrap();
        assert_says(&cluster.try_hearth("server").unwrap_err(), &["the blobs belong to another store"]);
    });
}
