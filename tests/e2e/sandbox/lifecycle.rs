//! Suspension, idleness, expiry and deletion.

use std::fs;

use hearth_testbed::{output, run};
use serde_json::json;

use super::{guest, with_box};
use crate::apps::MACHINES;
use crate::harness::{Cluster, Store, in_microvm, until};

crate::in_both_isolations!(
    core: [
        a_suspended_machine_stands_still_also_over_a_restart_and_goes_on_where_it_was,
    ],
    slow: [
        a_finished_machine_says_why_it_will_not_run_and_delete_wins_from_every_state,
        a_foreground_exec_keeps_it_awake_and_a_long_sleep_ends_it,
        teardown_goes_on_past_a_failed_step_and_says_what_is_left,
    ],
);

fn a_suspended_machine_stands_still_also_over_a_restart_and_goes_on_where_it_was() {
    let mut cluster = with_box(json!({}));
    output(
        cluster
            .hearth_command("exec box -d -- sh -c")
            .arg("i=0; while :; do echo $((i += 1)) >> /count; sleep 0.01; done"),
    )
    .unwrap();
    let count = |cluster: &Cluster| cluster.try_exec("box", "cat /count").unwrap_or_default();
    let before = until("it counts", || count(&cluster), |count| !count.is_empty());

    let memory = if in_microvm() { "its memory is saved on disk" } else { "its memory stays resident" };
    assert!(cluster.hearth("suspend box").contains(memory));
    let file = if in_microvm() {
        cluster.disks()[0].join("disk/data")
    } else {
        format!("/proc/{}/root/count", run(&["pgrep", "-x", "guest"]).trim()).into()
    };
    let written = || fs::metadata(&file).map(|file| (file.len(), file.modified().unwrap())).unwrap();
    let frozen = written();
    let status = cluster.wait_for("box", "Suspended");
    assert_eq!(
        json!([status["phase"], status["suspendedBy"], status["memoryResident"]]),
        json!(["Suspended", "User", !in_microvm()])
    );
    cluster.kill();
    cluster.start();
    cluster.shell("clock", "sleep 0.3");
    for (method, path) in [("GET", guest("health")), ("POST", format!("{MACHINES}/box/wake"))] {
        let (code, refusal) = cluster.api().send(method, &path, "");
        assert_eq!((code, &refusal["error"]), (409, &json!("suspended")));
    }
    assert_eq!((written(), cluster.wait_for("box", "Suspended")), (frozen, status));

    cluster.hearth("resume box");
    let resumed = count(&cluster);
    let after = until("it counts on", || count(&cluster), |count| count.len() > resumed.len());
    assert!(after.starts_with(&before));
    assert!(after.lines().zip(1..).all(|(line, number)| line == number.to_string()));
}

fn a_foreground_exec_keeps_it_awake_and_a_long_sleep_ends_it() {
    let cluster = with_box(json!({}));
    cluster.hearth("exec box -d --id work -- sleep 1000");
    cluster.patch_machine("box", json!({"lifetime": {"suspendAfterIdle": "1s"}}));
    cluster.create_machine("clock", json!({"sandbox": true, "lifetime": {"suspendAfterIdle": "2s"}}));
    cluster.wait_for("clock", "Suspended");
    assert_eq!(cluster.kubectl("get machine box -o jsonpath={.status.phase}"), "Running");

    cluster.hearth("exec box --id work --kill");
    cluster.wait_for("box", "Suspended");
    assert_eq!(cluster.exec("box", "echo awake"), "awake\n");
    // It may be gone before its status shows the change.
    let change = json!({"spec": {"lifetime": {"maxSuspended": "1s"}}});
    cluster.api().write("PATCH", &format!("{MACHINES}/box"), change);
    cluster.create_machine("aged", json!({"command": ["sleep", "1000"], "lifetime": {"max": "1s"}}));
    cluster.create_machine(
        "dated",
        json!({"command": ["sleep", "1000"], "lifetime": {"expiresAt": "2020-01-01T00:00:00Z"}}),
    );
    until(
        "only the clock is left",
        || cluster.kubectl("get machines -o jsonpath={..metadata.name}"),
        |names| names == "clock",
    );
}

fn a_finished_machine_says_why_it_will_not_run_and_delete_wins_from_every_state() {
    let cluster = Cluster::up(Store::Embedded);
    let empty = hearth_testbed::HostState::read();
    cluster.shell("done", "true");
    for asked in ["exec done -- true", "suspend done", "resume done"] {
        let said = cluster.try_hearth(asked).unwrap_err();
        assert!(said.contains("has finished, and never runs again: its command exited with 0"), "{said}");
    }
    cluster.create_sandbox("frozen", json!({}));
    cluster.hearth("exec frozen -d -t -- bash");
    cluster.hearth("suspend frozen");
    cluster.create_machine("unborn", json!({"command": ["true"], "state": "Suspended"}));
    assert_eq!(cluster.wait_for("unborn", "Suspended")["memoryResident"], false);
    cluster.create_machine("stuck", json!({"command": ["true"], "imagePullSecret": "absent"}));
    cluster.wait_for("stuck", "SecretNotFound");
    assert!(
        cluster.try_hearth("exec stuck -- true").unwrap_err().contains("the Secret absent does not exist")
    );

    cluster.hearth("delete machines --all");
    empty.assert_restored();
}

fn teardown_goes_on_past_a_failed_step_and_says_what_is_left() {
    let cluster = with_box(json!({}));
    let file = cluster.disks()[0]
        .join(if crate::harness::in_microvm() { "disk/stuck" } else { "disk.ext4" })
        .display()
        .to_string();
    run(&["touch", &file]);
    run(&["chattr", "+i", &file]);
    let said = cluster.try_hearth("delete machine box");
    let links = run(&["ip", "link"]);
    let refused = cluster.try_hearth("suspend box");
    run(&["chattr", "-i", &file]);
    assert!(said.as_ref().is_err_and(|said| said.contains("its disk (") && said.contains(&file)), "{said:?}");
    assert!(!links.contains("hth") && refused.unwrap_err().contains("being deleted"));
    cluster.kubectl("wait --for=delete machine/box --timeout=90s");
}
