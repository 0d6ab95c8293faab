//! The address of an App, which stays the same through its rollouts.

use hearth_testbed::isolated;
use serde_json::json;

use crate::harness::{Cluster, Store, until};

/// It listens on its App's name, takes its time over each answer, and ends at once when it is told to.
const SERVER: &str = r#"
import http.server, socket, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.2)
        self.send_response(200)
        self.end_headers()
def echo():
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", 9000))
    while True:
        datagrams.sendto(socket.gethostname().encode(), datagrams.recvfrom(99)[1])
threading.Thread(target=echo, daemon=True).start()
http.server.ThreadingHTTPServer(("back", 8000), Handler).serve_forever()
"#;

/// It looks the name up once. It calls until /tmp/stop is there, and then asks by UDP from the port that it has had all along.
const CLIENT: &str = r#"
import os, socket, urllib.request
address = socket.gethostbyname("back")
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.settimeout(10)
def ask():
    datagrams.sendto(b"?", (address, 9000))
    return datagrams.recv(99)
urllib.request.urlopen(f"http://{address}:8000", timeout=10)
before = ask()
print(address, flush=True)
while not os.path.exists("/tmp/stop"):
    urllib.request.urlopen(f"http://{address}:8000", timeout=10)
assert ask() != before
"#;

#[test]
fn a_caller_that_resolves_once_loses_nothing_in_a_rollout() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let template = json!({"image": "host", "port": 8000, "command": ["/usr/bin/python3", "-c", SERVER]});
        cluster.create("App", "back", json!({"replicas": 2, "template": template}));
        cluster.hearth("rollout status back");
        cluster.trust_new_versions("back");
        cluster.create_machine(
            "caller",
            json!({"restart": "Never", "command": ["/usr/bin/python3", "-c", CLIENT]}),
        );
        let address = until(
            "it calls",
            || cluster.try_kubectl("logs caller").unwrap_or_default(),
            |log| !log.is_empty(),
        );
        assert!(address.starts_with("10.213."), "{address}");

        cluster.hearth("rollout restart back");
        until(
            "the old ones have gone",
            || cluster.kubectl("get machines -o name").lines().count(),
            |count| *count == 3,
        );
        cluster.hearth("exec caller -- touch /tmp/stop");
        cluster.wait_for("caller", "Succeeded");
        let found = cluster.shell(
            "finder",
            "getent ahostsv4 replicas.back | grep -c STREAM; grep nameserver /etc/resolv.conf",
        );
        assert_eq!(found, "2\nnameserver 10.213.0.10\n");

        let sealed = json!({"egress": {"deny": [{"cidr": "10.214.0.0/15"}]}});
        let call = ["curl", "-sm", "20", "-w", "%{exitcode}", &format!("{}:8000", address.trim())].join(" ")
            + "; true";
        assert_eq!(cluster.run("denied", json!({"network": sealed, "command": ["sh", "-c", call]})), "7");
    });
}
