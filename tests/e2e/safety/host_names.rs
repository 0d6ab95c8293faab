//! Egress by host name, and headers from Secrets. Every name here stands for a host of the test's own.

use std::process::Command;

use hearth_testbed::{Daemon, isolated};
use serde_json::json;

use crate::harness::{Certificate, Cluster, Names, Store, resolve_all_to, until};
use crate::network::{OUR_SIDE, OUTSIDE, outside_host};

/// Answers on ports 80 and 443 with the request's `Host` and `Authorization`. `/endless` never ends.
const SERVER: &str = r#"
import http.server, ssl, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        said = f"{self.headers['Host']} {self.headers.get_all('Authorization')}"
        self.send_response(200)
        self.send_header("Content-Length", 1 << 30 if self.path == "/endless" else len(said))
        self.end_headers()
        self.wfile.write(said.encode())
        while self.path == "/endless":
            self.wfile.write(b".")
            time.sleep(0.1)
    do_TRACE = do_GET
plain, secure = (http.server.ThreadingHTTPServer(("", port), Handler) for port in (80, 443))
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("crt", "key")
secure.socket = tls.wrap_socket(secure.socket, server_side=True)
threading.Thread(target=plain.serve_forever).start()
print("listening", flush=True)
secure.serve_forever()
"#;

struct Internet {
    certificate: Certificate,
    names: Names,
    _hosts: [Daemon; 2],
}

impl Internet {
    fn start() -> Self {
        let host = outside_host();
        let names = resolve_all_to(OUTSIDE);
        let certificate = Certificate::new("DNS:api.test,DNS:other.test");
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &host.pid().to_string(), "python3", "-c", SERVER]);
        let mut server = Daemon::spawn(command.current_dir(&certificate.folder));
        server.wait_until("it listens", |server| server.log().contains("listening").then_some(()).ok_or(()));
        Self { certificate, names, _hosts: [host, server] }
    }

    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none");
        cluster.start_with(|command| _ = command.env("SSL_CERT_FILE", self.certificate.path()));
        cluster
    }
}

/// The answer, or `failed`.
fn curl(cluster: &Cluster, arguments: &str) -> String {
    cluster.exec("box", &format!("curl --silent --max-time 30 {arguments} || printf failed"))
}

#[test]
fn only_the_listed_names_are_looked_up_or_reached_and_refusals_are_seen() {
    isolated(|| {
        let internet = Internet::start();
        let cluster = internet.cluster();
        cluster.hearth("run --keep --name box --allow-host api.test,*.files.test");
        assert_eq!(curl(&cluster, "http://api.test"), "api.test None");
        assert_eq!(curl(&cluster, "--insecure https://a.b.files.test"), "a.b.files.test None");
        let edge = cluster.exec("box", "getent hosts api.test | cut -d ' ' -f 1");
        for closed in [
            "http://secret-data.test".into(),
            "http://files.test".into(),
            format!("http://{OUTSIDE}"),
            format!("--insecure --resolve other.test:443:{} https://other.test", edge.trim()),
        ] {
            assert_eq!(curl(&cluster, &closed), "failed", "{closed}");
        }
        assert!(
            curl(&cluster, "-H 'Host: other.test' http://api.test").contains("do not allow other.test:80")
        );
        assert!(curl(&cluster, "http://api.test:8000").contains("do not allow api.test:8000"));
        let asked = internet.names.server.log();
        assert!(!asked.contains("secret-data") && !asked.contains("other.test"), "{asked}");
        for refused in ["a lookup of secret-data.test", "other.test:443", &format!("{OUTSIDE}:80")] {
            until(refused, || cluster.hearth("describe machine box"), |said| said.contains(refused));
        }

        cluster
            .exec("box", "(curl -sN http://api.test/endless >/tmp/got; touch /tmp/ended) >/dev/null 2>&1 &");
        cluster.exec("box", "until [ -s /tmp/got ]; do sleep 0.05; done");
        cluster.patch_machine("box", json!({"network": {"egress": {"hosts": ["*.files.test"]}}}));
        until("its connection is cut", || cluster.try_exec("box", "test -e /tmp/ended"), Result::is_ok)
            .unwrap();
    });
}

#[test]
fn an_allowed_name_does_not_lead_to_the_host() {
    isolated(|| {
        let _outside = outside_host();
        let _names = resolve_all_to(OUR_SIDE);
        let _listener = std::net::TcpListener::bind((OUR_SIDE, 80)).unwrap();
        let cluster = Cluster::up(Store::Embedded);
        cluster.hearth("run --keep --name box --allow-host api.test");
        assert!(curl(&cluster, "http://api.test").contains("do not allow api.test:80"));
    });
}

#[test]
fn a_header_from_a_secret_goes_only_to_its_host_and_never_into_the_guest() {
    isolated(|| {
        let internet = Internet::start();
        let mut cluster = internet.cluster();
        cluster.kubectl("create secret generic api --from-literal key=first-value");
        let source = json!({"name": "api", "key": "key"});
        let header = |host| json!({"host": host, "name": "Authorization", "prefix": "Bearer ", "secretKeyRef": source});
        cluster.create_sandbox(
            "box",
            json!({"network": {"headers": [header("api.test"), header("forged.test")]}}),
        );
        let own = "-H 'Authorization: Bearer placeholder'";
        assert_eq!(curl(&cluster, &format!("{own} https://api.test")), "api.test ['Bearer first-value']");
        let script =
            "python3 -c \"import urllib.request as r; print(r.urlopen('https://api.test').read().decode())\"";
        assert!(cluster.exec("box", script).contains("first-value"));
        assert_eq!(curl(&cluster, "--insecure https://other.test"), "other.test None");
        assert_eq!(curl(&cluster, "http://api.test"), "api.test None");
        for (trick, refusal) in [
            ("-H 'Host: other.test' https://api.test", "opened for another name"),
            ("-X TRACE https://api.test", "does not pass this method"),
            ("https://forged.test", "certificate"),
        ] {
            assert!(curl(&cluster, trick).contains(refusal), "{trick}");
        }
        let search = "grep -rsl first-[v]alue /proc/*/environ /dev/.hearth /etc /run /tmp || true";
        assert_eq!(cluster.exec("box", search), "");

        cluster.kubectl(r#"patch secret api -p {"stringData":{"key":"second-value"}}"#);
        until("it is sent", || curl(&cluster, "https://api.test"), |said| said.contains("second-value"));
        cluster.kill();
        cluster.start();
        cluster.kubectl("delete secret api");
        until(
            "none is sent",
            || curl(&cluster, "https://api.test"),
            |said| said.contains("Secret api cannot be read"),
        );
    });
}

#[test]
fn e2bs_network_rules_are_these() {
    const SCRIPT: &str = r#"
from e2b import Sandbox, Secret
Secret.create("key", "hidden")
rules = {"api.test": [{"transform": {"headers": {"Authorization": "Bearer " + Secret.fill("key")}}}]}
box = Sandbox.create(network={"allow_out": ["api.test"], "deny_out": ["0.0.0.0/0"], "rules": rules})
call = lambda url: print(box.commands.run(f"curl -s {url} || printf failed").stdout)
call("https://api.test")
call("http://other.test")
box.update_network({})
call("http://other.test")
"#;
    isolated(|| {
        let internet = Internet::start();
        let cluster = internet.cluster();
        let said = hearth_testbed::output(cluster.sdk("current", "python").args(["-c", SCRIPT]));
        assert_eq!(said.unwrap(), "api.test ['Bearer hidden']\nfailed\nother.test None\n");
    });
}
