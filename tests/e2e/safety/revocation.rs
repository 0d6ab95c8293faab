//! Credentials can be taken back, and what was opened with them ends.

use std::path::Path;
use std::process::Command;

use hearth_testbed::{Daemon, free_port, isolated, output, scratch};
use serde_json::json;

use super::{hearth_as, kubectl_as};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, binary, http_get, until};

/// Starts it, and waits until it has printed `sign`.
fn open(mut command: Command, sign: &str) -> Daemon {
    let mut stream = Daemon::spawn(&mut command);
    stream.wait_until("it is open", |stream| stream.log().contains(sign).then_some(()).ok_or(stream.log()));
    stream
}

fn kubectl(cluster: &Cluster, kubeconfig: &Path, arguments: &str) -> Command {
    let mut command = cluster.kubectl_command(arguments);
    command.env("KUBECONFIG", kubeconfig);
    command
}

#[test]
fn a_revoked_user_is_refused_by_every_server_and_their_watches_and_execs_end() {
    isolated(|| {
        let cluster = Cluster::up(Store::Etcd);
        let second = cluster.second_server();
        let ada = cluster.create_tenant("ada");
        let laptop = cluster.kubeconfig_of("ada -n ada");
        let bob = cluster.create_tenant("bob");
        cluster.create_sandbox("ada/box", json!({"command": ["sh", "-c", "echo logged; sleep 1000"]}));
        let at_second = format!("--server https://127.0.0.1:{}", second.port);
        let works = |user: &Path| {
            ["", &at_second].map(|at| kubectl_as(&cluster, user, &format!("get machines {at}")).is_ok())
        };

        let mut watch = open(kubectl(&cluster, &laptop, "get machines --watch"), "box");
        cluster.hearth(&format!("revoke --certificate {}", laptop.display()));
        watch.wait();
        until(
            "only that one is refused",
            || [works(&laptop), works(&ada)],
            |now| *now == [[false; 2], [true; 2]],
        );

        let forever = "exec box -- tail -f /etc/hostname";
        let streams = [
            open(kubectl(&cluster, &ada, &format!("get machines --watch {at_second}")), "box"),
            open(kubectl(&cluster, &ada, forever), "box"),
            open(hearth_as(&ada, forever), "box"),
            open(hearth_as(&ada, "logs --follow box"), "logged"),
        ];
        let mut of_bob = open(kubectl(&cluster, &bob, "get rolebindings --watch"), "owner");
        second.hearth("revoke --user ada");
        for mut stream in streams {
            stream.wait();
        }
        assert_says(&output(&mut hearth_as(&ada, "get machines")).unwrap_err(), &["has been revoked"]);
        assert_eq!(
            [works(&ada), works(&bob), works(&cluster.kubeconfig_of("ada -n ada"))],
            [[false; 2], [true; 2], [true; 2]]
        );

        assert!(!of_bob.has_ended());
        cluster.kubectl("delete rolebinding owner -n bob");
        of_bob.wait();
    });
}

#[test]
fn a_revoked_join_token_lets_nobody_join_and_a_revoked_host_is_put_out() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let line = || cluster.hearth("token create").replacen("hearth ", "", 1);
        let node = |line: &str, name: &str| {
            let mut command = binary();
            command.args(line.split_whitespace()).args(["--vmm", "none", "--name", name]);
            command.args([
                "--agent-port",
                &free_port().to_string(),
                "--status",
                &format!("127.0.0.1:{}", free_port()),
            ]);
            command.env("HEARTH_DATA_DIR", scratch("node"));
            command
        };
        let [first, second] = [line(), line()];
        let token = first.split_whitespace().last().unwrap();
        assert_says(
            &cluster.try_hearth(&format!("revoke --join-token {}", &token[..70])).unwrap_err(),
            &["not a whole"],
        );
        cluster.hearth(&format!("revoke --join-token {token}"));
        assert_says(&output(&mut node(&first, "a")).unwrap_err(), &["has been revoked"]);

        let command = node(&second, "a");
        let data =
            command.get_envs().find(|(name, _)| *name == "HEARTH_DATA_DIR").unwrap().1.unwrap().to_owned();
        let mut joined = open(command, "has joined");
        cluster.hearth("revoke --all-join-tokens");
        assert_says(&output(&mut node(&second, "b")).unwrap_err(), &["has been revoked"]);
        cluster.create_sandbox("box", json!({}));
        let mut exec = open(cluster.kubectl_command("exec box -- tail -f /etc/hostname"), "box");
        cluster.hearth("revoke --host a");
        exec.wait();
        assert_eq!(joined.wait().code(), Some(3));
        output(binary().arg("down").env("HEARTH_DATA_DIR", data)).unwrap();
    });
}

#[test]
fn a_preview_token_can_expire_and_be_rotated() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let serve = json!(["busybox", "httpd", "-f", "-p", "3000", "-h", "/etc"]);
        cluster.create_sandbox("box", json!({"command": serve, "expose": {"ports": [3000]}}));
        let mut app = crate::apps::app("web", 1, json!({"image": "host", "command": serve, "port": 3000}));
        app["spec"]["expose"] = json!({"auth": "Token"});
        cluster.apply(app);
        for name in ["machine/box", "app/web"] {
            let link = |flags: &str| {
                cluster.hearth(&format!("url {name} {flags}")).trim().replace("/?", "/hostname?")
            };
            let opens = |link: &String| http_get(link).is_ok();
            let [lasting, long, brief] = ["", "--for 1h", "--for 1s"].map(link);
            until(
                "only the brief one ends",
                || [&lasting, &long, &brief].map(opens),
                |now| *now == [true, true, false],
            );
            let next = link("--rotate");
            until(
                "only the new one opens",
                || [&lasting, &long, &next].map(opens),
                |now| *now == [false, false, true],
            );
            assert_eq!(link(""), next);
        }
    });
}
