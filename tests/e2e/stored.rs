//! What earlier releases stored still opens, whole. tests/stored/README.md says what is kept there.

use std::fs;
use std::path::{Path, PathBuf};

use hearth_store::FORMAT_VERSION;
use hearth_testbed::{isolated, run};
use serde_json::{Value, json};

use crate::harness::{Cluster, Store};

const KINDS: &str = "namespaces,configmaps,secrets,serviceaccounts,roles,rolebindings,leases,events,\
                     hosts,machines,placements,apps,servicenames,tasks,images,volumes,snapshots,gitsyncs";

fn folder(version: u32) -> PathBuf {
    format!("tests/stored/format-{version}").into()
}

fn objects(cluster: &Cluster) -> Vec<Value> {
    let listed = cluster.kubectl(&format!("get {KINDS} --all-namespaces --show-managed-fields -o json"));
    serde_json::from_value(serde_json::from_str::<Value>(&listed).unwrap()["items"].take()).unwrap()
}

/// A later release may add fields.
fn holds(found: &Value, saved: &Value) -> bool {
    match (found, saved) {
        (_, Value::Object(saved)) => {
            saved.iter().all(|(name, saved)| name == "resourceVersion" || holds(&found[name], saved))
        }
        (Value::Array(found), Value::Array(saved)) => {
            found.len() == saved.len() && found.iter().zip(saved).all(|(a, b)| holds(a, b))
        }
        _ => found == saved,
    }
}

fn assert_whole(mut cluster: Cluster, saved: &Path) {
    let host = ["up", "--name", "host-1", "--vmm", "none"].map(String::from);
    cluster.start();
    let found = objects(&cluster);
    let saved = fs::read_to_string(saved.join("objects.jsonl")).unwrap();
    for saved in saved.lines().map(|line| serde_json::from_str(line).unwrap()) {
        assert!(found.iter().any(|found| holds(found, &saved)), "lost or changed: {saved}");
    }
    assert_eq!(cluster.hearth("logs gone"), "last words\n");

    cluster.kill();
    cluster.arguments.splice(..2, host);
    cluster.start();
    cluster.create("Machine", "fork", json!({"snapshotRef": "saved"}));
    cluster.wait_for("fork", "Running");
    assert_eq!(cluster.hearth("exec fork -- cat /note"), "written\n");
    cluster.create("Machine", "built", json!({"imageRef": "built", "command": ["cat", "/made"]}));
    cluster.wait_for("built", "Succeeded");
    assert_eq!(cluster.hearth("logs built"), "made\n");
}

fn unstarted(store: Store) -> Cluster {
    Cluster::new(store, 7443, "server --no-controllers")
}

#[test]
fn a_data_folder_of_every_format_opens_whole() {
    isolated(|| {
        if std::env::var_os("HEARTH_GENERATE").is_some() && !folder(FORMAT_VERSION).exists() {
            save(&folder(FORMAT_VERSION));
        }
        for saved in (1..=FORMAT_VERSION).map(folder) {
            let cluster = unstarted(Store::Embedded);
            let archive = saved.join("data.tar.zst");
            // With new times, or the logs would be past their age.
            run(&[
                "tar",
                "--extract",
                "--touch",
                "-f",
                archive.to_str().unwrap(),
                "-C",
                cluster.data.to_str().unwrap(),
            ]);
            assert_whole(cluster, &saved);
        }
    });
}

#[test]
fn a_backup_of_every_format_is_restored_whole_into_etcd() {
    isolated(|| {
        for saved in (1..=FORMAT_VERSION).map(folder) {
            let cluster = unstarted(Store::Etcd);
            let url = cluster.etcd.as_ref().unwrap().url();
            cluster.hearth(&format!("restore {} --etcd {url}", saved.join("cluster.backup").display()));
            assert_whole(cluster, &saved);
        }
    });
}

/// Makes a cluster with some of everything, and saves it.
fn save(saved: &Path) {
    let mut cluster = Cluster::up_with(Store::Embedded, "--cpu 4 --memory 8Gi --disk 100Gi");
    for arguments in [
        "namespace shop",
        "secret generic keys --from-literal=api=s3cret",
        "configmap settings --from-literal=greeting=grüß",
        "serviceaccount deployer",
        "role reader --verb=get --resource=machines",
        "rolebinding reader --role=reader --serviceaccount=default:deployer",
    ] {
        cluster.kubectl(&format!("create {arguments}"));
    }
    let template = json!({"image": "host", "command": ["sleep", "1000000"]});
    cluster.create("App", "web", json!({"template": template}));
    cluster.create(
        "Task",
        "nightly",
        json!({"schedule": "0 3 * * *", "suspend": true, "template": template}),
    );
    cluster.create("Volume", "data", json!({"size": "1Gi"}));
    cluster.create("Image", "built", json!({"from": "host", "run": ["echo made >/made"]}));
    cluster.create(
        "GitSync",
        "shop",
        json!({"url": "https://git.example/shop.git", "suspend": true, "serviceAccountName": "deployer"}),
    );
    cluster.run("gone", json!({"command": ["echo", "last words"]}));
    cluster.hearth("run --keep --name box");
    cluster.hearth(&format!("cp {} box:/note", cluster.file("written\n").display()));
    cluster.create("Snapshot", "saved", json!({"machine": "box"}));
    cluster.kubectl("wait --for=condition=Ready app/web image/built snapshot/saved");
    crate::harness::until(
        "it is in the blob store",
        || cluster.kubectl("get snapshot saved -o yaml"),
        |yaml| yaml.contains("bytes:"),
    );
    cluster.kubectl("delete machine gone box");
    cluster.down();

    cluster.arguments = ["server", "--no-controllers"].map(String::from).into();
    cluster.start();
    fs::create_dir_all(saved).unwrap();
    fs::write(
        saved.join("objects.jsonl"),
        String::from_iter(objects(&cluster).iter().map(|object| format!("{object}\n"))),
    )
    .unwrap();
    cluster.hearth(&format!("backup {}", saved.join("cluster.backup").display()));
    cluster.kill();
    let archive = saved.join("data.tar.zst");
    let data = cluster.data.to_str().unwrap();
    run(&[
        "tar",
        "--create",
        "--zstd",
        "-f",
        archive.to_str().unwrap(),
        "-C",
        data,
        "store.redb",
        "blobs",
        "pki/secrets.key",
    ]);
}
