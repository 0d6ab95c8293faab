//! Ports of a sandbox, from outside, and what a sandbox may reach.

use std::io::{Read, Write};
use std::net::TcpStream;

use hearth_testbed::{Daemon, output, run};
use serde_json::json;

use super::with_box;
use crate::harness::{http_get, until};
use crate::network::{CALLER, MIRROR, OUR_SIDE, OUTSIDE, outside_host};

crate::in_both_isolations!(
    core: [],
    slow: [
        sandboxes_cannot_reach_each_other_and_can_go_offline_while_they_run,
        a_server_on_localhost_answers_with_the_token_only_and_wakes_from_idle,
    ],
);

const URL: &str = "http://3000--box.default.localhost:7080";

/// Answers with the request that it got or, after an upgrade, echoes in upper case. It listens on localhost only.
const SERVER: &str = r#"
import socketserver
class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        head = self.request.recv(9999)
        if b"upgrade: websocket" not in head.lower():
            return self.request.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + head)
        self.request.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        while data := self.request.recv(99):
            self.request.sendall(data.upper())
socketserver.ThreadingTCPServer(("127.0.0.1", 3000), Handler).serve_forever()
"#;

fn a_server_on_localhost_answers_with_the_token_only_and_wakes_from_idle() {
    let cluster = with_box(json!({"expose": {"ports": [3000]}}));
    assert_eq!(cluster.wait_for("box", "Running")["urls"], json!([URL]));
    let link = cluster.hearth("url box").trim().to_owned();
    assert!(http_get(&link).unwrap_err().contains("nothing listens on port 3000"));
    output(cluster.hearth_command("exec box -d --background -- python3 -c").arg(SERVER)).unwrap();
    let token = link.rsplit('=').next().unwrap();
    let seen = until(
        "it listens",
        || http_get(&link).unwrap_or_default(),
        |seen| seen.starts_with("GET / HTTP/1.1"),
    );
    assert!(!seen.contains(token));
    for wrong in [URL.to_owned(), format!("{URL}/?hearth_token={}", &token[1..])] {
        assert!(http_get(&wrong).unwrap_err().contains("401"));
    }
    assert!(
        run(&["curl", "-fsSL", "-H", "Accept: text/html", "--cookie", "", &link])
            .starts_with("GET / HTTP/1.1")
    );

    let mut socket = TcpStream::connect("127.0.0.1:7080").unwrap();
    write!(socket, "GET /?hearth_token={token} HTTP/1.1\r\nHost: 3000--box.default.localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n").unwrap();
    let mut head = [0; 999];
    let mut echo = [0; 4];
    assert!(socket.read(&mut head).unwrap() > 0 && head.starts_with(b"HTTP/1.1 101"));
    // A second sandbox that goes idle twice shows that enough time has passed for this one to.
    cluster.patch_machine("box", json!({"lifetime": {"suspendAfterIdle": "1s"}}));
    cluster.create_machine("clock", json!({"sandbox": true, "lifetime": {"suspendAfterIdle": "2s"}}));
    cluster.wait_for("clock", "Suspended");
    socket.write_all(b"ping").and_then(|()| socket.read_exact(&mut echo)).unwrap();
    assert_eq!(&echo, b"PING");
    drop(socket);

    assert_eq!(cluster.wait_for("box", "Suspended")["suspendedBy"], "Idle");
    assert!(http_get(&link).unwrap().starts_with("GET /"));
    cluster.hearth("suspend box");
    assert!(http_get(&link).unwrap_err().contains("409"));
    cluster.patch_machine("box", json!({"state": "Running", "expose": {"auth": "None"}}));
    until("it is open", || http_get(URL).is_ok(), |is_open| *is_open);

    let mut forward = Daemon::spawn(&mut cluster.hearth_command("port-forward box 9300:3000"));
    assert!(forward.wait_until("it forwards", |_| http_get("http://127.0.0.1:9300/x")).starts_with("GET /x"));
    assert!(forward.interrupt().success());
}

fn sandboxes_cannot_reach_each_other_and_can_go_offline_while_they_run() {
    let _outside = outside_host();
    let mut cluster = with_box(json!({}));
    cluster.create_sandbox("other", json!({"command": ["python3", "-c", MIRROR], "port": 8000}));
    cluster.create_machine("service", json!({"command": ["python3", "-c", MIRROR], "port": 8000}));
    cluster.wait_for("service", "Running");
    let calls = |cluster: &crate::harness::Cluster| {
        let said = output(cluster.hearth_command("exec box -- python3 -c").args([
            CALLER,
            "10.214.0.3",
            "10.214.0.4",
            OUTSIDE,
        ]))
        .unwrap();
        said.replace("10.214.0.2", "yes")
            .replace(OUR_SIDE, "yes")
            .replace("EHOSTUNREACH", "no")
            .replace('\n', " ")
    };
    assert_eq!(calls(&cluster), "no yes yes ");
    cluster.patch_machine("other", json!({"network": {"ingress": "Namespace"}}));
    assert_eq!(calls(&cluster), "yes yes yes ");

    let allow = json!([{"cidr": "198.51.100.0/24"}, {"cidr": "198.51.100.2/32"}, {"cidr": "10.214.0.4/32"}]);
    cluster.patch_machine("box", json!({"network": {"egress": {"default": "Deny", "allow": allow}}}));
    assert_eq!(calls(&cluster), "no yes yes ");
    cluster.kill();
    cluster.start();
    assert_eq!(calls(&cluster), "no yes yes ");
    cluster.patch_machine("box", json!({"network": {"egress": {"allow": null}}}));
    assert_eq!(calls(&cluster), "no no no ");
    cluster.kubectl("delete machine box");
    assert!(!run(&["nft", "list", "ruleset"]).contains("10.214.0.2"));
}
