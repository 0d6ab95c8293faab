//! A command's exit code and last line are true, and it says what it waits for.

use std::fs::File;
use std::process::Stdio;

use hearth_testbed::{eventually, isolated, output};
use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, object};
use crate::log_gaps::Background;
use crate::scheduling::add_host;

const SNAPSHOTS: &str = "/apis/hearth.dev/v1/namespaces/default/snapshots";

fn conditions(ready: &str, reason: &str, stalled: &str) -> Value {
    let condition = |(name, status)| json!({"type": name, "status": status, "reason": reason, "message": "so the test says", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    [("Ready", ready), ("Stalled", stalled)].map(condition).into_iter().collect()
}

#[test]
fn commands_say_what_they_wait_for_with_no_terminal() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Etcd);
        cluster.create_sandbox("box", json!({}));
        cluster.create_namespace("shop");
        let held = json!({"name": "held", "namespace": "shop", "finalizers": ["example.com/keep"]});
        cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": held}));
        cluster.create(
            "Task",
            "slow",
            json!({"template": {"image": "host", "command": ["sleep", "999"], "gracePeriod": "1s"}}),
        );
        let mut delete = Background::start(cluster.hearth_command("delete namespace shop"));
        let mut task = Background::start(cluster.hearth_command("task run slow --json"));
        delete.says("configmaps held (held by example.com/keep)");
        task.says("Waiting: Running slow");
        assert_eq!(delete.stdout() + &task.stdout(), "");
        cluster.kubectl(r#"patch -n shop configmap held --type merge -p {"metadata":{"finalizers":null}}"#);
        assert_eq!((delete.exit_code(), delete.stdout().as_str()), (Some(0), "namespace/shop deleted\n"));

        let mut frozen = Background::start(cluster.hearth_command("exec box -- tail -n 1 -f /etc/hostname"));
        frozen.prints("box\n");
        cluster.hearth("suspend box");
        frozen.says("box is not running: its processes are frozen");
        cluster.hearth("resume box");

        cluster.etcd.as_mut().unwrap().kill();
        let mut exec = Background::start(cluster.hearth_command("exec box -- echo back"));
        exec.says("Waiting: ");
        cluster.etcd.as_mut().unwrap().restart();
        assert_eq!((exec.exit_code(), exec.stdout().as_str()), (Some(0), "back\n"));
    });
}

#[test]
fn what_a_command_reports_is_what_happened() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create("Volume", "data", json!({"size": "32Mi"}));
        cluster.create_sandbox("box", json!({"volumes": [{"name": "data", "path": "/data"}]}));
        for command in ["snapshot box --name saved", "fork box"] {
            let ended = cluster.hearth_command(command).output().unwrap();
            assert_says(&String::from_utf8(ended.stderr).unwrap(), &["no data of the Volume data"]);
        }
        assert_says(&cluster.hearth("get snapshot saved -o wide"), &["no data of its Volumes (data)"]);

        let input = File::open(cluster.file("piped\n")).unwrap();
        output(cluster.hearth_command("cp - box:/note").stdin(input)).unwrap();
        assert_eq!(cluster.hearth("cp box:/note -"), "piped\n");

        let (events, _) = cluster.json_lines("exec box -- python3 -c print(chr(8364)*200000)");
        let text: String = events.iter().filter_map(|event| event["text"].as_str()).collect();
        assert!(text == "€".repeat(200_000) + "\n");

        // A reader that leaves stops no apply, and does not make a command that fails a success.
        let unread = |arguments: &str| {
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            cluster.hearth_command(arguments).stdout(writer).stderr(Stdio::null()).status().unwrap().code()
        };
        let volumes = ["a", "b"].map(|name| object("Volume", name, json!({"size": "32Mi"})).to_string());
        assert_eq!(unread(&format!("apply -f {}", cluster.file(volumes.join("\n---\n")).display())), Some(0));
        cluster.hearth("get volumes a b");
        assert_eq!(unread("exec box -- ls / /absent"), Some(141));

        // Time spent suspended does not count towards a timeout.
        output(
            cluster
                .hearth_command("exec box -d --id patient --timeout 6s -- sh -c")
                .arg("until test -e /go; do sleep 0.05; done"),
        )
        .unwrap();
        cluster.hearth("suspend box");
        cluster.hearth("run -- sleep 6");
        cluster.hearth("resume box");
        cluster.exec("box", "touch /go");
        cluster.hearth("attach box patient");

        cluster.exec(
            "box",
            "python3 -c 'import os\nfor _ in range(30): os.mkdir(200 * \"d\"); os.chdir(200 * \"d\")'",
        );
        let refusal = cluster.try_hearth("snapshot box").unwrap_err();
        assert!(refusal.contains("a path is longer than") && !refusal.contains("tried again"), "{refusal}");
        assert!(!cluster.process.as_ref().unwrap().log().contains("deleted Snapshot"));
    });
}

