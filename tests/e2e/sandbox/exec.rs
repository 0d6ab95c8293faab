//! Output that is never lost unnoticed.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::TryStreamExt;
use hearth_client::guest::{Event, Start};
use hearth_testbed::{isolated, output, run};
use serde_json::{Value, json};

use super::{guest, with_box};
use crate::harness::{Cluster, until};

crate::in_both_isolations!(
    core: [
        output_waits_for_a_reader_that_comes_back_and_an_id_starts_one_command,
    ],
    slow: [
        a_terminal_takes_keys_sizes_and_signals,
        timeouts_kills_and_background_children_end_as_the_protocol_says,
        two_hundred_megabytes_arrive_whole_through_cuts_restarts_and_suspensions,
        with_little_replay_the_gaps_are_exactly_the_bytes_that_are_missing,
        a_slow_reader_slows_the_command_and_gets_every_byte,
        a_command_that_prints_and_exits_is_heard_a_thousand_times,
        input_arrives_once_over_a_flaky_link,
        each_refusal_has_its_own_word_and_leaves_the_machine_usable,
    ],
);

/// `hearth ARGUMENTS` through a link that breaks each connection after a random number of bytes.
fn over_flaky_link(cluster: &Cluster, arguments: &str, most_bytes: u64) -> (Command, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cuts = Arc::new(AtomicUsize::new(0));
    let kubeconfig = fs::read_to_string(cluster.kubeconfig())
        .unwrap()
        .replace("127.0.0.1:7443", &listener.local_addr().unwrap().to_string());
    let mut random = fastrand::Rng::with_seed(11);
    let counter = cuts.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect("127.0.0.1:7443") else { continue };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let from = from.try_clone().unwrap();
                let mut to = to.try_clone().unwrap();
                let allowance = random.u64(..most_bytes);
                let counter = counter.clone();
                std::thread::spawn(move || {
                    let passed = io::copy(&mut (&from).take(allowance), &mut to);
                    counter.fetch_add(usize::from(passed.is_ok_and(|passed| passed == allowance)), Relaxed);
                    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                });
            }
        }
    });
    let mut command = cluster.hearth_command(arguments);
    command.env("KUBECONFIG", cluster.file(kubeconfig));
    (command, cuts)
}

fn numbers(count: u32) -> Vec<u8> {
    run(&["seq", &count.to_string()]).into_bytes()
}

fn two_hundred_megabytes_arrive_whole_through_cuts_restarts_and_suspensions() {
    let mut cluster = with_box(json!({}));
    // It writes in five parts, and each waits for a file, so that it is running through all of the trouble.
    let script = "for part in 0 1 2 3 4; do until test -e /go$part; do sleep 0.05; done; seq $((part * 4700000 + 1)) $(((part + 1) * 4700000)); done";
    let original = numbers(23_500_000);
    assert!(original.len() > 200_000_000);
    let (mut command, cuts) = over_flaky_link(&cluster, "exec box --replay-bytes 256Mi -- sh -c", 20 << 20);
    let mut reader = command.arg(script).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = reader.stdout.take().unwrap();
    let mut copy = Vec::new();
    for part in 0..5 {
        cluster.exec("box", &format!("touch /go{part}"));
        (&mut stdout)
            .take(original.len() as u64 * (2 * part + 1) / 11 - copy.len() as u64)
            .read_to_end(&mut copy)
            .unwrap();
        if part % 2 == 0 {
            cluster.hearth("suspend box");
        }
        if part > 0 {
            cluster.kill();
            cluster.start();
        }
        cluster.hearth("resume box");
    }
    stdout.read_to_end(&mut copy).unwrap();
    assert!(reader.wait().unwrap().success());
    assert!(copy == original, "{} bytes of {}", copy.len(), original.len());
    assert!(cuts.load(Relaxed) >= 10);
}

