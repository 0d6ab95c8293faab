//! What survives the end of Hearth, of etcd, and of the machines themselves.

use std::fs;
use std::sync::Mutex;
use std::time::Instant;

use hearth_testbed::{PATIENCE, eventually, isolated, run};
use serde_json::json;

use crate::apps::{HELLO_PAGE, HELLO_URL, MACHINES, deploy_hello, servers};
use crate::harness::{Cluster, Store, http_get, until};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

crate::on_both_stores!(after_kill_9_no_write_is_lost_and_the_same_processes_serve);

fn after_kill_9_no_write_is_lost_and_the_same_processes_serve(store: Store) {
    let mut cluster = Cluster::up(store);
    deploy_hello(&cluster);
    let api = cluster.api();
    let processes = servers();
    let acknowledged = Mutex::new(Vec::new());
    let machines = api.items(MACHINES);

    for round in 1..=3 {
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let api = &api;
                let acknowledged = &acknowledged;
                scope.spawn(move || {
                    for name in (0..).map(|count| format!("w{round}-{writer}-{count}")) {
                        match api.send(
                            "POST",
                            CONFIG_MAPS,
                            json!({"metadata": {"name": name}, "data": {"name": name}}),
                        ) {
                            (201, stored) if stored.is_object() => acknowledged.lock().unwrap().push(stored),
                            _ => return,
                        }
                    }
                });
            }
            until(
                "writes are under way",
                || acknowledged.lock().unwrap().len(),
                |count| *count >= 30 * round,
            );
            cluster.kill();
        });
        let address = machines[0]["status"]["address"].as_str().unwrap();
        assert_eq!(http_get(&format!("http://{address}:3000")).unwrap(), HELLO_PAGE);

        cluster.start();
        assert_eq!(http_get(HELLO_URL).unwrap(), HELLO_PAGE);
        let stored = api.items(CONFIG_MAPS);
        assert!(acknowledged.lock().unwrap().iter().all(|written| stored.contains(written)));
    }
    // Once a new Machine has run, the agent has long since adopted the old ones.
    cluster.shell("later", "true");
    assert_eq!(servers(), processes);
    assert_eq!(
        api.items(&format!("{MACHINES}?labelSelector=hearth.dev/app")),
        machines,
        "adoption wrote to a Machine"
    );
    assert!(cluster.hearth("logs hello").contains("GET /"));
}

#[test]
fn kill_9_at_any_point_of_a_start_runs_a_command_at_most_once_and_leaks_nothing() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let api = cluster.api();
        // Six starts are in flight, each at its own point, when one of them has got this far.
        for (round, sign) in
            ["record.json", "state", "run/guest.sock", "disk.ext4", "run/root", "state/log.0"]
                .iter()
                .enumerate()
        {
            let before = cluster.disks();
            let template = json!({"image": "host", "command": ["sh", "-c", "echo ran"]});
            std::thread::scope(|scope| {
                for index in 0..6 {
                    let machine =
                        json!({"metadata": {"name": format!("m{round}-{index}")}, "spec": template});
                    scope.spawn(|| api.send("POST", MACHINES, machine));
                }
                // With no pause, or the start would be over before the kill.
                let since = Instant::now();
                while !cluster.disks().iter().any(|disk| !before.contains(disk) && disk.join(sign).exists()) {
                    assert!(since.elapsed() < PATIENCE, "no start made {sign}");
                    std::thread::yield_now();
                }
                cluster.kill();
            });
            cluster.start();
            until(
                "all have run",
                || api.items(MACHINES),
                |all| all.iter().all(|machine| machine["status"]["phase"] == "Succeeded"),
            );
        }
        for machine in api.items(MACHINES) {
            assert_eq!(
                api.get(&format!("{MACHINES}/{}/log", machine["metadata"]["name"].as_str().unwrap())),
                "ran\n"
            );
        }
    });
}

