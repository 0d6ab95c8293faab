//! Kubernetes' own workloads, as people write them, through kubectl.

mod claims;
mod controllers;
mod conversions;
mod details;
mod differential;
mod ingress;
mod limits;
mod microvm;
mod operators;
mod pods;
mod services;
mod shared_processes;
mod software;
mod streams;

use serde_json::{Value, json};

use crate::harness::{Cluster, until};

/// Answers each request on TCP port 8080, and each datagram on UDP port 8080, with its host name and `$VERSION`.
const SERVER: &str = r#"
import http.server, os, signal, socket, threading
answer = f"{socket.gethostname()} {os.environ.get('VERSION', '')}".encode()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if os.path.exists("/tmp/unready") else 200)
        self.end_headers()
        self.wfile.write(answer)
def echo():
    datagrams = socket.socket(type=socket.SOCK_DGRAM)
    datagrams.bind(("", 8080))
    while True:
        datagrams.sendto(answer, datagrams.recvfrom(99)[1])
threading.Thread(target=echo, daemon=True).start()
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
"#;

fn server(version: &str) -> Value {
    json!({
        "name": "server",
        "image": "host",
        "command": ["/usr/bin/python3", "-c", SERVER],
        "env": [{"name": "VERSION", "value": version}],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"port": "http"}, "periodSeconds": 1, "timeoutSeconds": 20, "failureThreshold": 1},
    })
}

fn shell(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "host", "command": ["sh", "-c", script]})
}

fn idle() -> Value {
    json!({"containers": [shell("idle", "trap exit TERM; sleep 999 & wait")]})
}

fn manifest(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

fn pod(name: &str, spec: Value) -> Value {
    manifest("v1", "Pod", name, spec)
}

/// One of the kinds of `apps/v1`, whose Pods have the label `app: NAME`.
fn workload(kind: &str, name: &str, pod_spec: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec});
    manifest("apps/v1", kind, name, json!({"selector": {"matchLabels": labels}, "template": template}))
}

impl Cluster {
    #[track_caller]
    fn field(&self, object: &str, path: &str) -> String {
        self.kubectl(&format!("get {object} -o jsonpath={{{path}}}"))
    }

    #[track_caller]
    fn wait_for_field(&self, object: &str, path: &str, expected: &str) {
        let read = || self.try_kubectl(&format!("get {object} -o json"));
        let matches = |_: &_| {
            self.try_kubectl(&format!("get {object} -o jsonpath={{{path}}}")).as_deref() == Ok(expected)
        };
        until(&format!("{path} of {object} is {expected}"), read, matches).unwrap();
    }

    #[track_caller]
    fn wait_for_pod(&self, name: &str) {
        self.wait_for_field(
            &format!("pod {name}"),
            r#".status.conditions[?(@.type=="Ready")].status"#,
            "True",
        );
    }

    fn try_in_pod(&self, pod: &str, script: &str) -> Result<String, String> {
        hearth_testbed::output(self.kubectl_command(&format!("exec {pod} -- sh -c")).arg(script))
    }

    #[track_caller]
    fn in_pod(&self, pod: &str, script: &str) -> String {
        self.try_in_pod(pod, script).unwrap()
    }
}
