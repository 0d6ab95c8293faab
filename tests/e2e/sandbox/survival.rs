//! A sandbox outlasts what its user does in it, and says what has happened.

use serde_json::json;

use super::{guest, with_box};
use crate::harness::until;

crate::in_both_isolations!(
    core: [],
    slow: [
        a_timeout_or_a_kill_ends_all_that_the_command_started,
        no_signal_or_removal_inside_makes_it_unusable,
        it_sees_its_own_size_and_a_kill_for_memory_says_so,
        a_mistaken_request_gets_an_error_that_is_not_retried,
    ],
);

fn a_timeout_or_a_kill_ends_all_that_the_command_started() {
    let cluster = with_box(json!({}));
    let sleepers = || cluster.hearth("ps box").lines().filter(|line| line.ends_with(" sleep")).count();
    cluster.exec("box", "setsid sleep 999 >/dev/null 2>&1 &");
    let script = cluster.file("(setsid env -i sleep 777 &); timeout 300 sleep 777; echo done");
    cluster.hearth(&format!("cp {} box:/tmp/runaway", script.display()));
    assert_eq!(cluster.json_lines("exec box --timeout 2s -- sh /tmp/runaway").1, 124);
    until("only the other command's is left", sleepers, |count| *count == 1);

    let id = cluster.hearth("exec box --detach -- sh /tmp/runaway");
    until("they run", sleepers, |count| *count == 3);
    cluster.hearth(&format!("exec box --kill --id {}", id.trim()));
    until("only the other command's is left", sleepers, |count| *count == 1);
    let pid = cluster.exec("box", "pgrep -x sleep");
    cluster.hearth(&format!("ps box --kill {pid}"));
    until("none is left", sleepers, |count| *count == 0);
}

fn no_signal_or_removal_inside_makes_it_unusable() {
    let cluster = with_box(json!({}));
    for harm in [
        "for signal in $(seq 31) $(seq 35 64); do kill -$signal 1; done",
        "pkill -f hearth; kill -9 -1",
        "rm -f /dev/null /dev/ptmx /dev/urandom",
        "rm -rf /dev/* /dev/.hearth /tmp /run /root /home /etc/passwd",
    ] {
        let _ = cluster.try_exec("box", harm);
        assert_eq!(
            cluster.exec("box", "echo lost >/dev/null; cat /dev/null; echo alive"),
            "alive\n",
            "{harm}"
        );
        assert_eq!(cluster.hearth("exec box --tty -- echo alive").trim(), "alive", "{harm}");
    }
    assert_eq!(cluster.wait_for("box", "Running")["restarts"].as_u64().unwrap_or_default(), 0);
}

fn it_sees_its_own_size_and_a_kill_for_memory_says_so() {
    let cluster = with_box(json!({"resources": {"memory": "256Mi", "cpuLimit": "1"}}));
    let total: u64 = cluster.exec("box", "free -m | awk '/Mem/ { print $2 }'").trim().parse().unwrap();
    assert!((180..=256).contains(&total), "{total}");
    assert_eq!(cluster.exec("box", "nproc"), "1\n");
    let ending =
        |command: &str| cluster.json_lines(&format!("exec box -- {command}")).0.pop().unwrap()["data"].take();
    assert_eq!(ending("python3 -c [b'x'*9999999for(_)in(range(999))]")["out_of_memory"], true);
    assert_ne!(ending("python3 -c __import__('signal').raise_signal(9)")["out_of_memory"], true);
}

fn a_mistaken_request_gets_an_error_that_is_not_retried() {
    let cluster = with_box(json!({}));
    let start = |request| cluster.api().send("POST", &guest("exec/start"), request);
    let (status, refusal) = start(json!({"exec_id": "a", "command": ["true"], "timeout": 1}));
    assert!(status == 400 && refusal["detail"].as_str().unwrap().contains("`timeout`"), "{refusal}");
    let (status, refusal) = start(json!({"exec_id": "b", "command": ["no-such-program"]}));
    assert_eq!((status, &refusal["error"]), (400, &json!("spawn_failed")));

    cluster.create_machine("huge", json!({"sandbox": true, "resources": {"memory": "4Ti"}}));
    cluster.wait_for("huge", "Unplaceable");
    let (status, refusal) = cluster.api().send("POST", &format!("{}/huge/wake", crate::apps::MACHINES), "");
    assert_eq!((status, &refusal["error"]), (409, &json!("unplaceable")));
}
