//! A host of the last release goes on with this one: from its data folder alone, and with its machines still running.

use std::path::Path;
use std::process::Command;

use hearth_testbed::{eventually, isolated, output, run, scratch};
use serde_json::{Value, json};

use crate::harness::{Cluster, Store, guest_kernel, http_get, until};

const SAVED: &str = "tests/stored/format-1/host.tar.zst";
/// The VMM that saved its microVM.
const SAVED_BY: &str = "Emulated 7.2 ";
const URL: &str = "http://web.default.localhost:7080/index.html";
/// Keeps its number in memory only.
const COUNTER: &str = "i=0; while :; do i=$((i + 1)); echo $i >> /count; busybox sleep 0.2; done";

fn unstarted() -> Cluster {
    let flags = format!("--cpu 4 --memory 8Gi --disk 100Gi --vmm emulated --guest-kernel {}", guest_kernel());
    Cluster::new(Store::Embedded, 7443, &format!("up --name host-1 {flags}"))
}

pub fn release() -> Command {
    Command::new(
        std::env::var("HEARTH_TEST_RELEASE")
            .expect("hack/test --full builds the release, and says where it is"),
    )
}

fn in_vm(cluster: &Cluster, name: &str, script: &str) -> String {
    output(cluster.hearth_command(&format!("exec {name} -- busybox sh -c")).arg(script)).unwrap()
}

/// A running host of the release, with some of everything.
fn of_the_release() -> Cluster {
    let mut cluster = unstarted();
    cluster.start_with(|command| {
        let mut release = release();
        release.args(command.get_args());
        *command = release;
    });
    cluster.kubectl("create secret generic keys --from-literal=greeting=hello --from-literal=other=x");
    cluster.create("Volume", "data", json!({"size": "1Gi"}));
    let template = json!({
        "image": "host",
        "command": ["sh", "-c", "test -e /data/index.html || echo $GREETING from $(hostname) > /data/index.html; exec busybox httpd -f -h /data"],
        "port": 80,
        "env": [{"name": "GREETING", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "greeting"}}}],
        "volumes": [{"name": "data", "path": "/data"}],
        "resources": {"cpu": "0.05", "disk": "1024Mi"},
    });
    cluster.create("App", "web", json!({"expose": {}, "template": template}));
    let template = json!({"image": "host", "command": ["echo", "paid"], "resources": {"cpu": "0.05"}});
    cluster.create("Task", "pay", json!({"keepFor": "438000h", "template": template}));
    cluster.create_sandbox("box", json!({"restart": "Always"}));
    cluster.exec("box", "echo saved > /note");
    cluster.create("Snapshot", "saved", json!({"machine": "box"}));
    cluster.kubectl("wait --for=condition=Ready app/web task/pay snapshot/saved --timeout=60s");
    cluster.exec("box", "echo later >> /note");

    let root = scratch("root");
    run(&[
        "sh",
        "-ec",
        "cd $0; mkdir bin; cp /bin/busybox bin; tar -cf root.tar bin",
        root.to_str().unwrap(),
    ]);
    output(
        release()
            .env("HEARTH_DATA_DIR", &cluster.data)
            .args(["image", "import", "--name", "busybox"])
            .arg(root.join("root.tar")),
    )
    .unwrap();
    create_counter(&cluster, "vm");
    cluster.hearth("suspend vm");
    cluster
}

fn create_counter(cluster: &Cluster, name: &str) {
    let resources = json!({"memory": "128Mi", "disk": "64Mi"});
    let command = json!(["busybox", "sh", "-c", COUNTER]);
    cluster.create(
        "Machine",
        name,
        json!({"imageRef": "busybox", "isolation": "MicroVM", "command": command, "resources": resources}),
    );
    cluster.kubectl(&format!("wait --for=condition=Ready machine/{name} --timeout=120s"));
    counts_on(cluster, name);
}

/// One process has written every number, and is still at it.
fn counts_on(cluster: &Cluster, name: &str) {
    let read = || in_vm(cluster, name, "busybox cat /count 2>&-; true");
    let before = read().lines().count();
    let count = until("it counts on", read, |count| count.lines().count() > before + 1);
    assert!(count.lines().zip(1..).all(|(line, number)| line == number.to_string()), "{count}");
}

