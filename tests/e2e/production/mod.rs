//! What a small team needs in production: a front door, safe releases, scaling and alerts.

mod acme;
mod alerts;
mod daily;
mod fleet;
mod front_door;
mod load;
mod pebble;
mod product;
mod releases;
mod scaling;

use std::process::Command;

use hearth_testbed::output;
use serde_json::{Value, json};

use crate::harness::object;

/// Answers with `$WORD` and what it was told of the client. A query can ask for a status, a wait and many headers.
const SERVER: &str = r#"
import http.server, os, signal, time, urllib.parse
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    def log_message(self, *_): pass
    def do_GET(self):
        asked = dict(urllib.parse.parse_qsl(self.path.partition("?")[2]))
        time.sleep(float(asked.get("sleep", 0)))
        body = b""
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.close_connection = bool(body)
        text = f"{os.environ['WORD']} {self.headers['X-Forwarded-Proto']} {self.headers['X-Forwarded-For']}".encode() + body
        self.send_response(int(asked.get("status", os.environ.get("STATUS", 200))))
        for number in range(int(asked.get("headers", 0))):
            self.send_header(f"X-{number}", "1")
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)
    def do_PUT(self):
        self.wfile.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        self.close_connection = True
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
http.server.ThreadingHTTPServer.request_queue_size = 128
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"#;

const URL: &str = "http://web.default.localhost:7080";

fn app(name: &str, word: &str, expose: Value) -> Value {
    let template = json!({
        "image": "host",
        "command": ["python3", "-c", SERVER],
        "env": [{"name": "WORD", "value": word}],
        "port": 8000,
        "resources": {"cpu": "10m"},
    });
    object("App", name, json!({"expose": expose, "rollout": {"minReady": "1s"}, "template": template}))
}

/// What it printed, also if it failed. Every name stands for loopback, and the arguments are split at spaces.
fn curl(arguments: &str) -> String {
    let mut command = Command::new("curl");
    command.args([
        "-sS",
        "--noproxy",
        "*",
        "--path-as-is",
        "--max-time",
        "40",
        "--connect-to",
        "::127.0.0.1:",
    ]);
    output(command.args(arguments.split(' '))).unwrap_or_else(|said| said)
}