#[test]
fn after_down_machines_restart_on_their_disks_as_their_policy_says() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let command = json!(["sh", "-c", "echo start >> /count; wc -l < /count; exec sleep 1000"]);
        for restart in ["Always", "Never"] {
            cluster.create_machine(&restart.to_lowercase(), json!({"command": command, "restart": restart}));
            until(
                "it has started",
                || cluster.try_hearth(&format!("logs {}", restart.to_lowercase())).unwrap_or_default(),
                |log| log == "1\n",
            );
        }
        cluster.shell("done", "echo once");

        assert!(cluster.down().contains("2 machines stopped"));
        assert_eq!(run(&["nft", "list", "ruleset"]) + &run(&["ip", "route"]), "");
        cluster.start();
        until("it has started again", || cluster.hearth("logs always"), |log| log == "1\n2\n");
        assert_eq!(cluster.wait_for("never", "Interrupted")["phase"], "Failed");
        assert_eq!(cluster.hearth("logs never") + &cluster.hearth("logs done"), "1\nonce\n");
    });
}

#[test]
fn traffic_flows_while_etcd_is_away_and_work_resumes_when_it_returns() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Etcd);
        deploy_hello(&cluster);
        let processes = servers();
        cluster.etcd.as_mut().unwrap().kill();
        assert_eq!(cluster.api().send("GET", "/readyz", "").0, 503);
        assert_eq!(http_get(HELLO_URL).unwrap(), HELLO_PAGE);

        cluster.etcd.as_mut().unwrap().restart();
        eventually("the API answers", || cluster.try_kubectl("scale app/hello --replicas=3"));
        cluster.kubectl("wait --for=condition=Ready app/hello --timeout=60s");
        assert_eq!(servers().iter().filter(|pid| processes.contains(pid)).count(), 2);
    });
}

#[test]
fn a_machine_that_the_store_does_not_know_is_stopped_and_its_disk_kept() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let store = cluster.data.join("store.redb");
        let backup = cluster.data.join("backup");
        cluster.kill();
        fs::copy(&store, &backup).unwrap();
        cluster.start();
        cluster.create_machine("late", json!({"command": ["sh", "-c", "echo work > /result; exec python3 -m http.server"], "port": 8000}));
        cluster.wait_for("late", "Running");

        cluster.kill();
        fs::rename(&backup, &store).unwrap();
        cluster.start();
        until(
            "it is reported",
            || cluster.kubectl("get events"),
            |events| events.contains("stopped default/late"),
        );
        assert_eq!(servers(), [""; 0]);
        assert_eq!(crate::harness::read_from_disk(&cluster.disks()[0], "result"), "work\n");

        cluster.kill();
        fs::remove_file(&store).unwrap();
        assert!(cluster.try_hearth("up").unwrap_err().contains("the blobs belong to another store"));
        fs::remove_dir_all(cluster.data.join("blobs")).unwrap();
        assert!(cluster.try_hearth("up").unwrap_err().contains("belong to another cluster"));
        assert_eq!(cluster.disks().len(), 1);
    });
}

#[test]
fn a_compaction_that_finds_the_store_away_is_followed_by_the_next() {
    isolated(|| {
        let mut cluster = Cluster::server_with(Store::Etcd, "--keep-history 1s");
        cluster.etcd.as_mut().unwrap().kill();
        until(
            "one has failed",
            || cluster.process.as_ref().unwrap().log(),
            |log| log.contains("compaction is put off"),
        );
        cluster.etcd.as_mut().unwrap().restart();
        hearth_testbed::eventually("it takes writes", || cluster.try_kubectl("create configmap a"));
        let revision = cluster.api().version();
        let url = cluster.etcd.as_ref().unwrap().url();
        cluster.kubectl("create configmap b");
        let read = || {
            hearth_testbed::run(&[
                "curl",
                "-sS",
                "-d",
                &json!({"key": "AA==", "revision": revision}).to_string(),
                &format!("{url}/v3/kv/range"),
            ])
        };
        until("that revision is gone", read, |answer| answer.contains("has been compacted"));
    });
}