#[test]
fn what_depends_on_a_lost_host_says_so() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let set_status =
            |path: &str, status| api.write("PATCH", &format!("{path}/status"), json!({"status": status}));
        add_host(&api, "far", "4", "8Gi");
        cluster.create_machine("box", json!({"sandbox": true}));
        eventually("it is placed", || cluster.try_kubectl("get placement box"));
        let stalled = json!({"phase": "Suspended", "host": "far", "address": "10.214.0.2", "observedGeneration": 9, "conditions": conditions("False", "MemoryNotRestorable", "True")});
        set_status(&format!("{MACHINES}/box"), stalled);
        let mut resume = Background::start(cluster.hearth_command("resume box"));
        assert_eq!(resume.exit_code(), Some(1));
        resume.says("so the test says");

        // One is being taken, and the other is on its way to the blob store.
        let reasons = [("first", "Taking"), ("second", "Storing")];
        for (name, _) in reasons {
            cluster.create("Snapshot", name, json!({"machine": "box"}));
            cluster.wait_until("snapshots", name, "Taking");
        }
        set_status(&format!("{SNAPSHOTS}/second"), json!({"source": {"image": "host"}}));
        let mut drain = Background::start(cluster.hearth_command("drain far"));
        drain.says("the Snapshot default/second is not in the blob store yet");
        set_status(
            "/apis/hearth.dev/v1/hosts/far",
            json!({"conditions": conditions("False", "Unreachable", "True")}),
        );
        for (name, _) in reasons.iter() {
            cluster.wait_until("snapshots", name, "HostLost");
        }
        add_host(&api, "far", "4", "8Gi");
        for (name, reason) in reasons.iter() {
            cluster.wait_until("snapshots", name, reason);
        }
        assert_says(&cluster.try_hearth("drain far --timeout 1s").unwrap_err(), &["far is not drained"]);

        cluster.create("Volume", "data", json!({"size": "32Mi"}));
        set_status(
            "/apis/hearth.dev/v1/namespaces/default/volumes/data",
            json!({"host": "far", "isolation": "Container"}),
        );
        cluster.hearth("delete host far");
        for (name, _) in reasons.iter() {
            cluster.wait_until("snapshots", name, "HostDeleted");
        }
        cluster.hearth("delete snapshots --all");
        assert_eq!(drain.exit_code(), Some(0));
        let template =
            json!({"image": "host", "command": ["true"], "volumes": [{"name": "data", "path": "/data"}]});
        cluster.create("App", "db", json!({"template": template}));
        cluster.wait_until("volumes", "data", "VolumeHostLost");
        assert_eq!(cluster.hearth("delete app db"), "app.hearth.dev/db deleted\n");
        assert_eq!(cluster.hearth("delete volume data"), "volume.hearth.dev/data deleted\n");
    });
}

#[test]
fn later_attempts_are_followed_an_empty_app_is_not_called_rolled_out_and_no_start_runs_twice() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create("Task", "flaky", json!({"retries": 1, "template": {"image": "host", "command": ["sh", "-c", "echo tried; exit 1"]}}));
        let (Ok(log) | Err(log)) = cluster.try_hearth("logs -f task/flaky");
        assert_eq!(log.matches("tried").count(), 2, "{log}");

        cluster.create(
            "App",
            "web",
            json!({"replicas": 0, "template": {"image": "host", "command": ["true"]}}),
        );
        assert_says(&cluster.hearth("rollout restart web"), &["is scaled to 0"]);

        // The first result is pushed out by more than a daemon keeps.
        cluster.create_sandbox("box", json!({}));
        let start = format!("{MACHINES}/box/guest/v1/exec/start");
        let first = json!({"exec_id": "first", "command": ["sh", "-c", "echo ran >> /runs"]});
        cluster.api().write("POST", &start, &first);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = cluster.client().await.kube();
            for index in 0..1010 {
                let body = json!({"exec_id": format!("later-{index}"), "command": ["true"]}).to_string();
                client
                    .request_text(http::Request::post(&start).body(body.into_bytes()).unwrap())
                    .await
                    .unwrap();
            }
        });
        cluster.api().write("POST", &start, &first);
        // It waits for a second run, if there is one.
        let _ = cluster.try_hearth("attach box first");
        assert_eq!(cluster.exec("box", "cat /runs"), "ran\n");
    });
}
