//! Pulls from a registry that behaves as public ones do, and images that other runtimes take.

use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{Daemon, free_port, isolated, scratch};
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Registry, Store, until};
use crate::images::{OURS, busybox};

/// Stands before a registry. It wants a token, sends blobs elsewhere, and notes each request. The file `fault` says what goes wrong.
const FRONT: &str = r#"
import http.server, sys, urllib.error, urllib.request
port, registry = sys.argv[1:]
class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, status, headers={}, body=b"", length=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": length or len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
    def do_GET(self):
        fault = open("fault").read()
        if self.path.startswith("/token"):
            return self.answer(503) if fault == "token" else self.answer(200, body=b'{"token": "t"}')
        is_signed = self.path.startswith("/signed")
        if not is_signed and self.headers["Authorization"] != "Bearer t":
            return self.answer(401, {"WWW-Authenticate": f'Bearer realm="http://127.0.0.1:{port}/token",service="front"'})
        print(self.command, self.path, self.headers["Range"], file=open("requests", "a"))
        if fault == "quota":
            return self.answer(429, {"Retry-After": 3600})
        if "/blobs/" in self.path and not is_signed:
            return self.answer(307, {"Location": f"/signed{self.path}?signature=hunter2"})
        if is_signed and fault == "cdn":
            return self.answer(403)
        headers = {name: self.headers[name] for name in ("Accept", "Range") if self.headers[name]}
        url = f"http://{registry}" + self.path.removeprefix("/signed").split("?")[0]
        try:
            found = urllib.request.urlopen(urllib.request.Request(url, headers=headers, method=self.command))
        except urllib.error.HTTPError as error:
            found = error
        body = found.read()
        kept = {name: found.headers[name] for name in ("Content-Type", "Docker-Content-Digest") if found.headers[name]}
        self.answer(found.status, kept, body[:300_000] if fault == "breaks" else body, len(body))
    do_HEAD = do_GET
http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
"#;

struct Front {
    address: String,
    folder: PathBuf,
    _process: Daemon,
}

impl Front {
    fn before(registry: &Registry) -> Self {
        let folder = scratch("front");
        let port = free_port().to_string();
        let address = format!("127.0.0.1:{port}");
        let mut process = Daemon::spawn(
            Command::new("python3").args(["-c", FRONT, &port, &registry.address]).current_dir(&folder),
        );
        process.wait_until("it listens", |_| std::net::TcpStream::connect(&address));
        let front = Self { address, folder, _process: process };
        front.fail("");
        front
    }

    fn fail(&self, fault: &str) {
        // A request that read the file while it was empty would meet no fault.
        let next = self.folder.join("next");
        std::fs::write(&next, fault).unwrap();
        std::fs::rename(next, self.folder.join("fault")).unwrap();
    }

    /// How many requests have had all of these words.
    fn count(&self, words: &[&str]) -> usize {
        let requests = std::fs::read_to_string(self.folder.join("requests")).unwrap_or_default();
        requests.lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
    }
}

fn echo(image: String) -> serde_json::Value {
    json!({"image": image, "restart": "Never", "command": ["/busybox", "echo", "ran"]})
}

fn message(cluster: &Cluster, name: &str) -> String {
    cluster.kubectl(&format!("get machine {name} -o jsonpath={{.status.conditions[0]}}"))
}

#[test]
fn trouble_is_named_and_costs_no_quota_and_a_broken_download_goes_on() {
    isolated(|| {
        let registry = Registry::start(None);
        let front = Front::before(&registry);
        registry.push_layers("app", "latest", OURS, &[(&busybox(), "gzip")]);
        registry.push_layers("foreign", "1", "s390x", &[(&busybox(), "gzip")]);
        let cluster = Cluster::up(Store::Embedded);

        front.fail("token");
        cluster.create_machine("first", echo(format!("{}/app", front.address)));
        let says = |words: &str| until(words, || message(&cluster, "first"), |said| said.contains(words));
        assert_says(&says("token service answered with the status 503"), &["ImagePullFailed"]);
        front.fail("cdn");
        let said = says("the server that has its layers answered with the status 403");
        assert!(said.contains("ImagePullFailed") && !said.contains("hunter2"), "{said}");
        front.fail("breaks");
        cluster.wait_for("first", "Succeeded");
        assert_eq!(front.count(&["/signed", "bytes=300000-"]), 1);

        until(
            "the tag is looked up again",
            || cluster.run(&format!("run-{}", fastrand::u32(..)), echo(format!("{}/app", front.address))),
            |_| front.count(&["HEAD", "/app/"]) > 3,
        );
        assert_eq!(front.count(&["GET", "/app/manifests/"]), 1);

        cluster.create_machine("foreign", echo(format!("{}/foreign:1", front.address)));
        until("it is tried again", || front.count(&["HEAD", "/foreign/"]), |count| *count >= 3);
        assert_eq!(front.count(&["GET", "/foreign/manifests/"]), 1);

        front.fail("quota");
        for name in ["one", "two"] {
            cluster.create_machine(name, echo(format!("{}/limited:1", front.address)));
            until(
                "it waits",
                || message(&cluster, name),
                |said| said.contains("429") && said.contains("3600 s"),
            );
            std::thread::sleep(std::time::Duration::from_millis(1100));
        }
        assert_eq!(front.count(&["/limited/"]), 1);
    });
}

#[test]
fn a_mirror_is_asked_first_and_the_registry_for_what_it_lacks() {
    isolated(|| {
        let registry = Registry::start(None);
        let mirror = Registry::start(None);
        let front = Front::before(&registry);
        mirror.push_layers("library/small", "1", OURS, &[(&busybox(), "gzip")]);
        mirror.push_layers("both", "1", OURS, &[(&busybox(), "gzip")]);
        registry.push_layers("rare", "1", OURS, &[(&busybox(), "gzip")]);
        let flag = format!("--registry-mirror http://{0},{1}=http://{0}", mirror.address, front.address);
        let cluster = Cluster::up_with(Store::Embedded, &flag);
        assert_eq!(cluster.run("hub", echo("small:1".into())), "ran\n");
        assert_eq!(cluster.run("both", echo(format!("{}/both:1", front.address))), "ran\n");
        assert_eq!(front.count(&[]), 0);
        assert_eq!(cluster.run("rare", echo(format!("{}/rare:1", front.address))), "ran\n");
    });
}

#[test]
fn an_odd_configuration_in_an_index_within_an_index_runs() {
    isolated(|| {
        let registry = Registry::start(None);
        let config = json!({
            "Entrypoint": [""],
            "Cmd": ["/busybox", "sh", "-c", "echo written > /vol/file && /busybox cat /vol/file"],
            "Volumes": {"/vol": {}},
        });
        let mut entry =
            registry.push_configured("odd", "build", std::env::consts::ARCH, config, &[(&busybox(), "gzip")]);
        entry.as_object_mut().unwrap().remove("platform");
        for tag in ["inner", "1"] {
            let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [entry]});
            entry = registry.push_manifest("odd", tag, &index);
        }
        let image = format!("{}/odd:1", registry.address);
        let cluster = Cluster::up(Store::Embedded);
        assert_eq!(cluster.run("machine", json!({"image": image})), "written\n");
        let container =
            json!({"name": "odd", "image": image, "securityContext": {"readOnlyRootFilesystem": true}});
        cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": {"restartPolicy": "Never", "containers": [container]}}));
        cluster.kubectl("wait pod/pod --for=jsonpath={.status.phase}=Succeeded --timeout=60s");
    });
}
