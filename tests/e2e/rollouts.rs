//! From one template to the next, under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hearth_testbed::{eventually, isolated};
use serde_json::{Value, json};

use crate::gateway::{URL, ask, deploy, try_ask, web};
use crate::harness::{Cluster, Store, until};

crate::in_both_isolations!(core: [], slow: [ten_rollouts_lose_no_request_and_a_broken_version_takes_none]);

impl Cluster {
    /// For a test of something else that rolls an App: its new versions need not prove themselves.
    pub fn trust_new_versions(&self, app: &str) {
        self.kubectl(&format!(
            r#"patch app {app} --type=merge -p {{"spec":{{"rollout":{{"minReady":"0s"}}}}}}"#
        ));
    }
}

/// Runs `work` while quick and slow requests, none of which may be repeated, are sent. Gives every result.
fn under_load(work: impl FnOnce()) -> Vec<Result<Value, String>> {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let client = |seconds: f32| {
            let url = format!("{URL}/?sleep={seconds}");
            let is_over = &is_over;
            let send = move || (!is_over.load(Relaxed)).then(|| try_ask(&["--data", "order", &url]));
            scope.spawn(move || std::iter::from_fn(send).collect::<Vec<_>>())
        };
        let clients = [0.0, 0.01, 0.3, 1.0, 1.5].map(client);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|failure| std::panic::resume_unwind(failure));
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

fn ten_rollouts_lose_no_request_and_a_broken_version_takes_none() {
    let cluster = Cluster::up(Store::Embedded);
    deploy(&cluster, &web(&cluster, 2, "0"));
    eventually("it serves", || try_ask(&[URL]));
    let results = under_load(|| {
        for version in 1..=10 {
            deploy(&cluster, &web(&cluster, 2, &version.to_string()));
            if version == 1 {
                cluster.trust_new_versions("web");
            }
        }
        let mut broken = web(&cluster, 2, "broken");
        broken["spec"]["template"]["readiness"] = json!({"exec": {"command": ["false"]}});
        broken["spec"]["rollout"] = json!({"deadline": "3s"});
        cluster.apply(broken);
        let said = cluster.try_hearth("rollout status web").unwrap_err();
        assert!(
            said.contains("has not finished in 3s") && said.contains("the old version keeps serving"),
            "{said}"
        );
        until(
            "only the last good version and one new Machine are left",
            || cluster.disks().len(),
            |count| *count == 3,
        );
    });
    let failures: Vec<&String> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(failures.is_empty() && results.len() > 100, "{failures:?} of {}", results.len());
    assert!(results.iter().flatten().all(|answer| answer["version"] != "broken" && answer["bytes"] == 5));
    assert_eq!(ask(&[URL])["version"], "10");
}

#[test]
fn a_request_that_outlasts_the_grace_period_does_not_hold_up_a_deletion() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut app = web(&cluster, 1, "1");
        app["spec"]["template"]["gracePeriod"] = json!("1s");
        deploy(&cluster, &app);
        eventually("it serves", || try_ask(&[URL]));
        let mut reader = hearth_testbed::Daemon::spawn(
            std::process::Command::new("curl").args(["-sN", &format!("{URL}/stream")]),
        );
        reader.wait_until("it streams", |reader| reader.log().contains("first").then_some(()).ok_or(()));
        cluster.kubectl("delete app web --cascade=foreground --timeout=50s");
        assert!(!reader.wait().success());
    });
}

#[test]
fn history_undo_and_restart_go_between_templates() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let serves = |version: &str| {
            until(version, || try_ask(&[URL]).unwrap_or_default(), |answer| answer["version"] == version)["name"].clone()
        };
        deploy(&cluster, &web(&cluster, 1, "1"));
        cluster.trust_new_versions("web");
        assert!(cluster.try_hearth("rollout undo web").unwrap_err().contains("no earlier revision"));
        deploy(&cluster, &web(&cluster, 1, "2"));
        for typo in ["pyhton3", "pythno3"] {
            let mut broken = web(&cluster, 1, "3");
            broken["spec"]["template"]["command"] = json!([typo]);
            cluster.apply(broken);
            assert!(cluster.try_hearth("rollout status app/web").unwrap_err().contains(typo));
        }
        let before = serves("2");
        assert_eq!(cluster.hearth("rollout undo web"), "web is rolled out at revision 5\n");
        assert_eq!(serves("2"), before, "the Machine that served all along stays");
        let rows = cluster.hearth("rollout history web");
        let rows: Vec<String> =
            rows.lines().skip(1).map(|row| row.split_whitespace().step_by(2).take(2).collect()).collect();
        assert_eq!(rows, ["1yes", "3no", "4no", "5yes"]);

        cluster.hearth("rollout restart web");
        until("another Machine serves", || serves("2"), |name| *name != before);
        cluster.hearth("rollout undo web --to-revision 1");
        serves("1");

        let mut app = web(&cluster, 1, "1");
        app["spec"]["suspendAfterIdle"] = json!("1h");
        deploy(&cluster, &app);
        cluster.hearth("rollout undo web");
        assert_eq!(cluster.kubectl("get app web -o jsonpath={.spec.suspendAfterIdle}"), "");
        app["spec"]["rollout"] = json!({"maxSurge": "0%", "maxUnavailable": "half"});
        assert!(cluster.try_apply(app).unwrap_err().contains("a percentage such as 25%"));
    });
}
