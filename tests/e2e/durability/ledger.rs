//! A record that cannot be read, and a disk that is gone.

use std::fs;

use hearth_testbed::isolated;
use serde_json::json;

use super::message;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, http_get, read_from_disk, until};

#[test]
fn a_damaged_or_newer_record_stalls_its_machine_and_nothing_is_erased_or_run_again() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.shell("once", "echo ran >> /runs");
        cluster.create_sandbox("box", json!({"restart": "Always"}));
        cluster.hearth("snapshot box --name saved");
        cluster.create("Machine", "fork", json!({"snapshotRef": "saved"}));
        cluster.wait_for("fork", "Running");
        cluster.exec("fork", "echo a week of work > /work");
        let [once, newer, fork] = ["once", "box", "fork"].map(|name| cluster.disk_of(name));
        cluster.down();

        let whole = [&newer, &fork].map(|folder| fs::read_to_string(folder.join("record.json")).unwrap());
        let of_a_newer_release = whole[0].replace(r#""life":"started""#, r#""life":"dormant""#);
        fs::write(newer.join("record.json"), &of_a_newer_release).unwrap();
        fs::write(fork.join("record.json"), "").unwrap();
        fs::remove_file(once.join("record.json")).unwrap();
        cluster.start();
        assert_says(message(&cluster.wait_for("box", "RecordUnreadable")), &["record.json", "dormant"]);
        assert_eq!(cluster.wait_for("fork", "RecordUnreadable")["conditions"][2]["status"], "True");
        let events = || cluster.kubectl("get events --field-selector involvedObject.name=once");
        until("the finished one has a warning", events, |events| events.contains("RecordUnreadable"));
        assert_eq!(cluster.read("machines", "once")["status"]["phase"], "Succeeded");
        assert_eq!(read_from_disk(&once, "runs"), "ran\n");
        assert_eq!(cluster.hearth("logs once"), "");

        cluster.down();
        assert_eq!(fs::read_to_string(newer.join("record.json")).unwrap(), of_a_newer_release);
        fs::write(fork.join("record.json"), &whole[1]).unwrap();
        cluster.start();
        cluster.wait_for("fork", "Running");
        assert_eq!(cluster.exec("fork", "cat /work"), "a week of work\n");
        cluster.kubectl("delete machine box once");
        assert_eq!(cluster.disks(), [fork]);
    });
}

#[test]
fn a_running_machine_with_a_damaged_record_keeps_its_address_and_can_still_be_stopped() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let server = json!({"command": ["busybox", "httpd", "-f", "-p", "80", "-h", "/etc"], "port": 80});
        let addresses = ["first", "second"].map(|name| {
            cluster.create_machine(name, server.clone());
            cluster.wait_for(name, "Running")["address"].take()
        });
        let folders = cluster.disks();
        cluster.kill();
        for folder in folders.iter() {
            fs::write(folder.join("record.json"), "{\"namesp").unwrap();
        }
        cluster.start();
        cluster.wait_for("first", "RecordUnreadable");
        cluster.create_machine("third", server);
        let address = cluster.wait_for("third", "Running")["address"].take();
        assert!(!addresses.contains(&address));
        http_get(&format!("http://{}/group", address.as_str().unwrap())).unwrap();
        // Each connection, a probe's too, has a process of its own for a moment.
        let servers = || cluster.on_host("pgrep -c -f '^busybox httpd' || true");
        until("all three serve", servers, |count| count == "3\n");

        cluster.kubectl("delete machine first");
        until("the first has stopped", servers, |count| count == "2\n");
        assert_says(&cluster.down(), &["2 machines stopped"]);
    });
}

#[test]
fn a_machine_whose_disk_is_gone_says_so_and_goes_on_once_it_is_back() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        for name in ["no-folder", "no-disk"] {
            cluster.create_sandbox(name, json!({"restart": "Always"}));
            cluster.exec(name, "echo kept > /work");
        }
        cluster.create("App", "web", json!({"template": {"image": "host", "command": ["sleep", "1000"]}}));
        cluster.kubectl("wait --for=condition=Ready app/web");
        let replicas = |cluster: &Cluster| {
            cluster.kubectl("get machines -l hearth.dev/app -o jsonpath={..metadata.name}")
        };
        let first = replicas(&cluster);
        let gone = [
            cluster.disk_of("no-folder"),
            cluster.disk_of("no-disk").join("disk.ext4"),
            cluster.disk_of(&first),
        ];
        let aside = |index: usize| cluster.data.join(format!("aside-{index}"));
        let moves: Vec<_> = gone.iter().enumerate().map(|(index, path)| (path, aside(index))).collect();
        cluster.down();
        for (path, aside) in moves.iter() {
            fs::rename(path, aside).unwrap();
        }

        for _ in 0..2 {
            cluster.start();
            cluster.wait_for("no-folder", "DiskMissing");
            cluster.wait_for("no-disk", "DiskMissing");
            until(
                "the replica is replaced",
                || replicas(&cluster),
                |names| !names.is_empty() && !names.contains(&first),
            );
            cluster.down();
            assert!(!gone[0].exists() && !gone[1].exists());
        }
        for (path, aside) in moves[..2].iter() {
            fs::rename(aside, path).unwrap();
        }
        cluster.start();
        for name in ["no-folder", "no-disk"] {
            cluster.wait_for(name, "Running");
            assert_eq!(cluster.exec(name, "cat /work"), "kept\n");
        }
    });
}

#[test]
fn a_command_that_a_shutdown_ends_with_all_else_was_interrupted_whatever_it_exits_with() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let names = ["a", "b", "c", "d", "e", "f"];
        for name in names {
            cluster.create_machine(
                name,
                json!({"command": ["sh", "-c", "trap 'exit 0' TERM; echo on; sleep 1000 & wait"]}),
            );
        }
        for name in names {
            let log = || cluster.try_hearth(&format!("logs {name}")).unwrap_or_default();
            until("it runs", log, |log| log == "on\n");
        }
        // The commands end first, with the signal already pending for their daemons.
        cluster.on_host(
            "daemons=$(pgrep -x guest); commands=$(pgrep -f '^sh -c trap')
             kill -STOP $daemons; kill -TERM $daemons $commands
             while pgrep -f '^sh -c trap' >/dev/null; do sleep 0.01; done; kill -CONT $daemons",
        );
        for name in names {
            assert_eq!(cluster.wait_for(name, "Interrupted")["phase"], "Failed");
        }
    });
}