fn with_little_replay_the_gaps_are_exactly_the_bytes_that_are_missing() {
    let cluster = with_box(json!({}));
    let original = numbers(3_000_000);
    let (mut command, _) =
        over_flaky_link(&cluster, "--json exec box --replay-bytes 64Ki -- seq 3000000", 1 << 20);
    let said = command.output().unwrap();
    let mut events: Vec<Value> = String::from_utf8(said.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let envelope = events.pop().unwrap();
    let mut cursor = 0;
    let mut lost = 0;
    for event in &events[1..] {
        if let Some(text) = event["text"].as_str() {
            assert!(
                event["offset"] == cursor && original[cursor..].starts_with(text.as_bytes()),
                "at {cursor}"
            );
            cursor += text.len();
        } else {
            assert_eq!((&event["event"], &event["from"]), (&json!("gap"), &json!(cursor)));
            lost += event["to"].as_u64().unwrap() as usize - cursor;
            cursor = event["to"].as_u64().unwrap() as usize;
        }
    }
    assert!(cursor == original.len() && lost > 0);
    assert_eq!((said.status.code(), &envelope["error"]["code"]), (Some(125), &json!("output_lost")));
    assert!(envelope["error"]["message"].as_str().unwrap().starts_with(&format!("{lost} bytes")));
}

fn a_slow_reader_slows_the_command_and_gets_every_byte() {
    let cluster = with_box(json!({}));
    // It prints only once its reader is attached, which the reader shows by passing input on.
    let mut command = cluster.hearth_command("exec box -i --id slow --replay-bytes 4Ki -- sh -c");
    let mut reader = command
        .arg("echo ready; read go; seq 1 4000000")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = reader.stdout.take().unwrap();
    let mut copy = Vec::new();
    stdout.read_exact(&mut [0; 6]).unwrap();
    reader.stdin.take().unwrap().write_all(b"go\n").unwrap();

    let mut last = Value::Null;
    let progress = || {
        std::mem::replace(&mut last, cluster.api().get(&guest("exec"))["execs"][0].take()) == last
            && last["offset"].as_u64() > Some(100_000)
    };
    until("the command stands still", progress, |stands_still| *stands_still);
    assert_eq!(last["phase"], "running");
    stdout.read_to_end(&mut copy).unwrap();
    assert!(reader.wait().unwrap().success() && copy == numbers(4_000_000));
}

fn a_command_that_prints_and_exits_is_heard_a_thousand_times() {
    let cluster = with_box(json!({}));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let sandbox = cluster.client().await.guest("default", "box");
        let once = async |round: usize| {
            let exec = sandbox
                .start(Start { command: vec!["echo".into(), round.to_string()], ..Default::default() })
                .await
                .unwrap();
            let events: Vec<Event> = exec.attach(0).try_collect().await.unwrap();
            let [Event::Output { bytes, .. }, Event::Exit(exit)] = &events[..] else { panic!("{events:?}") };
            assert_eq!((&bytes[..], exit.ending.code()), (format!("{round}\n").as_bytes(), 0));
            exec.discard().await.unwrap();
        };
        for batch in 0..250 {
            futures::future::join_all((0..4).map(|index| once(4 * batch + index))).await;
        }
    });
}

fn output_waits_for_a_reader_that_comes_back_and_an_id_starts_one_command() {
    let cluster = with_box(json!({}));
    let start = || {
        output(
            cluster
                .hearth_command("exec box -d -i --id job -- sh -c")
                .arg("echo run >> /runs; echo one; cat; echo oops >&2; exit 7"),
        )
    };
    assert_eq!([start().unwrap(), start().unwrap()], ["job\n", "job\n"]);
    assert!(cluster.try_hearth("exec box --id job --ack").unwrap_err().contains("still running"));
    output(
        cluster
            .hearth_command("exec box --id job --stdin --eof")
            .stdin(fs::File::open(cluster.file("two\n")).unwrap()),
    )
    .unwrap();

    // An offset can only be one that the output has reached.
    assert_eq!(cluster.try_hearth("attach box job"), Err("one\ntwo\noops\n".into()));
    assert_eq!(cluster.try_hearth("attach box job --offset 2"), Err("e\ntwo\noops\n".into()));
    let (lines, _) = cluster.json_lines("exec box --id job --ack");
    assert_eq!(
        json!([lines[0]["data"]["exit_code"], lines[0]["data"]["stdout"], lines[0]["data"]["stderr"]]),
        json!([7, "one\ntwo\n", "oops\n"])
    );
    assert!(cluster.try_hearth("attach box job").unwrap_err().contains("from offset 0 to 13"));
    assert_eq!(start().unwrap() + &cluster.exec("box", "cat /runs"), "job\nrun\n");
}

