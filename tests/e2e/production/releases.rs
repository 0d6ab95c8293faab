//! A new version replaces the old one only after its release step, and after its trial.

use hearth_testbed::{isolated, output};
use serde_json::{Value, json};

use super::load::Load;
use super::{URL, app, curl};
use crate::deploy::{assert_says, project};
use crate::harness::{Cluster, Store, until};

/// Its release step writes a line to a Volume, and fails if the version is `bad`.
fn with_release(word: &str) -> Value {
    let mut app = app("web", word, json!({}));
    let script = r#"echo $WORD >>/data/runs; echo "no column in $WORD"; test $WORD != bad"#;
    app["spec"]["release"] = json!({"command": ["sh", "-c", script]});
    app["spec"]["template"]["volumes"] = json!([{"name": "data", "path": "/data", "shared": true}]);
    app
}

#[test]
fn a_release_step_runs_once_before_any_replica_rolls_and_a_failed_one_leaves_the_old_version() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create("Volume", "data", json!({"size": "16Mi"}));
        let mut unshared = with_release("one");
        unshared["spec"]["template"]["volumes"][0]["shared"] = false.into();
        assert_says(&cluster.try_apply(unshared).unwrap_err(), &["release.command", "has one writer"]);
        cluster.apply(with_release("one"));
        cluster.hearth("rollout status web");
        until("it serves", || curl(URL), |page| page.starts_with("one"));

        let load = Load::start(1, URL);
        cluster.apply(with_release("bad"));
        let refusal = cluster.try_hearth("rollout status web").unwrap_err();
        assert_says(&refusal, &["release step of revision 2 has failed", "no column in bad"]);
        cluster.kill();
        cluster.start();
        cluster.wait_until("apps", "web", "ReleaseFailed");
        assert_eq!(cluster.hearth("run --app web -- printenv WORD"), "bad\n");
        assert_eq!(Vec::from_iter(load.stop().into_keys()), ["one"]);
        // An old Machine that is lost comes back in the old version.
        cluster.kubectl("delete machines -l hearth.dev/app=web");
        until("it serves again", || curl(URL), |page| page.starts_with("one"));

        let mut mended = with_release("two");
        mended["metadata"]["annotations"] =
            json!({"hearth.dev/commit": "0123456789abcdef", "kubernetes.io/change-cause": "Mend it"});
        cluster.apply(mended);
        cluster.hearth("rollout status web");
        cluster.hearth("rollout undo web");
        assert_eq!(cluster.hearth("exec web -- cat /data/runs"), "one\nbad\ntwo\n");
        let history = cluster.hearth("rollout history web");
        assert_says(&history, &["changed env", "0123456789ab ", "Mend it", "back to revision 1"]);
    });
}

#[test]
fn a_deploy_shows_the_log_of_its_release_step() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let start = "start: exec python3 -m http.server $PORT\n";
        let folder = project(&[("hearth.build", start), ("migrate", "echo no such column; exit 3")]);
        let deploy =
            |line: &str| output(cluster.hearth_command("deploy --release").arg(line).current_dir(&folder));
        assert_says(&deploy("sh migrate").unwrap_err(), &["release step", "exited with 3", "no such column"]);
        assert_eq!(cluster.kubectl("get machines -l hearth.dev/app=web -o name"), "");
        assert_says(&deploy("test $(cat migrate | wc -c) -gt 0").unwrap(), &[URL]);
    });
}

#[test]
fn a_canary_gets_its_share_and_is_given_up_if_it_fails_more_often() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let version = |word: &str, status: &str, duration: &str| {
            let mut app = app("web", word, json!({}));
            app["spec"]["replicas"] = 2.into();
            app["spec"]["rollout"]["canary"] = json!({"percent": 10, "duration": duration});
            app["spec"]["template"]["env"]
                .as_array_mut()
                .unwrap()
                .push(json!({"name": "STATUS", "value": status}));
            cluster.apply(app);
            cluster.try_hearth("rollout status web")
        };
        version("one", "200", "1h").unwrap();
        until("it serves", || curl(URL), |page| page.starts_with("one"));
        let many = format!("-w \\n {URL}/[1-20]");

        let load = Load::start(1, &many);
        assert_says(
            &version("bad", "500", "1h").unwrap_err(),
            &["revision 2 was given up", "requests failed"],
        );
        let machines = || cluster.kubectl("get machines -o name").lines().count();
        until("its Machine has gone", machines, |count| *count == 2);
        let counts = load.stop();
        assert_eq!(Vec::from_iter(counts.keys()), ["bad", "one"]);
        assert!(counts["bad"] * 4 < counts["one"], "{counts:?}");

        let load = Load::start(1, &many);
        version("two", "200", "3s").unwrap();
        assert_eq!(Vec::from_iter(load.stop().into_keys()), ["one", "two"]);
        let status = cluster.wait_until("apps", "web", "Running");
        assert_eq!(status["history"][2]["canary"]["verdict"], "Passed");
    });
}
