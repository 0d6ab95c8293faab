//! `hearth run`, and the CLI as a program drives it.

use hearth_testbed::{Daemon, isolated, output};
use serde_json::json;

use super::with_box;
use crate::apps::MACHINES;
use crate::harness::{Cluster, Store, until};

#[test]
fn run_passes_the_exit_code_on_and_leaves_nothing_even_when_it_is_stopped() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let ran = cluster.hearth_command("run -- sh -c").arg("echo out; exit 3").output().unwrap();
        assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(3), &b"out\n"[..]));
        assert!(String::from_utf8(ran.stderr).unwrap().contains("is a container"));
        let (lines, code) = cluster.json_lines("run --image 127.0.0.1:1/x --isolation microvm -- true");
        assert_eq!((code, &lines[0]["error"]["code"]), (125, &json!("unplaceable")));

        let start = || {
            let mut run = Daemon::spawn(
                cluster.hearth_command("run --name job -- sh -c").arg("echo started; sleep 1000"),
            );
            run.wait_until("it runs", |run| run.log().contains("started").then_some(()).ok_or(()));
            run
        };
        assert_eq!(start().interrupt().code(), Some(130));
        assert_eq!(cluster.api().items(MACHINES).len(), 0);

        // Killed, it cannot clear up. Its lifetime does, and is only shortened here.
        drop(start());
        assert_eq!(
            cluster.api().items(MACHINES)[0]["spec"]["lifetime"],
            json!({"suspendAfterIdle": "300s", "maxSuspended": "300s", "max": "24h"})
        );
        cluster.api().write(
            "PATCH",
            &format!("{MACHINES}/job"),
            json!({"spec": {"lifetime": {"suspendAfterIdle": 1, "maxSuspended": 1}}}),
        );
        until("it has gone", || cluster.api().items(MACHINES), Vec::is_empty);

        assert_eq!(cluster.hearth("run --keep --name kept"), "kept\n");
        assert_eq!(cluster.exec("kept", "echo here"), "here\n");
    });
}

#[test]
fn with_json_every_command_ends_in_exactly_one_envelope() {
    isolated(|| {
        let mut cluster = with_box(json!({"command": ["echo", "logged"], "expose": {"ports": [80]}}));
        let cases = [
            ("apply -f manifests/hello.yaml", ""),
            ("diff -f manifests/hello.yaml", ""),
            ("kubeconfig alice", ""),
            ("token create", ""),
            ("top", ""),
            ("revoke --user alice", ""),
            ("volume restore absent", "not_found"),
            ("drain absent", "not_found"),
            ("backup /absent/file", "local_io"),
            ("restore README.md", "failed"),
            ("node", "failed"),
            ("gateway", "failed"),
            ("get machines", ""),
            ("describe machine box", ""),
            ("rollout status hello", ""),
            ("scale hello --replicas 1", ""),
            ("compose config", "invalid"),
            ("delete app hello", ""),
            ("cost", ""),
            ("task run absent", "not_found"),
            ("sync absent", "not_found"),
            ("dashboard --listen 127.0.0.1:7443", "failed"),
            ("init /absent", "local_io"),
            ("deploy manifests --dry-run -- true", ""),
            ("image import README.md --name x", "failed"),
            ("logs box", ""),
            ("run -- echo hi", ""),
            ("exec box --id a -- head -c 9 /dev/urandom", ""),
            ("attach box a", ""),
            ("cp README.md box:/", ""),
            ("url box", ""),
            ("health box", ""),
            ("snapshot box", ""),
            ("fork box", ""),
            ("suspend box", ""),
            ("exec box -- true", "suspended"),
            ("port-forward box 80", "suspended"),
            ("resume box", ""),
            ("ps box", ""),
            ("ports box", ""),
            ("stop box", ""),
            ("resize box --memory 512Mi", ""),
            ("start box", ""),
            ("e2b env", ""),
            ("mcp", "usage"),
            ("doctor", ""),
            ("manifest", ""),
            ("limits", ""),
            ("completions bash", ""),
            ("exec absent -- true", "not_found"),
            ("exec box --id absent --poll", "unknown_exec"),
            ("exec box", "usage"),
            ("get --no-such-flag", "usage"),
            ("up --detach", "failed"),
            ("restart", "failed"),
            ("server", "failed"),
            ("down", ""),
            ("get machines", "unreachable"),
        ];
        for (arguments, code) in cases {
            let (mut lines, exit_code) = cluster.json_lines(arguments);
            let envelope = lines.pop().unwrap();
            assert!(
                lines.iter().all(|line| line["event"].is_string() && line.get("ok").is_none()),
                "{arguments}"
            );
            assert_eq!(
                envelope["error"]["code"].as_str().unwrap_or_default(),
                code,
                "{arguments}: {envelope}"
            );
            assert_eq!(
                json!([envelope["ok"], envelope["command"], envelope["exit_code"]]),
                json!([code.is_empty(), arguments.split(' ').next(), exit_code])
            );
        }
        cluster.process = None;

        let manifest = cluster.json_lines("manifest").0.remove(0)["data"].take();
        for command in manifest["commands"].as_array().unwrap() {
            assert!(
                cases.iter().any(|(arguments, _)| command["name"] == arguments.split(' ').next().unwrap()),
                "{}",
                command["name"]
            );
        }
        assert_eq!(cluster.json_lines("limits").0[0]["data"]["default_replay_bytes"], 64 << 20);
        output(
            std::process::Command::new("bash")
                .arg("-n")
                .arg(cluster.file(cluster.hearth("completions bash"))),
        )
        .unwrap();
    });
}
