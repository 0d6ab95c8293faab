//! From a folder to a URL.

mod blobs;
mod builds;
mod checkout;
mod dockerfile;
pub mod git;
mod import;
mod mistakes;
mod settings;
mod start;
mod upload;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hearth_testbed::{Daemon, scratch};
use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::harness::{Cluster, http_get, until};
use crate::network::{OUTSIDE, outside_host};

pub const URL: &str = "http://web.default.localhost:7080";
const IMAGES: &str = "/apis/hearth.dev/v1/namespaces/default/images";
const SERVE: &str = "start: python3 -m http.server $PORT\n";

/// Serves a folder, and what is under `/private` only to `ada` with her password. It answers for Git LFS too.
const FILE_SERVER: &str = r#"
import base64, http.server, json, os
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/private") and self.headers["Authorization"] != "Basic " + base64.b64encode(b"ada:p $'w").decode():
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            return self.end_headers()
        if self.command == "GET":
            return super().do_GET()
        batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for file in batch["objects"]:
            path = "/".join([self.path.partition("/info/lfs")[0], "lfs/objects", file["oid"][:2], file["oid"][2:4], file["oid"]])
            if os.path.exists("." + path):
                file["actions"] = {"download": {"href": "http://" + self.headers["Host"] + path}}
            else:
                file["error"] = {"code": 404, "message": "it does not exist"}
        self.send_response(200)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.end_headers()
        self.wfile.write(json.dumps({"objects": batch["objects"]}).encode())
    do_POST = do_GET
server = http.server.ThreadingHTTPServer(("", 80), Handler)
print("listening", flush=True)
server.serve_forever()
"#;

/// A host of the test's own, which serves Debian's packages at `/packages` and whatever is put in its folder.
pub struct Mirror {
    pub folder: PathBuf,
    server: Daemon,
    _host: Daemon,
}

impl Mirror {
    pub fn start() -> Self {
        let host = outside_host();
        let folder = scratch("mirror");
        std::os::unix::fs::symlink(built_images().join("packages"), folder.join("packages")).unwrap();
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &host.pid().to_string(), "/usr/bin/python3", "-c", FILE_SERVER]);
        let mut server = Daemon::spawn(command.current_dir(&folder));
        server.wait_until("the mirror listens", |server| {
            server.log().contains("listening").then_some(()).ok_or(())
        });
        Self { folder, server, _host: host }
    }

    fn packages_served(&self) -> usize {
        self.server.log().matches(".deb HTTP").count()
    }
}

fn built_images() -> PathBuf {
    std::env::var("HEARTH_TEST_IMAGES").unwrap().into()
}

/// A folder called `web`.
pub fn project(files: &[(&str, &str)]) -> PathBuf {
    let folder = scratch("project").join("web");
    write(&folder, files);
    folder
}

pub fn write(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }
}

fn page(path: &str) -> String {
    http_get(&format!("{URL}/{path}")).unwrap()
}

impl Cluster {
    /// What `hearth deploy` says on standard error. If it succeeds, it must print a URL and nothing else.
    pub fn try_deploy(&self, folder: &Path, flags: &str) -> Result<String, String> {
        let output = self.hearth_command(&format!("deploy {flags}")).current_dir(folder).output().unwrap();
        let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(
            printed.ends_with(".localhost:7080\n") && printed.lines().count() == 1,
            output.status.success(),
            "{printed}{said}"
        );
        if output.status.success() { Ok(said) } else { Err(said) }
    }

    #[track_caller]
    pub fn deploy(&self, folder: &Path, flags: &str) -> String {
        match self.try_deploy(folder, flags) {
            Ok(said) => said,
            Err(said) => panic!("the deploy failed:\n{said}"),
        }
    }

    fn create_image(&self, name: &str, spec: Value) {
        self.create("Image", name, spec);
    }

    #[track_caller]
    fn wait_for_image(&self, name: &str, reason: &str) -> Value {
        self.wait_until("images", name, reason)
    }

    /// The Image `debian`, which is this cluster's image with the mirror as its only source of packages.
    pub fn create_mirrored_base(&self) {
        let step = format!("echo 'deb [trusted=yes] http://{OUTSIDE}/packages ./' >/etc/apt/sources.list");
        self.create_image("debian", json!({"from": self.image, "run": [step]}));
    }

    /// Waits until those of builds and of earlier versions have gone.
    fn settled_machines(&self) -> Vec<Value> {
        let is_replica = |machine: &Value| {
            machine["status"]["phase"] == "Running"
                && machine["metadata"]["labels"]["hearth.dev/app"].is_string()
        };
        until(
            "only replicas are left",
            || self.api().items(MACHINES),
            |machines| machines.iter().all(is_replica),
        )
    }
}

#[track_caller]
pub fn assert_says(said: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| said.contains(part)), "not all of {parts:?} are in:\n{said}");
}