fn input_arrives_once_over_a_flaky_link() {
    let cluster = with_box(json!({}));
    let input = cluster.file(numbers(2_000_000));
    let (mut command, cuts) = over_flaky_link(&cluster, "exec box -i -- sha256sum", 2 << 20);
    assert_eq!(
        output(command.stdin(fs::File::open(&input).unwrap())).unwrap()[..64],
        run(&["sha256sum", input.to_str().unwrap()])[..64]
    );
    assert!(cuts.load(Relaxed) > 3);
}

fn timeouts_kills_and_background_children_end_as_the_protocol_says() {
    let cluster = with_box(
        json!({"user": "nobody", "workingDir": "/work", "env": [{"name": "A", "value": "machine"}]}),
    );
    assert_eq!(cluster.exec("box", "echo $(id -un) $PWD $A > /dev/stdout"), "nobody /work machine\n");
    assert_eq!(
        output(
            cluster.hearth_command("exec box -u root -w /tmp -e A=own -- sh -c").arg("echo $HOME $PWD $A")
        )
        .unwrap(),
        "/root /tmp own\n"
    );
    let (lines, code) = cluster.json_lines("exec box --timeout 1s -- sleep 1000");
    assert_eq!(
        (code, &lines[1]["data"]["timed_out"], &lines[1]["data"]["signal"]),
        (124, &json!(true), &json!(15))
    );

    // The child prints after its parent's exit has been reported, and must not die of that.
    let script =
        "(until test -e go; do sleep 0.05; done; echo late && touch survived; exec sleep 1000) & echo early";
    assert_eq!(
        output(cluster.hearth_command("exec box --id parent -- sh -c").arg(script)).unwrap(),
        "early\n"
    );
    assert_eq!(cluster.api().get(&guest("exec/parent"))["writers_may_be_alive"], true);
    cluster.exec("box", "touch go; until test -e survived; do sleep 0.05; done");
    cluster.hearth("exec box --id parent --kill");
    until(
        "its group is gone",
        || cluster.try_exec("box", "pgrep -f '^sleep 1000'").is_err(),
        |is_gone| *is_gone,
    );
}

fn a_terminal_takes_keys_sizes_and_signals() {
    let cluster = with_box(json!({}));
    let api = cluster.api();
    let script = "trap 'stty size' WINCH; trap 'echo interrupted' INT; trap 'exit 5' USR1; tty; stty size; while :; do sleep 0.05; done";
    api.write(
        "POST",
        &guest("exec/start"),
        json!({"exec_id": "t", "command": [script], "shell": true, "tty": {"rows": 10, "cols": 40}}),
    );
    let mut screen = hearth_testbed::Daemon::spawn(&mut cluster.hearth_command("attach box"));
    let mut shows = |text: &str| {
        screen.wait_until(text, |screen| screen.log().contains(text).then_some(()).ok_or(screen.log()))
    };
    shows("/dev/pts/0\r\n10 40\r\n");
    api.write("POST", &guest("exec/t/resize"), json!({"rows": 50, "cols": 132}));
    shows("50 132");
    api.write("POST", &guest("exec/t/stdin"), json!({"data_b64": "Aw=="}));
    shows("interrupted");
    api.write("POST", &guest("exec/t/signal"), json!({"signal": "USR1"}));
    assert_eq!(screen.wait().code(), Some(5));

    let half_a_line = fs::File::open(cluster.file("abc")).unwrap();
    assert_eq!(
        output(cluster.hearth_command("exec box -it -- wc -c").stdin(half_a_line)).unwrap(),
        "abc3\r\n"
    );
    let mut two_readers = cluster.hearth_command("exec box -it -- sh -c");
    assert_eq!(output(two_readers.arg("cat; cat; echo ended").stdin(Stdio::null())).unwrap(), "ended\r\n");
}

