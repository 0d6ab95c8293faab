//! A disk that is full, and a log that nobody takes.

use std::fs;
use std::process::Stdio;

use hearth_testbed::{Daemon, eventually, isolated, run};
use serde_json::{Value, json};

use super::{message, reason};
use crate::apps::{HELLO_PAGE, HELLO_URL, deploy_hello};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Mounted, Store, binary, http_get, until};

const HOST: &str = "/apis/hearth.dev/v1/hosts/host-1";

#[test]
fn on_a_disk_that_is_kept_full_hearth_starts_explains_keeps_results_and_deletes() {
    isolated(|| {
        let mut cluster = Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none --disk 100Gi");
        run(&["mount", "-t", "tmpfs", "-o", "size=200m,mode=700", "tmpfs", cluster.data.to_str().unwrap()]);
        let disk = Mounted(cluster.data.clone());
        cluster.start();
        let until_told = "trap 'exit 0' USR1; sleep 1000 & wait";
        for name in ["seen", "unseen"] {
            cluster.create_machine(name, json!({"command": ["sh", "-c", format!(": {name}; {until_told}")]}));
            cluster.wait_for(name, "Running");
        }
        let finish = |cluster: &Cluster, name: &str| {
            cluster.on_host(&format!("kill -USR1 $(pgrep -f '^sh -c : {name};')"))
        };
        cluster.create_machine(
            "large",
            json!({"command": ["sh", "-c", "head -c 60M /dev/zero > /big; sync; echo done; sleep 1000"]}),
        );
        until(
            "it has written",
            || cluster.try_hearth("logs large").unwrap_or_default(),
            |log| log == "done\n",
        );
        // No machine can fill it, but another program of the host can.
        let mut hog = std::process::Command::new("sh");
        let hog = Daemon::spawn(
            hog.args(["-c", "exec >> big; while :; do cat /dev/zero 2>&-; sleep 0.2; done"])
                .current_dir(&cluster.data),
        );

        let api = cluster.api();
        let host =
            until("it shows", || api.get(HOST)["status"].take(), |status| reason(status) == "DiskPressure");
        assert_eq!(
            [&host["conditions"][3]["type"], &host["conditions"][3]["status"]],
            ["DiskPressure", "True"]
        );
        let large = json!({"metadata": {"generateName": "c-"}, "data": {"text": "x".repeat(3000)}});
        let (_, refusal) = until(
            "it is full",
            || api.send("POST", "/api/v1/namespaces/default/configmaps", &large),
            |(code, _)| *code == 507,
        );
        assert_says(&refusal.to_string(), &["disk", "is full"]);
        finish(&cluster, "seen");
        cluster.wait_for("seen", "Succeeded");

        cluster.kill();
        finish(&cluster, "unseen");
        let result = || {
            cluster.on_host(&format!(
                "cat '{}'/node/machines/*/state/result.json | grep -o exited | wc -l",
                cluster.data.display()
            ))
        };
        until("its daemon has noted that", result, |count| count == "2\n");
        cluster.on_host("kill -9 $(for daemon in $(pgrep -x guest); do pgrep -P $daemon >/dev/null || echo $daemon; done)");
        cluster.start();
        cluster.wait_for("unseen", "Succeeded");
        cluster.hearth("delete machine large");
        drop(hog);
        fs::remove_file(cluster.data.join("big")).unwrap();
        until("there is room", || api.get(HOST)["status"].take(), |status| reason(status) == "Ready");
        assert_eq!(cluster.shell("later", "echo ran"), "ran\n");

        let audit = until(
            "all is audited",
            || fs::read_to_string(cluster.data.join("audit.log")).unwrap(),
            |log| log.contains("later") && log.ends_with('\n'),
        );
        assert!(audit.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{audit}");
        assert!(audit.lines().any(|line| line.contains("delete") && line.contains("large")), "{audit}");
        cluster.down();
        drop(disk);
        fs::write(cluster.data.join("lock"), "").unwrap();
    });
}

#[test]
fn a_host_whose_disk_is_nearly_full_gets_no_machines_until_it_has_room() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let disk = cluster.limit_disk("96M");
        let ballast = disk.0.join("ballast");
        assert!(fs::write(&ballast, vec![0; 100 << 20]).is_err());
        until("it shows", || cluster.kubectl("get hosts"), |table| table.contains("DiskPressure"));
        cluster.create_machine("job", json!({"command": ["true"]}));
        assert_says(message(&cluster.wait_for("job", "Unplaceable")), &["nearly full"]);
        fs::remove_file(ballast).unwrap();
        cluster.wait_for("job", "Succeeded");
        cluster.kubectl("delete machine job");
    });
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request() {
    isolated(|| {
        let cluster = Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none");
        let mut command = binary();
        command.args(&cluster.arguments).arg("--data-dir").arg(&cluster.data).env("HEARTH_LOG", "trace");
        let mut hearth = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        eventually("it is ready", || cluster.try_kubectl("get --raw /readyz --request-timeout=5s"));
        deploy_hello(&cluster);
        // A thread may end before it is read.
        let waits = format!("cat /proc/{}/task/*/wchan || true", hearth.id());
        let is_blocked = || cluster.on_host(&waits).contains("pipe_write");
        until("the pipe is full", || http_get(HELLO_URL).is_ok() && is_blocked(), |is_so| *is_so);
        assert_eq!(http_get(HELLO_URL).unwrap(), HELLO_PAGE);
        assert_eq!(cluster.shell("job", "echo ran"), "ran\n");
        drop(cluster);
        hearth.wait().unwrap();
    });
}
