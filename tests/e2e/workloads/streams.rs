//! A container's own process: PID 1, its input, and what it uses.

use std::process::Command;

use hearth_testbed::{isolated, output};
use serde_json::json;

use super::{idle, manifest, pod, shell, workload};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

#[test]
fn the_command_is_pid_1_and_as_confined_as_any() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let script = "echo pid $$$$; setpriv --reuid=65534 sh -c 'echo dropped > /dev/stdout'; trap 'echo told; exit' RTMIN+3; sleep 999 & wait";
        let mut main = shell("main", script);
        main["command"][0] = "bash".into();
        main["lifecycle"] = json!({"stopSignal": "SIGRTMIN+3"});
        main["livenessProbe"] = json!({"exec": {"command": ["test", "!", "-e", "/tmp/dead"]}, "periodSeconds": 1, "timeoutSeconds": 20, "failureThreshold": 1});
        cluster.apply(pod("init", json!({"os": {"name": "linux"}, "containers": [main]})));
        cluster.wait_for_pod("init");
        until("it has started", || cluster.kubectl("logs init"), |log| log.contains("dropped"));
        let seen = cluster.in_pod(
            "init",
            "echo cron > /proc/1/fd/1; cat /proc/1/comm; wc -c < /proc/timer_list; ls /dev/.hearth/whole",
        );
        assert_eq!(seen, "bash\n0\n");
        for process in ["1", "self"] {
            let status = cluster
                .in_pod("init", &format!("grep -E '^(CapBnd|Seccomp|SigIgn):' /proc/{process}/status"));
            assert_says(&status, &["CapBnd:\t00000000a00425fb", "Seccomp:\t2"]);
        }
        assert!(cluster.try_in_pod("init", "umount /proc/timer_list || unshare --user true").is_err());
        let _ = cluster.try_in_pod("init", "touch /tmp/dead");
        cluster.wait_for_field("pod init", ".status.containerStatuses[0].restartCount", "1");
        assert_eq!(cluster.kubectl("logs init --previous"), "pid 1\ndropped\ncron\ntold\n");
    });
}

#[test]
fn kubectl_runs_with_input_attaches_and_is_refused_a_debugger_cleanly() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let with_input = |input: &str, arguments: &str| {
            let mut command: Command = cluster.kubectl_command(arguments);
            output(command.stdin(std::fs::File::open(cluster.file(input)).unwrap()))
        };
        assert_eq!(
            with_input("b\na\n", "run sorter --image=host -i --rm --quiet --restart=Never -- sort").unwrap(),
            "a\nb\n"
        );
        assert_says(
            &with_input("exit 3\n", "run failing --image=host -i --quiet --restart=Never -- sh").unwrap_err(),
            &["terminated (Error)"],
        );

        let mut main = shell(
            "main",
            "trap exit TERM; test -t 0 && echo terminal; while read line; do echo got $line; [ $line = end ] && exit; done",
        );
        main["stdin"] = true.into();
        main["tty"] = true.into();
        cluster.apply(pod("reader", json!({"restartPolicy": "Never", "containers": [main]})));
        cluster.wait_for_pod("reader");
        assert_says(&with_input("one\nend\n", "attach reader -i --quiet").unwrap(), &["got one", "got end"]);
        cluster.wait_for_field("pod reader", ".status.phase", "Succeeded");
        assert_says(&cluster.kubectl("logs reader"), &["terminal", "got one"]);

        cluster.apply(pod("idle", idle()));
        assert_says(&cluster.try_kubectl("debug idle --image=host").unwrap_err(), &["ephemeral containers"]);
        cluster.create_sandbox("box", json!({}));
        assert_says(&cluster.try_kubectl("debug box --image=host").unwrap_err(), &["ephemeral containers"]);
    });
}

#[test]
fn top_shows_what_is_used_and_an_autoscaler_goes_by_that() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut busy = shell("busy", "trap exit TERM; while :; do :; done");
        busy["resources"] = json!({"requests": {"cpu": "10m"}, "limits": {"cpu": "50m"}});
        cluster.apply(workload("Deployment", "busy", json!({"containers": [busy]})));
        cluster.create_machine("box", json!({"sandbox": true}));
        cluster.wait_for("box", "Running");
        cluster.kubectl("rollout status deployment/busy");
        assert_says(&cluster.kubectl("top pods"), &["busy-", "box", "Mi"]);
        assert!(!cluster.kubectl("top pods -l app=busy").contains("box"));
        assert_says(&cluster.kubectl("top nodes"), &["host-1", "%"]);

        cluster.kubectl("autoscale deployment busy --max 3 --cpu 20%");
        cluster.wait_for_field("deployment busy", ".spec.replicas", "3");
        until(
            "it says so",
            || cluster.kubectl("get hpa"),
            |row| row.contains("Deployment/busy") && row.contains("%/20%") && !row.contains("unknown"),
        );
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "busy"});
        let by_queue = json!({"scaleTargetRef": target, "maxReplicas": 2, "metrics": [{"type": "External"}]});
        let refusal = cluster
            .try_apply(manifest("autoscaling/v2", "HorizontalPodAutoscaler", "queue", by_queue))
            .unwrap_err();
        assert_says(&refusal, &["spec.metrics[0].type", "External"]);
    });
}
