//! Which lines `hearth logs` gives, and what is left of them once a Machine or its host has gone.

use hearth_testbed::{Daemon, isolated};
use serde_json::json;

use crate::apps::worker;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

crate::in_both_isolations!(core: [], slow: [since_and_previous_select_lines_also_after_the_machine_has_gone]);

fn since_and_previous_select_lines_also_after_the_machine_has_gone() {
    let cluster = Cluster::up(Store::Embedded);
    let thrice =
        "echo x >>/runs; n=$(wc -l </runs); echo begin $n; echo end $n; test $n = 3 && exec sleep 999";
    cluster.create_machine("job", json!({"command": ["sh", "-c", thrice], "restart": "Always"}));
    until(
        "it has run three times",
        || cluster.try_hearth("logs job").unwrap_or_default(),
        |log| log.ends_with("end 3\n"),
    );
    assert_eq!(cluster.hearth("logs job --previous"), "begin 2\nend 2\n");
    until("those lines are old", || cluster.hearth("logs job --since 1s"), String::is_empty);
    assert_eq!(cluster.hearth("logs job --since 1h --tail 3"), "end 2\nbegin 3\nend 3\n");

    let whole = cluster.hearth("logs job --timestamps");
    cluster.hearth("delete machine job");
    assert_eq!(cluster.hearth("logs job --timestamps"), whole);
    assert_eq!(cluster.hearth("logs job -f --tail 1") + &cluster.hearth("logs job --since 1s"), "end 3\n");
    assert_eq!(cluster.shell("job", "echo again"), "again\n");
    assert_eq!(cluster.hearth("logs job --previous --timestamps"), whole);
    assert_says(&cluster.try_hearth("logs never").unwrap_err(), &["there is no Machine or App never"]);
    cluster.shell("once", "echo a");
    assert_says(&cluster.try_hearth("logs once --previous").unwrap_err(), &["has not restarted"]);
}

#[test]
fn an_apps_logs_are_merged_in_order_and_followed_through_a_rollout_and_a_restart() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let version = |name: &str| {
            let script = format!("for n in 1 2 3; do echo {name} $n; sleep 0.2; done; exec sleep 999");
            worker("chat", 2, json!({"image": "host", "command": ["sh", "-c", script]}))
        };
        cluster.apply(version("old"));
        let mut follower = Daemon::spawn(&mut cluster.hearth_command("logs -f chat"));
        let mut hears = |count| {
            follower.wait_until("it has all", |follower| {
                (follower.printed().lines().count() == count).then_some(()).ok_or(follower.printed())
            })
        };
        hears(6);
        let merged = cluster.hearth("logs chat --timestamps");
        assert!(
            merged.lines().all(|line| line.starts_with("[chat-"))
                && merged.lines().map(|line| line.split(' ').nth(1)).is_sorted(),
            "{merged}"
        );
        cluster.kill();
        cluster.start();
        cluster.trust_new_versions("chat");
        cluster.apply(version("new"));
        hears(12);
        until(
            "the old Machines have gone",
            || cluster.api().items(crate::apps::MACHINES),
            |machines| machines.len() == 2,
        );
        let count = |flags: &str| {
            ["old", "new"].map(|word| cluster.hearth(&format!("logs app/chat {flags}")).matches(word).count())
        };
        assert_eq!([count(""), count("--previous"), count("--since 1h")], [[0, 6], [6, 0], [6, 6]]);

        // The old Machines' names come back.
        cluster.hearth("rollout undo chat");
        hears(18);
        until(
            "the new Machines have gone",
            || cluster.api().items(crate::apps::MACHINES),
            |machines| machines.len() == 2,
        );
        assert_eq!(count("--since 1h"), [12, 6]);

        let mut tail = Daemon::spawn(&mut cluster.hearth_command("logs -f --tail 1 chat"));
        tail.wait_until("it follows both", |tail| {
            (tail.log().matches("old 3").count() >= 2).then_some(()).ok_or(())
        });
        cluster.hearth("delete app chat");
        assert!(follower.wait().success() && tail.wait().success());
        assert_eq!(
            (follower.printed().lines().count(), tail.log().matches("old").count(), count("")[1]),
            (18, 2, 0)
        );
    });
}

#[test]
fn a_log_outlasts_its_host_for_the_stated_time() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create_machine("talker", json!({"command": ["sh", "-c", "seq 100000; exec sleep 999"]}));
        let whole = until(
            "it has printed",
            || cluster.try_hearth("logs talker").unwrap_or_default(),
            |log| log.ends_with("\n100000\n"),
        );
        let shipped = || {
            hearth_testbed::output(
                std::process::Command::new("grep").args(["-rqx", "100000"]).arg(cluster.data.join("blobs")),
            )
        };
        hearth_testbed::eventually("its end is shipped", shipped);
        cluster.down();
        std::fs::remove_dir_all(cluster.data.join("node")).unwrap();
        cluster.arguments = vec!["server".into()];
        cluster.start();
        assert!(cluster.hearth("logs talker") == whole);

        cluster.kill();
        cluster.arguments.extend(["--keep-logs", "1s"].map(String::from));
        cluster.start();
        until("it has expired", || cluster.try_hearth("logs talker").ok(), Option::is_none);
    });
}
