//! A whole host that stands still, stalls or reboots.

use std::thread::sleep;
use std::time::Duration;

use hearth_testbed::{eventually, isolated};
use hearth_types::host::LEASE_DURATION;
use serde_json::{Value, json};

use crate::apps::app;
use crate::deploy::assert_says;
use crate::harness::emulated_host::{DATA, KERNEL};
use crate::harness::{Cluster, EmulatedHost, Store, http_get, until};
use crate::scheduling::add_host;

const TOO_LONG: Duration = LEASE_DURATION.saturating_add(Duration::from_secs(2));

#[test]
fn a_server_that_stood_still_gives_every_host_its_whole_time_again() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create(
            "Task",
            "migrate",
            json!({"retries": 0, "template": {"image": "host", "command": ["sleep", "1000"]}}),
        );
        until("it runs", || cluster.kubectl("get machines"), |table| table.contains("Running"));
        let waiter = json!({"image": "host", "command": ["sh", "-c", ": waiter; trap 'exit 0' USR1; echo on; sleep 1000 & wait"]});
        cluster.create("Task", "timed", json!({"deadline": "13s", "template": waiter}));
        until(
            "that does too",
            || cluster.try_hearth("logs task/timed").unwrap_or_default(),
            |log| log == "on\n",
        );
        let api = cluster.api();
        // Its agent would only get through after the server's first verdicts.
        add_host(&api, "slow", "1m", "1Mi");
        let attempts = format!("{}?labelSelector=hearth.dev/task=migrate", crate::apps::MACHINES);
        let machines = api.items(&attempts);
        let version = api.version();

        cluster.signal("STOP");
        // It ends within its deadline, which passes before anyone hears of that.
        cluster.on_host("kill -USR1 $(pgrep -f '^sh -c : waiter')");
        sleep(TOO_LONG);
        cluster.signal("CONT");
        cluster.wait_until("tasks", "timed", "Succeeded");
        assert_eq!(cluster.shell("later", "echo ran"), "ran\n");
        assert_eq!(api.history("/apis/hearth.dev/v1/hosts", version), [] as [Value; 0]);
        assert_eq!(api.items(&attempts), machines);
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_frozen_disk_stops_no_traffic_and_replaces_nothing() {
    isolated(|| {
        let host = EmulatedHost::boot(&["fsfreeze", "losetup"]);
        host.shell(&format!("modprobe loop; truncate -s 1G /data; mke2fs -q -t ext4 /data; mkdir -p {DATA}; mount $(losetup -f --show /data) {DATA}")).unwrap();
        let cluster = Cluster::up_in(host, "busybox", "--vmm none --disk 100Gi");
        cluster.apply(app(
            "web",
            1,
            cluster.filled(json!({"command": ["httpd", "-f", "-h", "/etc"], "port": 80})),
        ));
        cluster.kubectl("wait --for=condition=Ready app/web --timeout=120s");
        let ask = || http_get("http://web.default.localhost:7080/hosts");
        eventually("it serves", ask);
        let before = cluster.kubectl("get machines -o name");

        cluster.on_host(&format!("fsfreeze -f {DATA}"));
        let answers: Vec<_> = (0..TOO_LONG.as_secs() + 5)
            .map(|_| {
                sleep(Duration::from_secs(1));
                // Each of these is a line in the audit log.
                let audited = cluster.try_kubectl("get secrets --request-timeout=10s");
                audited.and_then(|_| ask())
            })
            .collect();
        cluster.on_host(&format!("fsfreeze -u {DATA}"));
        assert!(answers.iter().all(Result::is_ok), "{answers:?}");
        assert_eq!(cluster.shell("later", "echo ran"), "ran\n");
        assert_eq!(cluster.kubectl("get machines -l hearth.dev/app -o name"), before);
        assert!(!cluster.kubectl("get events").contains("Unreachable"));
    });
}

/// Each Machine notes every signal that it gets, and takes a moment to end after its own.
fn reboot_with(programs: &[&str], flags: &str, machines: &[(&str, &str)]) {
    let host = EmulatedHost::boot(&[programs, &["systemctl"]].concat());
    let mut cluster = Cluster::up_in(host, "busybox", flags);
    let script = "trap 'echo TERM >> /signals' TERM; trap 'echo USR1 >> /signals; sleep 3; echo done >> /signals; exit' USR1
                  cat /signals 2>/dev/null; echo on; while :; do sleep 1; done";
    for (name, isolation) in machines {
        let resources = json!({"memory": "128Mi", "disk": "256Mi"});
        let spec = json!({"command": ["sh", "-c", script], "stopSignal": "SIGUSR1", "restart": "Always", "isolation": isolation, "resources": resources});
        cluster.create_machine(name, spec);
        cluster.kubectl(&format!("wait --for=condition=Ready machine/{name} --timeout=300s"));
        until("it has set its traps", || cluster.hearth(&format!("logs {name}")), |log| log == "on\n");
    }
    cluster.create_machine("job", json!({"command": ["sleep", "9999"]}));
    cluster.wait_for("job", "Running");
    cluster.hearth("suspend frozen");
    // A restart of Hearth's own unit leaves them alone.
    cluster.on_host("systemctl restart hearth-up");
    assert_eq!(eventually("it is back", || cluster.try_hearth("logs running")), "on\n");

    cluster.host.as_mut().unwrap().reboot();
    cluster.start();
    cluster.wait_for("job", "Interrupted");
    cluster.hearth("resume frozen");
    for (name, _) in machines {
        cluster.kubectl(&format!("wait --for=jsonpath={{.status.restarts}}=1 machine/{name} --timeout=300s"));
        cluster.kubectl(&format!("wait --for=condition=Ready machine/{name} --timeout=300s"));
        assert_eq!(cluster.exec(name, "cat /signals"), "USR1\ndone\n", "{name}");
    }
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_reboot_under_systemd_stops_each_container_with_its_own_signal() {
    isolated(|| reboot_with(&[], "--vmm none", &[("running", "Container"), ("frozen", "Container")]));
}

#[test]
#[ignore = "needs firecracker and jailer on PATH: hack/test --full runs it if they are"]
fn firecracker_guests_are_stopped_with_their_own_signal_by_a_reboot_under_systemd() {
    let flags = format!("--vmm firecracker --guest-kernel {KERNEL} --cpu 4");
    isolated(|| {
        reboot_with(&["firecracker", "jailer"], &flags, &[("running", "MicroVM"), ("frozen", "Container")])
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn doctor_takes_the_controllers_that_a_user_has_and_knows_what_nodev_does_to_the_jailer() {
    isolated(|| {
        let host = EmulatedHost::boot(&["setpriv"]);
        let as_user = "cd /sys/fs/cgroup; echo '+memory +pids' > cgroup.subtree_control; mkdir -p user/scope; chown -R 1000 user
                       echo $BASHPID > user/scope/cgroup.procs; cd /; setpriv --reuid 1000 --regid 1000 --clear-groups hearth doctor --data-dir /tmp/data; true";
        assert_says(
            &host.shell(as_user).unwrap(),
            &["memory limits are enforced, but this user has no cpu controller"],
        );
        let on_nodev = "for name in firecracker jailer; do printf '#!/bin/sh\\necho v1.16.1' > /bin/$name; chmod +x /bin/$name; done
                        mkdir /data; mount -t tmpfs -o nodev tmpfs /data; hearth doctor --vmm firecracker --data-dir /data";
        assert_says(&host.shell(on_nodev).unwrap(), &["mounted nodev"]);
    });
}
