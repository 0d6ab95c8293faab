//! Machines as Pods.

use std::fs::{self, File};
use std::process::Command;

use hearth_testbed::{Daemon, output, scratch};
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, until};

crate::on_both_stores!(and_as_microvms: kubectl_logs_execs_and_copies_in_a_machine);

/// Runs its arguments on a terminal of 33 by 111, and types at it.
const TERMINAL: &str = r#"
import os, pty, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    termios.tcsetwinsize(0, (33, 111))
    os.execvp(sys.argv[1], sys.argv[1:])
def expect(text):
    seen = b""
    while text not in seen:
        seen += os.read(terminal, 999)
expect(b"33 111")
termios.tcsetwinsize(terminal, (40, 120))
expect(b"40 120")
os.write(terminal, b"\3")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

fn kubectl_logs_execs_and_copies_in_a_machine(store: Store) {
    let cluster = Cluster::up(store);
    let watch = Daemon::spawn(&mut cluster.kubectl_command("get pods -w"));
    cluster.create_sandbox("box", json!({"command": ["sh", "-c", "seq 3; sleep 999"]}));
    until("the watch shows it", || watch.log(), |log| log.contains("1/1"));
    assert_eq!(
        cluster.kubectl("get pods --field-selector status.phase=Running,spec.nodeName=host-1 -o name"),
        "pod/box\n"
    );
    assert_eq!(cluster.kubectl("get pods --field-selector status.phase=Pending -o name"), "");
    assert_says(&cluster.kubectl("describe pod box"), &["Running", "host-1", "1Gi"]);
    until("it has printed", || cluster.kubectl("logs box"), |log| log == "1\n2\n3\n");
    assert_eq!(
        ["logs box --tail 1", "logs box -f --limit-bytes 3"].map(|command| cluster.kubectl(command)),
        ["3\n", "1\n2"]
    );

    let ran =
        cluster.kubectl_command("exec box -- sh -c").arg("echo out; echo err >&2; exit 7").output().unwrap();
    assert_eq!(
        (ran.status.code(), &ran.stdout[..], &ran.stderr[..4]),
        (Some(7), &b"out\n"[..], &b"err\n"[..])
    );
    assert_eq!(
        output(
            cluster.kubectl_command("exec -i box -- wc -c").stdin(File::open(cluster.file("12345")).unwrap())
        )
        .unwrap()
        .trim(),
        "5"
    );
    let script = "trap 'stty size' WINCH; trap 'exit 9' INT; stty size; while :; do sleep 0.05; done";
    let mut terminal = Command::new("timeout");
    terminal.env("KUBECONFIG", cluster.kubeconfig()).env("KUBECACHEDIR", scratch("cache"));
    assert_eq!(
        output(terminal.args([
            "60",
            "/usr/bin/python3",
            "-c",
            TERMINAL,
            "kubectl",
            "exec",
            "-it",
            "box",
            "--",
            "sh",
            "-c",
            script
        ])),
        Ok("9\n".into())
    );

    let folder = scratch("copy");
    let mut random = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter((0..3 << 20).map(|_| random.u8(..)));
    fs::create_dir(folder.join("sent")).unwrap();
    fs::write(folder.join("sent/data"), &bytes).unwrap();
    cluster.kubectl(&format!("cp {}/sent box:/tmp/there", folder.display()));
    cluster.kubectl(&format!("cp box:/tmp/there {}/back", folder.display()));
    assert!(fs::read(folder.join("back/data")).unwrap() == bytes);

    let mut cut_off = Daemon::spawn(
        cluster
            .kubectl_command("exec box -- sh -c")
            .arg("trap 'touch /tmp/stopped; exit' TERM; echo here; sleep 999 & wait"),
    );
    cut_off.wait_until("it runs", |run| run.log().contains("here").then_some(()).ok_or(()));
    drop(cut_off);
    hearth_testbed::eventually("it is stopped with its connection", || {
        cluster.try_exec("box", "test -e /tmp/stopped")
    });

    let refused = [
        ("exec box -- absent", "absent"),
        ("attach box", "kubectl logs -f"),
        ("label pod box a=b", "Machine"),
    ];
    for (command, words) in refused {
        assert_says(&cluster.try_kubectl(command).unwrap_err(), &[words]);
    }
    cluster.hearth("suspend box");
    assert_says(&cluster.try_kubectl("exec box -- true").unwrap_err(), &["suspended by its user"]);
    cluster.kubectl("delete pod box");
    assert_eq!(cluster.kubectl("get machines -o name"), "");
}