/// `saved_by` is how the platform of the suspended microVM starts.
fn assert_nothing_is_lost_rolled_or_rerun(cluster: &Cluster, saved_by: &str) {
    let page = eventually("it serves", || http_get(URL));
    cluster.kubectl("wait --for=condition=Ready machine/box --timeout=60s");
    assert_eq!(cluster.exec("box", "cat /note"), "saved\nlater\n");
    cluster.create("Machine", "fork", json!({"snapshotRef": "saved"}));
    cluster.wait_for("fork", "Running");
    assert_eq!(cluster.exec("fork", "cat /note"), "saved\n");

    let platform = cluster.kubectl("get host host-1 -o jsonpath={.status.vmm.platform}");
    if platform.starts_with(saved_by) {
        cluster.hearth("resume vm");
        counts_on(cluster, "vm");
    } else {
        println!(
            "SKIPPED: the microVM's memory, which needs {saved_by}and not {platform}; its disk is checked"
        );
        cluster
            .kubectl(r#"patch machine vm --type=merge -p {"spec":{"state":"Running","bootFromDisk":true}}"#);
        cluster.wait_for("vm", "Running");
        until(
            "it counts anew after the old numbers",
            || in_vm(cluster, "vm", "busybox grep -cx 1 /count"),
            |ones| ones == "2\n",
        );
    }

    // By now every controller has long since looked at everything.
    let replicas = cluster.kubectl("get machines -l hearth.dev/app -o jsonpath={.items[*].metadata.name}");
    assert_eq!(page, format!("hello from {replicas}\n"));
    let length = |list: &Value| list.as_array().unwrap().len();
    assert_eq!(length(&cluster.read("apps", "web")["status"]["history"]), 1);
    let runs = cluster.read("tasks", "pay")["status"]["runs"].take();
    assert_eq!([length(&runs), length(&runs[0]["machines"])], [1, 1]);
    assert_eq!(cluster.hearth("logs task/pay"), "paid\n");
}

#[test]
fn a_whole_data_folder_of_the_release_opens() {
    isolated(|| {
        if std::env::var_os("HEARTH_GENERATE").is_some() && !Path::new(SAVED).exists() {
            save();
        }
        let mut cluster = unstarted();
        run(&[
            "tar",
            "--extract",
            "--touch",
            "--xattrs",
            "--xattrs-include=*",
            "--numeric-owner",
            "-f",
            SAVED,
            "-C",
            cluster.data.to_str().unwrap(),
        ]);
        cluster.start();
        assert_nothing_is_lost_rolled_or_rerun(&cluster, SAVED_BY);
    });
}

/// It leaves out only the guest's kernel, the templates and the daemon's program, which each release makes for itself.
fn save() {
    let mut cluster = of_the_release();
    output(release().arg("down").env("HEARTH_DATA_DIR", &cluster.data)).unwrap();
    cluster.kill();
    let mut tar = Command::new("tar");
    tar.args(["--create", "--sparse", "--xattrs", "--xattrs-include=*", "--numeric-owner"]);
    tar.args([
        "--exclude=./node/microvm/toolkits",
        "--exclude=./node/guest",
        "-I",
        "zstd -19 --long=27",
        "-f",
        SAVED,
        "-C",
    ]);
    output(tar.arg(&cluster.data).arg(".")).unwrap();
}

#[test]
#[ignore = "builds the release: hack/test --full runs it"]
fn the_running_machines_of_the_release_are_taken_over() {
    isolated(|| {
        let mut cluster = of_the_release();
        create_counter(&cluster, "awake");
        cluster.create_sandbox("frozen", json!({}));
        cluster.hearth("suspend frozen");
        cluster.hearth("exec box -d --id job -- sleep 1000");
        let processes =
            |cluster: &Cluster| cluster.on_host("pgrep -f '^(busybox httpd|sleep 1000|[^ ]*qemu-system)'");
        let before = processes(&cluster);

        cluster.process.as_mut().unwrap().interrupt();
        cluster.start();
        counts_on(&cluster, "awake");
        assert_nothing_is_lost_rolled_or_rerun(&cluster, "Emulated");
        let after = processes(&cluster);
        assert!(before.lines().all(|pid| after.lines().any(|still| still == pid)), "{before} {after}");
        assert_eq!(cluster.kubectl("get machines -o jsonpath={..restarts}").replace(['0', ' '], ""), "");

        // Its daemons do all that this release asks of them.
        cluster.hearth("resume frozen");
        assert_eq!(cluster.exec("frozen", "echo awake"), "awake\n");
        cluster.hearth("suspend awake");
        cluster.hearth("resume awake");
        counts_on(&cluster, "awake");
        cluster.hearth("rollout restart web");
        assert!(eventually("it serves", || http_get(URL)).starts_with("hello from web-"));
        cluster.hearth("delete machines awake box frozen vm");
    });
}

#[test]
#[ignore = "builds the release: hack/test --full runs it"]
fn a_microvms_snapshot_that_the_release_stored_is_fetched_and_forked() {
    isolated(|| {
        let mut cluster = of_the_release();
        cluster.create("Snapshot", "memory", json!({"machine": "vm"}));
        cluster.kubectl("wait --for=condition=Ready snapshot/memory --timeout=120s");
        cluster.kill();
        std::fs::remove_dir_all(cluster.data.join("node/snapshots")).unwrap();
        cluster.start();
        cluster.create("Machine", "child", json!({"snapshotRef": "memory"}));
        counts_on(&cluster, "child");
    });
}