fn each_refusal_has_its_own_word_and_leaves_the_machine_usable() {
    let cluster = with_box(json!({}));
    let api = cluster.api();
    let start = |id: &str, extra: Value| {
        let mut request = json!({"exec_id": id, "command": ["sleep", "1000"]});
        request.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        request
    };
    for request in [
        start("deaf", json!({})),
        start("open", json!({"stdin": true})),
        start("done", json!({"command": ["true"], "stdin": true})),
    ] {
        api.write("POST", &guest("exec/start"), request);
    }
    cluster.hearth("attach box done");
    api.write("POST", &guest("exec/done/ack"), "");
    let data = |bytes: usize| json!({"data_b64": "AAAA".repeat(bytes / 3)});
    let cases = [
        ("POST", "exec/start", json!("{"), 400, "malformed_request"),
        ("POST", "exec/start", start("a/b", json!({})), 400, "malformed_request"),
        ("POST", "exec/start", start("a", json!({"cwd": "/absent"})), 400, "malformed_request"),
        ("POST", "exec/start", start("a", json!({"timeout_sec": -1})), 400, "malformed_request"),
        ("POST", "exec/start", start("a", json!({"user": "ada"})), 400, "unknown_user"),
        ("POST", "exec/start", start("a", json!({"command": ["pyhton"]})), 400, "spawn_failed"),
        ("GET", "exec/a", json!(null), 404, "unknown_exec"),
        ("GET", "exec/deaf/stream?offset=1", json!(null), 400, "malformed_request"),
        ("POST", "exec/deaf/ack", json!(null), 409, "still_running"),
        ("POST", "exec/done/ack", json!(null), 409, "already_acked"),
        ("POST", "exec/deaf/stdin", data(3), 409, "stdin_not_requested"),
        ("POST", "exec/done/stdin", data(3), 410, "stdin_closed"),
        ("POST", "exec/open/stdin", data(1_200_000), 413, "stdin_write_too_large"),
        ("POST", "exec/open/stdin", data(9_000_000), 413, "stdin_write_too_large"),
        ("POST", "exec/open/stdin", data(900_000), 408, "stdin_write_timeout"),
        ("POST", "exec/deaf/resize", json!({"rows": 1, "cols": 1}), 409, "no_terminal"),
        ("GET", "fs/file?path=/absent", json!(null), 404, "not_found"),
        ("GET", "fs/file?path=/etc", json!(null), 400, "bad_path"),
        ("GET", "fs/file?path=/etc/passwd&start_line=0", json!(null), 400, "malformed_request"),
        ("PUT", "fs/file?path=/x&mode=999", json!(null), 400, "malformed_request"),
        ("GET", "fs/tar?path=/absent", json!(null), 404, "not_found"),
        ("PUT", "fs/tar?path=/x", json!("x".repeat(2000)), 400, "bad_archive"),
        ("DELETE", "fs/file?path=/etc", json!(null), 409, "not_empty"),
        ("POST", "tcp?port=1", json!(null), 502, "port_closed"),
        ("POST", "main/stop", json!(null), 403, "forbidden"),
        ("POST", "bootstrap", json!(null), 403, "forbidden"),
    ];
    for (method, route, body, code, word) in cases {
        let (answered, refusal) = api.send(method, &guest(route), body);
        assert_eq!((answered, &refusal["error"]), (code, &json!(word)), "{route}: {refusal}");
    }
    assert_eq!(cluster.exec("box", "echo fine"), "fine\n");
    assert_eq!(cluster.json_lines("exec box -- pyhton").1, 127);
}

#[test]
#[ignore = "slow to build: hack/test --full runs it"]
fn the_published_microvms_client_works() {
    isolated(|| {
        let cluster = with_box(json!({}));
        let mut client = Command::new(
            std::env::var_os("HEARTH_TEST_INTEROP").expect("hack/test --full builds tests/interop"),
        );
        client
            .arg(format!("https://127.0.0.1:7443{}", guest("").trim_end_matches("/v1/")))
            .arg(cluster.api().token);
        assert_eq!(
            output(client.env("SSL_CERT_FILE", cluster.data.join("pki/ca.crt"))).unwrap(),
            "it all works\n"
        );
    });
}
