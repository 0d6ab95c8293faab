//! Templates, suspension, Snapshots and forks.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use hearth_testbed::{Daemon, HostState, run};
use serde_json::json;

use super::{emulating, in_microvms, message, small};
use crate::apps::MACHINES;
use crate::harness::{Cluster, guest_kernel, until};

/// Sets a guest's clock back by days, as it would be in a save of that age.
const AGE: &str = "date -s @$(($(date +%s) - 300000)) >/dev/null";

/// Fails unless the guest's clock is between the host's before and after it was asked, give or take its precision.
#[track_caller]
fn assert_right_time(cluster: &Cluster, name: &str) {
    let seconds = |text: String| text.trim().parse::<i64>().unwrap();
    let before = seconds(cluster.on_host("date +%s"));
    let its = seconds(cluster.exec(name, "date +%s"));
    let after = seconds(cluster.on_host("date +%s"));
    assert!((before - 30..=after + 30).contains(&its), "{its} is not from {before} to {after}");
}

/// Gives the number that it has reached.
pub fn count_through_five_suspends(cluster: &Cluster) -> usize {
    let others = cluster.vmms();
    cluster.create_counter("box");
    let mut stream = Daemon::spawn(&mut cluster.hearth_command("attach box counter"));
    let mut number = cluster.counts_past("box", 0);
    for round in 1..=5 {
        cluster.exec("box", &format!("echo {round} >> /rounds; echo {round} >> /dev/shm/rounds; {AGE}"));
        cluster.hearth("suspend box");
        assert_eq!((cluster.vmms(), cluster.claim("box")), (others.clone(), "0,0,256Mi".into()));
        cluster.hearth("resume box");
        assert_eq!(cluster.claim("box"), "100m,128Mi,256Mi");
        assert_right_time(cluster, "box");
        number = cluster.counts_past("box", cluster.counts_past("box", number));
    }
    assert_eq!(cluster.exec("box", "cat /rounds /dev/shm/rounds"), "1\n2\n3\n4\n5\n".repeat(2));
    let expected: String = (1..=number).map(|number| format!("{number}\n")).collect();
    stream.wait_until("the stream has every number", |stream| {
        stream.printed().starts_with(&expected).then_some(()).ok_or(stream.printed())
    });
    number
}

