//! A fleet that loses hosts, servers and members of etcd.

use std::time::{Duration, Instant};

use hearth_testbed::{Daemon, isolated};
use serde_json::{Value, json};

use super::load::Load;
use super::rig::{Fleet, OURS, web};
use crate::deploy::assert_says;
use crate::harness::{machine_folders, until};

fn with_web() -> Fleet {
    let fleet = Fleet::start();
    fleet.create("App", "web", web(3));
    fleet.wait_for("apps", "web", "Running");
    fleet
}

#[test]
fn a_lost_hosts_work_goes_elsewhere_and_it_stops_that_when_it_returns() {
    isolated(|| {
        let fleet = with_web();
        fleet.create_namespace("doomed");
        fleet.sandbox("box", "c", json!({}));
        fleet.sandbox("doomed/box", "c", json!({}));
        fleet.exec("box", "echo kept >/tmp/note").unwrap();
        // These two go to c, and could then go anywhere.
        let cordon = |is_on: bool| {
            ["a", "b"].map(|host| {
                fleet.api.send(
                    "PATCH",
                    &format!("/apis/hearth.dev/v1/hosts/{host}"),
                    "merge-patch+json",
                    json!({"spec": {"unschedulable": is_on}}),
                )
            })
        };
        cordon(true);
        let template = json!({"image": "host", "command": ["sleep", "999"]});
        fleet.create("Task", "job", json!({"retries": 1, "template": template}));
        fleet.create("Task", "once", json!({"retries": 0, "template": template}));
        fleet.create("Volume", "db", json!({"size": "16Mi"}));
        fleet.create("App", "db", json!({"template": {"image": "host", "command": ["sleep", "999"], "volumes": [{"name": "db", "path": "/data"}]}}));
        let attempts = || {
            Value::from_iter(
                fleet
                    .items(&format!("{OURS}/machines?labelSelector=hearth.dev/task%3Djob"))
                    .iter()
                    .map(|machine| json!([machine["status"]["phase"], machine["status"]["host"] == "c"])),
            )
        };
        until("the Task runs", attempts, |attempts| *attempts == json!([["Running", true]]));
        let once = || fleet.get(&format!("{OURS}/tasks/once"))["status"]["runs"][0]["machines"].take();
        let attempt = until("the other has its attempt", once, Value::is_array);
        fleet.wait_for("machines", attempt[0].as_str().unwrap(), "Running");
        fleet.wait_for("apps", "db", "Running");
        cordon(false);

        let db = fleet.replicas("db");
        let load = Load::through(&fleet.nodes[..2]);
        let start = Instant::now();
        fleet.nodes[2].computer.cut_off();
        until(
            "its replica serves elsewhere",
            || fleet.hosts_of("web"),
            |hosts| hosts.len() == 3 && !hosts.contains('c'),
        );
        println!("replaced after {:?}", start.elapsed());
        assert_eq!(fleet.wait_for("machines", "box", "HostLost")["phase"], "Lost");
        fleet.wait_for("apps", "db", "HostLost");
        until("the Task runs elsewhere", attempts, |attempts| {
            *attempts == json!([["Terminating", true], ["Running", false]])
        });
        fleet.wait_for("tasks", "once", "HostLost");
        fleet.hearth("delete namespace doomed --wait=false");
        let blocked = || fleet.get("/api/v1/namespaces/doomed")["status"].to_string();
        assert_says(
            &until("it says what it waits for", blocked, |status| status.contains("machines box")),
            &["delete its Host"],
        );

        fleet.nodes[2].computer.reconnect();
        fleet.wait_for("machines", "box", "Running");
        assert_eq!(fleet.exec("box", "cat /tmp/note"), Ok("kept\n".into()));
        until(
            "only what was not replaced is left there",
            || fleet.nodes[2].machine_links(),
            |count| *count == 3,
        );
        fleet.wait_for("tasks", "once", "Running");
        assert_eq!(once(), attempt);
        until("the database is the same one", || fleet.replicas("db"), |now| *now == db);
        let old = fleet.replicas("web");
        fleet.hearth("rollout restart web");
        until(
            "there is one copy of each",
            || fleet.items(&format!("{OURS}/machines?labelSelector=hearth.dev/app%3Dweb")).len(),
            |count| *count == 3,
        );
        assert!(fleet.replicas("web").iter().all(|replica| !old.contains(replica)));
        load.assert_none_failed();
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn losing_a_server_or_a_member_of_etcd_fails_no_request_and_replaces_nothing() {
    isolated(|| {
        let mut fleet = with_web();
        fleet.sandbox("box", "b", json!({}));
        let replicas = fleet.replicas("web");
        let load = Load::through(&fleet.nodes);
        let mut counting = Daemon::spawn(
            fleet
                .hearth_command("exec box -- sh -c")
                .arg("n=0; until test -e /tmp/stop; do echo $((n += 1)); sleep 0.05; done"),
        );
        counting.wait_until("it counts", |counting| {
            counting.printed().starts_with("1\n").then_some(()).ok_or(())
        });
        let scales_to = |fleet: &Fleet, count: usize| {
            fleet.patch("apps/web", json!({"spec": {"replicas": count}}));
            until("it has scaled", || fleet.replicas("web").len(), |ready| *ready == count);
        };

        // The first leads, and is the one that every client and every server uses.
        assert_eq!(fleet.leader(), 0);
        fleet.control[0].cut_off();
        scales_to(&fleet, 6);
        fleet.control[0].reconnect();
        let leader = fleet.leader();
        fleet.servers[leader].kill();
        fleet.etcd[1].kill();
        scales_to(&fleet, 7);
        for node in &mut fleet.nodes {
            node.agent.restart();
        }
        scales_to(&fleet, 3);

        fleet.exec("box", "touch /tmp/stop").unwrap();
        assert!(
            counting.wait().success()
                && counting.printed().lines().zip(1..).all(|(line, number)| line.parse() == Ok(number)),
            "{}",
            counting.printed()
        );
        assert_eq!(fleet.replicas("web"), replicas);
        assert!(!fleet.get("/api/v1/events").to_string().contains("Unreachable"));
        load.assert_none_failed();
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn apps_serve_through_a_minute_without_the_control_plane_and_nothing_is_replaced() {
    isolated(|| {
        let mut fleet = with_web();
        let replicas = fleet.replicas("web");
        let load = Load::through(&fleet.nodes);
        // Time has to pass here: what is tested is that nothing happens in it.
        let wait = |seconds| std::thread::sleep(Duration::from_secs(seconds));
        for program in fleet.servers.iter_mut().chain(&mut fleet.etcd) {
            program.kill();
        }
        wait(60);
        for member in &mut fleet.etcd {
            member.revive();
        }
        until(
            "a server answers",
            || {
                (
                    fleet.servers.iter_mut().for_each(|server| server.revive()),
                    fleet.api.try_send("GET", OURS.replace("default", "default/apps").as_str(), "json", ""),
                )
                    .1
            },
            |answer| matches!(answer, Some((200, _))),
        );
        wait(30);
        assert_eq!(fleet.replicas("web"), replicas);

        // Now it is the hosts that the servers cannot hear.
        let deafen = "nft 'add table ip test; add chain ip test in { type filter hook input priority 0; }; add rule ip test in ip saddr 198.51.100.11-198.51.100.12 drop'";
        for computer in &fleet.control {
            computer.shell(deafen);
        }
        until(
            "it says so",
            || fleet.get("/api/v1/events").to_string(),
            |events| events.contains("2 of 3 hosts are silent at once"),
        );
        wait(20);
        for computer in &fleet.control {
            computer.shell("nft flush ruleset");
        }
        wait(20);
        assert_eq!(fleet.replicas("web"), replicas);
        assert!(!fleet.get("/api/v1/events").to_string().contains("Unreachable"));
        load.assert_none_failed();
    });
}

#[test]
fn a_start_that_a_host_fails_is_tried_on_another() {
    isolated(|| {
        let fleet = Fleet::start();
        for node in &fleet.nodes[..2] {
            hearth_testbed::run(&["chmod", "a-x", node.data.join("node/guest").to_str().unwrap()]);
        }
        fleet.hearth("drain b");
        fleet.hearth("drain c");
        fleet.create("Machine", "job", json!({"image": "host", "command": ["echo", "ran"]}));
        let failing_on = |host: &str| {
            until(host, || fleet.wait_for("machines", "job", "StartFailed"), |status| status["host"] == host);
        };
        failing_on("a");
        fleet.hearth("drain b --undo");
        failing_on("b");
        fleet.hearth("drain c --undo");

        let status = fleet.wait_for("machines", "job", "Succeeded");
        assert_eq!((&status["host"], &status["restarts"]), (&json!("c"), &json!(0)));
        assert_eq!(fleet.hearth("logs job"), "ran\n");
        let noted = &fleet.get(&format!("{OURS}/machines/job"))["metadata"]["annotations"];
        assert_eq!(noted["hearth.dev/failed-on"], "a,b");
        for node in &fleet.nodes[..2] {
            assert_eq!(machine_folders(&node.data).len(), 0);
            assert_eq!(node.machine_links(), 0);
        }
    });
}
