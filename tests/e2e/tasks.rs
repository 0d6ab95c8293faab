//! Tasks, once and on a schedule.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, object, until};

fn shell(script: &str) -> Value {
    json!({"image": "host", "command": ["sh", "-c", script], "volumes": [{"name": "notes", "path": "/notes"}], "gracePeriod": "1s"})
}

fn with_notes(store: Store) -> Cluster {
    let cluster = Cluster::up(store);
    cluster.create("Volume", "notes", json!({"size": "16Mi"}));
    cluster
}

#[test]
fn a_task_runs_once_for_each_template_is_tried_again_and_runs_on_request() {
    isolated(|| {
        let cluster = with_notes(Store::Etcd);
        let flaky = json!({"template": shell("echo x >>/notes/tries; n=$(wc -l </notes/tries); echo try $n; test $n -gt 1"), "keepFor": "0s"});
        cluster.create("Task", "job", flaky.clone());
        let status = cluster.wait_until("tasks", "job", "Succeeded");
        assert_eq!((&status["phase"], &status["exitCode"]), (&json!("Succeeded"), &json!(0)));
        until("its Machines have gone", || cluster.api().items(MACHINES), Vec::is_empty);
        assert_eq!(cluster.hearth("logs job"), "try 1\ntry 2\n");

        cluster.create("Task", "job", flaky);
        cluster.kubectl("patch task job --type merge -p {\"spec\":{\"retries\":0}}");
        let (lines, code) = cluster.json_lines("task run job");
        assert_eq!((code, &lines[0]["text"], &lines[1]["data"]["number"]), (0, &json!("try 3\n"), &json!(2)));

        cluster.create("Task", "job", json!({"template": shell("echo no table; exit 3"), "retries": 0}));
        assert_eq!(cluster.wait_until("tasks", "job", "Failed")["exitCode"], 3);
        assert_eq!(cluster.hearth("logs task/job --previous"), "try 3\n");
        assert_says(
            &cluster.try_hearth("task run job").unwrap_err(),
            &["no table\n", "run 4 of job has failed: its command exited with 3"],
        );
        cluster.create("Task", "job", json!({"template": shell("sleep 999"), "deadline": "1s"}));
        cluster.wait_until("tasks", "job", "DeadlineExceeded");
        cluster.create("Task", "job", json!({"template": {"image": "host", "command": ["true"], "envFrom": [{"secretRef": {"name": "typo"}}]}}));
        assert_says(&cluster.try_hearth("task run job").unwrap_err(), &["the Secret typo does not exist"]);
        cluster.create("Task", "job", json!({"template": shell("true")}));
        cluster.wait_until("tasks", "job", "Succeeded");

        for (spec, cause) in [
            (
                json!({"schedule": "every day"}),
                "spec.schedule: Invalid value: \"every day\": must be five cron fields",
            ),
            (json!({"schedule": "@daily", "timeZone": "Berlin"}), "such as Europe/Berlin"),
            (json!({"concurrency": "Allow"}), "a Volume has one writer"),
        ] {
            let mut task = object("Task", "bad", spec);
            task["spec"]["template"] = shell("true");
            assert_says(&cluster.try_apply(task).unwrap_err(), &[cause]);
        }
    });
}

#[test]
fn a_schedule_fires_once_for_each_tick_across_restarts_and_once_for_those_that_it_missed() {
    isolated(|| {
        let mut cluster = with_notes(Store::Embedded);
        cluster.create("Task", "tick", json!({"schedule": "*/3 * * * * *", "timeZone": "Asia/Kathmandu", "template": shell("hostname >>/notes/ran")}));
        let runs = |cluster: &Cluster| {
            cluster.api().get(&MACHINES.replace("machines", "tasks/tick"))["status"]["runs"]
                .as_array()
                .cloned()
                .unwrap_or_default()
        };
        for count in 1..=2 {
            // It is killed as soon as a run is on record, whether or not its Machine exists yet.
            until("a tick has come", || runs(&cluster).len(), |seen| *seen >= count);
            cluster.kill();
            cluster.start();
        }
        cluster.kill();
        // Three ticks, or more.
        std::thread::sleep(std::time::Duration::from_secs(10));
        cluster.start();
        let after = runs(&cluster).len();
        until("it has gone on", || runs(&cluster).len(), |seen| *seen >= after + 2);
        cluster.kubectl("patch task tick --type merge -p {\"spec\":{\"suspend\":true}}");
        cluster.wait_until("tasks", "tick", "Suspended");

        let second = |time: &Value| {
            time.as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second()
        };
        let runs = runs(&cluster);
        for pair in runs.windows(2) {
            // Each is for the first tick after the last one began: none twice, none skipped, and no pile after the pause.
            assert_eq!(
                second(&pair[1]["scheduledFor"]),
                second(&pair[0]["startedAt"]) / 3 * 3 + 3,
                "{runs:#?}"
            );
        }
        assert!(runs.iter().any(|run| second(&run["startedAt"]) - second(&run["scheduledFor"]) > 6));
        let expected: String =
            runs.iter().map(|run| format!("{}\n", run["machines"][0].as_str().unwrap())).collect();
        assert_eq!(cluster.run("reader", shell("cat /notes/ran")), expected);
    });
}
