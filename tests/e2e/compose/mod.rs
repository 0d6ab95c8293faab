//! Compose projects, through `hearth compose`, `hearth apply` and a GitSync.

mod config;
mod files;
mod releases;

use std::path::{Path, PathBuf};

use hearth_testbed::scratch;

use crate::deploy::write;
use crate::harness::Cluster;

/// Answers on the port in its argument with `$VERSION`, or with the file that the path names. It listens only after a while.
pub const SERVER: &str = r#"
import http.server, os, signal, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ.get("VERSION", "").encode() if self.path == "/" else open(self.path, "rb").read())
    def log_message(*_):
        pass
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
time.sleep(0.5)
print("serving", os.environ.get("VERSION"), flush=True)
http.server.ThreadingHTTPServer(("", int(sys.argv[1])), Handler).serve_forever()
"#;

/// A database that is slow to get healthy, a migration that adds a row to it, and a server that needs both.
pub const SHOP: &str = r#"
x-app: &app
  image: host
  environment: [VERSION]
  volumes: [./server.py:/server.py:ro]
services:
  db:
    <<: *app
    environment: {}
    command: sh -c 'sleep 1; touch /data/rows; exec python3 /server.py 5432'
    volumes: [./server.py:/server.py:ro, rows:/data]
    healthcheck: {test: curl -fs localhost:5432, interval: 5s}
  migrate:
    <<: *app
    command: sh -ec 'curl -fsS db:5432; echo "migrating to $$VERSION"; [ $$VERSION != broken ]; echo $$VERSION >>/data/rows'
    volumes: [rows:/data]
    depends_on: {db: {condition: service_healthy}}
  web:
    <<: *app
    command: sh -ec 'curl -fsS db:5432/data/rows | grep -x $$VERSION; exec python3 /server.py 8000'
    ports: ["8080:8000"]
    depends_on: {migrate: {condition: service_completed_successfully}}
    x-hearth: {hosts: [shop.test]}
volumes:
  rows:
"#;

/// A folder called `shop`.
fn project(files: &[(&str, &str)]) -> PathBuf {
    let folder = scratch("project").join("shop");
    write(&folder, &[&[("server.py", SERVER)], files].concat());
    folder
}

impl Cluster {
    /// Its exit code, its standard output and its standard error.
    fn run_compose(&self, folder: &Path, arguments: &str, last: &[&str]) -> (i32, String, String) {
        let output = self
            .hearth_command(&format!("compose {arguments}"))
            .args(last)
            .current_dir(folder)
            .output()
            .unwrap();
        let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), printed, said)
    }

    /// All that it printed.
    #[track_caller]
    fn compose(&self, folder: &Path, arguments: &str) -> String {
        let (code, printed, said) = self.run_compose(folder, arguments, &[]);
        assert_eq!(code, 0, "{printed}{said}");
        printed + &said
    }

    #[track_caller]
    fn failed_compose(&self, folder: &Path, arguments: &str) -> String {
        let (code, printed, said) = self.run_compose(folder, arguments, &[]);
        assert_eq!(code, 1, "{printed}{said}");
        said
    }

    #[track_caller]
    fn in_service(&self, folder: &Path, service: &str, script: &str) -> String {
        let (code, printed, said) = self.run_compose(folder, &format!("exec {service} sh -ec"), &[script]);
        assert_eq!(code, 0, "{printed}{said}");
        printed
    }
}