pub fn count_in_ten_forks(cluster: &Cluster, number: usize) {
    cluster.exec("box", AGE);
    let children = cluster.hearth("fork box --count 10");
    assert_eq!((children.lines().count(), cluster.kubectl("get snapshots -o name")), (10, String::new()));
    let mut seen = BTreeSet::new();
    for name in children.lines().chain(["box"]) {
        cluster.counts_past(name, cluster.counts_past(name, number));
        assert_right_time(cluster, name);
        let script = "hostname; ip -o -4 address show eth0 | awk '{print $4}'; cat /etc/machine-id; head -c 16 /dev/urandom | md5sum; \
                      hostname >> /mine; cat /mine /dev/shm/rounds | xargs";
        let said = cluster.exec(name, script);
        let lines = said.lines().collect::<Vec<_>>();
        let status = cluster.wait_for(name, "Running");
        let address = format!("{}/32", status["address"].as_str().unwrap());
        assert_eq!([lines[0], lines[1], lines[4]], [name, &address, &format!("{name} 1 2 3 4 5")]);
        assert!(lines.into_iter().all(|line| seen.insert(line.to_owned())), "{said} is not all its own");
        let health = cluster.api().get(&format!("{MACHINES}/{name}/guest/v1/health"));
        assert_eq!(
            json!([health["identity_repaired"], health["identity_degraded"]]),
            json!([name != "box", false])
        );
        // It has its turn behind it, and leaves the processors to the others.
        cluster.hearth(&format!("exec {name} --id counter --kill"));
    }
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_process_counts_on_through_five_suspends_and_in_ten_forks() {
    in_microvms(|| {
        let cluster = emulating("--cpu 4");
        let empty = HostState::read();
        count_in_ten_forks(&cluster, count_through_five_suspends(&cluster));
        let token = |disk: &std::path::PathBuf| {
            serde_json::from_slice::<serde_json::Value>(&fs::read(disk.join("record.json")).unwrap()).unwrap()
                ["token"]
                .to_string()
        };
        assert_eq!(cluster.disks().iter().map(token).collect::<BTreeSet<_>>().len(), 11);

        cluster.hearth("delete machines --all");
        empty.assert_restored();
        assert_eq!(
            cluster.disks().len() + fs::read_dir(cluster.data.join("node/snapshots")).unwrap().count(),
            0
        );
    });
}

#[test]
fn one_template_serves_many_machines_and_no_other_kernel() {
    in_microvms(|| {
        let mut cluster = emulating("");
        let sandbox = |cluster: &Cluster, name: &str| {
            cluster.kubectl(&format!("create secret generic {name} --from-literal=key=secret-of-{name}"));
            let mut spec = small();
            spec["env"] = json!([{"name": "WHO", "value": name}]);
            spec["files"] = json!([{"path": "/keys", "secret": name}]);
            cluster.create_sandbox(name, spec);
            assert_eq!(
                cluster.exec(name, "echo $WHO $(cat /keys/key)"),
                format!("{name} secret-of-{name}\n")
            );
            cluster.exec(name, "cat /etc/machine-id; head -c 16 /dev/urandom | md5sum")
        };
        let first = sandbox(&cluster, "first");
        let templates = cluster.templates();
        assert!(sandbox(&cluster, "second").lines().all(|line| !first.contains(line)));
        assert_eq!((templates.len(), cluster.templates()), (1, templates.clone()));
        let (path, inode) = templates[0].split_once(' ').unwrap();
        for vmm in cluster.vmms() {
            let maps = fs::read_to_string(format!("/proc/{vmm}/maps")).unwrap();
            assert!(maps.lines().any(|line| line.contains(" rw-p ") && line.contains(&format!(" {inode} "))));
            assert!(!run(&["ps", "-o", "uid=", "-p", &vmm]).trim().starts_with('0'), "a VMM is not root");
        }
        let mut grep = std::process::Command::new("grep");
        assert!(
            hearth_testbed::output(
                grep.args(["-q", "secret-of-"]).arg(cluster.data.join("node/microvm").join(path))
            )
            .is_err()
        );

        cluster.create_sandbox(
            "large",
            json!({"resources": {"memory": "200Mi", "cpuLimit": "1500m", "disk": "2Gi"}}),
        );
        let sizes = cluster.exec("large", "nproc; awk '/MemTotal/ {print int($2 / 51200)}' /proc/meminfo; df -k / | awk 'END {print int($2 / 500000)}'");
        assert_eq!((sizes.as_str(), cluster.templates().len()), ("2\n3\n3\n", 2));

        // The same release, and one byte longer.
        cluster.hearth("suspend first");
        cluster.kill();
        let folder = hearth_testbed::scratch("kernel");
        run(&[
            "sh",
            "-ec",
            "ln -s $(dirname $0)/../lib $1/lib; cp $0 $1/vmlinuz; echo >> $1/vmlinuz",
            &guest_kernel(),
            folder.to_str().unwrap(),
        ]);
        *cluster.arguments.iter_mut().find(|word| **word == guest_kernel()).unwrap() =
            folder.join("vmlinuz").display().to_string();
        cluster.start();
        sandbox(&cluster, "third");
        assert!(cluster.templates().len() == 1 && cluster.templates()[0].split(' ').next() != Some(path));
        cluster.hearth("resume first");
        assert_eq!(
            cluster.exec("first", "cat /keys/key") + &cluster.exec("second", "cat /keys/key"),
            "secret-of-firstsecret-of-second"
        );
    });
}

#[test]
fn a_suspended_microvm_makes_room_and_waits_for_it_also_after_down() {
    in_microvms(|| {
        let mut cluster = emulating("--memory 200Mi");
        cluster.create_counter("box");
        let number = cluster.counts_past("box", 0);
        cluster.create_machine("other", json!({"sandbox": true, "resources": small()["resources"]}));
        cluster.wait_for("other", "Unplaceable");
        cluster.hearth("suspend box");
        cluster.wait_for("other", "Running");

        let mut resume = Daemon::spawn(&mut cluster.hearth_command("resume box"));
        let status = cluster.wait_for("box", "WaitingForRoom");
        assert!(
            status["phase"] == "Suspended" && message(&status).contains("does not have 128Mi memory free"),
            "{status:#}"
        );
        resume.wait_until("it says why", |resume| {
            resume.log().contains("128Mi memory free").then_some(()).ok_or(())
        });
        assert_eq!(cluster.vmms().len(), 1);
        cluster.hearth("suspend other");
        assert!(resume.wait().success());
        let number = cluster.counts_past("box", number);

        cluster.hearth("suspend box");
        cluster.down();
        cluster.start();
        cluster.hearth("resume box");
        cluster.counts_past("box", cluster.counts_past("box", number));
    });
}

pub fn survive_kills_while_suspending_and_resuming(
    cluster: &mut Cluster,
    name: &str,
    rounds: usize,
    most_millis: u64,
) {
    let mut random = fastrand::Rng::with_seed(4);
    let mut number = cluster.counts_past(name, 0);
    for state in ["Suspended", "Running"].repeat(rounds) {
        cluster.api().write("PATCH", &format!("{MACHINES}/{name}"), json!({"spec": {"state": state}}));
        // This chooses the step at which the agent dies. Any must do.
        std::thread::sleep(Duration::from_millis(random.u64(..most_millis)));
        cluster.kill();
        cluster.start();
        cluster.patch_machine(name, json!({"state": state}));
        assert_eq!(cluster.wait_for(name, state)["restarts"], 0);
        if state == "Running" {
            number = cluster.counts_past(name, number);
        }
    }
    // The page cache must agree with the disk.
    cluster.exec(name, "sync; echo 3 > /proc/sys/vm/drop_caches");
    cluster.counts_past(name, number);
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_crash_in_a_suspend_or_a_resume_loses_nothing() {
    in_microvms(|| {
        let mut cluster = emulating("");
        cluster.create_counter("box");
        survive_kills_while_suspending_and_resuming(&mut cluster, "box", 12, 300);
        assert_eq!(cluster.vmms().len(), 1);
    });
}

#[test]
fn the_example_manifest_gets_ready() {
    in_microvms(|| {
        let cluster = emulating("");
        cluster.apply(
            include_str!("../../../manifests/microvm/sandbox.yaml")
                .replace("python:3.12-slim", &cluster.image),
        );
        assert_eq!(cluster.exec("workshop", "hostname"), "workshop\n");
    });
}

#[test]
fn a_probe_does_not_count_the_time_that_a_guest_is_frozen() {
    in_microvms(|| {
        let cluster = emulating("");
        let mut spec = small();
        spec["command"] = json!(["sh", "-c", "echo up > /index.html; exec httpd -f -h /"]);
        spec["liveness"] = json!({"httpGet": {"port": 80}, "initialDelaySeconds": 6, "periodSeconds": 1, "timeoutSeconds": 2});
        spec["port"] = json!(80);
        cluster.create_machine("web", spec);
        cluster.wait_for("web", "Running");
        // As in a save whose files take long to write out. The daemon's own routes are not the API server's to pass on.
        let script = r#"cd "$0/run"; token=$(grep -o '"token":"[^"]*' ../record.json | cut -d'"' -f4)
            curl -fsS -X POST --unix-socket guest.sock -H "Authorization: Bearer $token" http://guest/v1/freeze; sleep 16"#;
        run(&["sh", "-ec", script, cluster.disks()[0].to_str().unwrap()]);
        cluster.hearth("suspend web");
        cluster.hearth("resume web");
        assert_eq!(cluster.exec("web", "wget -qO- localhost"), "up\n");
    });
}

#[test]
fn a_snapshot_comes_back_from_the_blob_store_and_its_machines_outlive_it() {
    in_microvms(|| {
        let mut cluster = emulating("");
        cluster.create_counter("box");
        let number = cluster.counts_past("box", 0);
        cluster.hearth("suspend box");
        cluster.hearth("snapshot box --name saved");
        assert_eq!(cluster.kubectl("get snapshot saved -o jsonpath={.status.holds}"), r#"["Memory","Disk"]"#);
        cluster.hearth("delete machine box");
        cluster.kill();
        fs::remove_dir_all(cluster.data.join("node/snapshots")).unwrap();
        cluster.start();

        let spec = json!({"snapshotRef": "saved", "env": [{"name": "WHO", "value": "child"}]});
        cluster.apply(json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": {"name": "child"}, "spec": spec}));
        cluster.wait_for("child", "Running");
        cluster.hearth("delete snapshot saved");
        until(
            "its files are gone",
            || fs::read_dir(cluster.data.join("node/snapshots")).unwrap().count(),
            |count| *count == 0,
        );
        assert_eq!(cluster.exec("child", "echo 3 > /proc/sys/vm/drop_caches; echo $WHO"), "child\n");
        cluster.hearth("suspend child");
        cluster.hearth("resume child");
        let number = cluster.counts_past("child", cluster.counts_past("child", number));

        // A finished one has only its disk.
        cluster.down();
        cluster.start();
        cluster.wait_for("child", "Interrupted");
        let grandchild = cluster.hearth("fork child");
        assert!(
            cluster.exec(grandchild.trim(), "! ps | grep -q 'slee[p] 0.2' && cat /count").lines().count()
                >= number
        );
    });
}

#[test]
fn memory_that_cannot_be_restored_is_kept_and_the_disk_still_boots() {
    in_microvms(|| {
        let cluster = emulating("");
        cluster.create_sandbox("box", small());
        cluster.exec("box", "echo kept > /file; touch /dev/shm/mark");
        cluster.hearth("suspend box");
        let saved = cluster.disks()[0].join("disk/saved");
        let manifest = fs::read_to_string(saved.join("manifest.json")).unwrap();
        let state = fs::read(saved.join("state")).unwrap();

        fs::write(saved.join("state"), &state[..state.len() / 2]).unwrap();
        assert!(cluster.try_hearth("resume box").unwrap_err().contains("cannot be restored"));
        assert_eq!(cluster.claim("box"), "0,0,256Mi");
        cluster.hearth("suspend box");
        fs::write(saved.join("state"), state).unwrap();
        fs::write(saved.join("manifest.json"), manifest.replace("Emulated", "Firecracker")).unwrap();
        let said = cluster.try_hearth("resume box").unwrap_err();
        assert!(
            said.contains("saved by Firecracker") && said.contains("bootFromDisk") && saved.exists(),
            "{said}"
        );

        cluster.patch_machine("box", json!({"bootFromDisk": true}));
        assert_eq!(cluster.wait_for("box", "Running")["restarts"], 1);
        assert_eq!(cluster.exec("box", "cat /file; ls /dev/shm"), "kept\n");
    });
}
