//! From `kubectl apply` to a page through the gateway, and back to an empty host.

use std::collections::BTreeSet;
use std::process::Command;

use hearth_testbed::{HostState, eventually, isolated, output, run};
use serde_json::{Value, json};

use crate::harness::{Cluster, Registry, Store, http_get, in_microvm, until};

crate::in_both_isolations!(
    core: [
        the_gateway_passes_requests_whole_and_only_to_ready_machines,
    ],
    slow: [
        a_new_template_replaces_the_machines_and_a_broken_one_does_not,
    ],
);

pub const HELLO_URL: &str = "http://hello.default.localhost:7080";
pub const HELLO_PAGE: &str = "<h1>Hello from Hearth</h1>\n";
pub const MACHINES: &str = "/apis/hearth.dev/v1/namespaces/default/machines";

crate::on_both_stores!(
    and_as_microvms:
    the_hello_app_serves_its_page,
    a_debian_image_from_a_registry_serves_its_page,
    an_app_scales_heals_and_leaves_nothing_behind,
);

fn apply_hello(cluster: &Cluster) -> String {
    let manifest = include_str!("../../manifests/hello.yaml");
    let instead = format!("    image: {}\n    isolation: MicroVM\n", cluster.image);
    cluster.apply(if in_microvm() {
        manifest.replace("    image: host\n", &instead)
    } else {
        manifest.into()
    })
}

pub fn deploy_hello(cluster: &Cluster) {
    apply_hello(cluster);
    cluster.kubectl("wait --for=condition=Ready app/hello --timeout=60s");
    eventually("the gateway has heard of it", || http_get(HELLO_URL));
}

/// The IDs of the hello App's servers, or of the VMMs that they run in.
pub fn servers() -> Vec<String> {
    let pattern = if in_microvm() { "^[^ ]*qemu-system" } else { "^python3 -m http.server" };
    let found = output(Command::new("pgrep").args(["--full", pattern]));
    found.unwrap_or_default().lines().map(String::from).collect()
}

pub fn app(name: &str, replicas: u32, template: Value) -> Value {
    let spec = json!({"replicas": replicas, "expose": {}, "template": template});
    json!({"apiVersion": "hearth.dev/v1", "kind": "App", "metadata": {"name": name}, "spec": spec})
}

/// An App that serves nothing.
pub fn worker(name: &str, replicas: u32, template: Value) -> Value {
    let mut app = app(name, replicas, template);
    app["spec"]["expose"] = Value::Null;
    app
}

fn the_hello_app_serves_its_page(store: Store) {
    let cluster = Cluster::up(store);
    assert!(cluster.kubectl("version").contains("Client Version: v1.34."));
    deploy_hello(&cluster);
    assert_eq!(http_get(HELLO_URL).unwrap(), HELLO_PAGE);
    assert_eq!(cluster.kubectl("get app hello -o jsonpath={.status.url}"), HELLO_URL);
    assert!(apply_hello(&cluster).lines().all(|line| line.ends_with(" unchanged")));

    let machine = cluster.kubectl("get machines -o jsonpath={.items[0].metadata.name}");
    let reasons = || {
        cluster.kubectl(&format!(
            "get events --field-selector involvedObject.name={machine} -o jsonpath={{..reason}}"
        ))
    };
    until("each step has its Event", reasons, |reasons| {
        reasons.starts_with("Requested Placed") && reasons.ends_with("Running")
    });
}

fn a_debian_image_from_a_registry_serves_its_page(store: Store) {
    let registry = Registry::start(None);
    let cluster = Cluster::up(store);
    let image = registry.push_built("debian");
    cluster.apply(app("debian", 2, cluster.filled(json!({"image": image, "port": 80}))));
    cluster.kubectl("wait --for=condition=Ready app/debian --timeout=120s");
    let page = eventually("it serves", || http_get("http://debian.default.localhost:7080"));
    assert_eq!(page, "Hello from Debian\n");

    drop(registry);
    let script = "id -un; pwd; . /etc/os-release; echo $ID; stat -c %a /usr/bin/passwd; dpkg --status libc6 >/dev/null";
    assert_eq!(
        cluster.run("look", json!({"image": image, "command": ["bash", "-ec", script]})),
        "www-data\n/srv/www\ndebian\n4755\n"
    );
}

fn an_app_scales_heals_and_leaves_nothing_behind(store: Store) {
    let cluster = Cluster::up(store);
    let empty = HostState::read();
    deploy_hello(&cluster);
    for replicas in [5, 1] {
        cluster.kubectl(&format!("scale app/hello --replicas={replicas}"));
        cluster.kubectl("wait --for=condition=Ready app/hello --timeout=60s");
        assert_eq!(
            cluster.kubectl("get app hello -o jsonpath={.status.readyReplicas}"),
            replicas.to_string()
        );
        until("so many servers run", servers, |servers| servers.len() == replicas);
    }

    // First the command alone, and then the whole machine.
    let machine = cluster.kubectl("get machines -o jsonpath={.items[0].metadata.name}");
    let whole = if in_microvm() { "^[^ ]*qemu-system" } else { "^hearth-guest" };
    let before = servers();
    for restarts in [1, 2] {
        match restarts {
            1 => drop(cluster.try_exec(&machine, "pkill -KILL --full '^python3 -m http.server'")),
            _ => drop(run(&["kill", "-KILL", run(&["pgrep", "--full", whole]).trim()])),
        }
        let statuses = || {
            cluster
                .api()
                .items(MACHINES)
                .into_iter()
                .map(|mut machine| machine["status"].take())
                .collect::<Vec<_>>()
        };
        until("it is back", statuses, |all| {
            all.len() == 1 && all[0]["restarts"] == restarts && all[0]["conditions"][0]["status"] == "True"
        });
        assert_eq!(eventually("it serves again", || http_get(HELLO_URL)), HELLO_PAGE);
        assert_eq!(servers() == before, in_microvm() && restarts == 1, "a VMM outlasts only its command");
    }

    cluster.kubectl("delete app hello");
    until("its objects are gone", || cluster.kubectl("get machines,placements -o name"), String::is_empty);
    empty.assert_restored();
    assert_eq!(cluster.disks(), [""; 0].map(std::path::PathBuf::from));
    assert!(http_get(HELLO_URL).unwrap_err().contains("No App is served at hello.default.localhost"));
}

/// Answers with its host name, its VERSION, and what it was sent. It is ready unless `/fail` was asked for.
const ECHO: &str = r#"
import http.server, json, os, socket
class Echo(http.server.BaseHTTPRequestHandler):
    failing = False
    def do_GET(self):
        Echo.failing |= self.path == "/fail"
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.send_response(500 if self.path == "/ready" and Echo.failing else 200)
        self.end_headers()
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = dict(name=socket.gethostname(), version=os.environ["VERSION"], path=self.path, body=body, headers=headers)
        self.wfile.write(json.dumps(answer).encode())
    do_POST = do_GET
http.server.ThreadingHTTPServer(("", 8000), Echo).serve_forever()
"#;

fn echo(cluster: &Cluster, version: &str) -> Value {
    let readiness = json!({"httpGet": {"path": "/ready"}, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 10});
    let env = [json!({"name": "VERSION", "value": version})];
    app(
        "echo",
        2,
        cluster.filled(
            json!({"command": ["python3", "-c", ECHO], "env": env, "port": 8000, "readiness": readiness}),
        ),
    )
}

fn ask_echo(path: &str) -> Value {
    serde_json::from_str(&http_get(&format!("http://echo.default.localhost:7080{path}")).unwrap()).unwrap()
}

fn answers(field: &str) -> BTreeSet<String> {
    (0..6).map(|_| ask_echo("/")[field].as_str().unwrap().to_owned()).collect()
}

fn the_gateway_passes_requests_whole_and_only_to_ready_machines() {
    let cluster = Cluster::up(Store::Embedded);
    cluster.apply(echo(&cluster, "1"));
    cluster.kubectl("wait --for=condition=Ready app/echo --timeout=60s");
    eventually("it serves", || http_get("http://echo.default.localhost:7080"));
    until("both replicas answer", || answers("name"), |names| names.len() == 2);

    let url = "http://Echo.Default.localhost:7080/a%20b?c=d";
    let forged = ["-H", "X-Forwarded-For: 203.0.113.9", "-H", "Connection: x-private", "-H", "X-Private: 1"];
    let seen: Value =
        serde_json::from_str(&run(
            &[&["curl", "-fsS", "--ipv4", "--data", "some=body", url], &forged[..]].concat()
        ))
        .unwrap();
    assert_eq!(
        [&seen["path"], &seen["body"], &seen["headers"]["x-forwarded-for"]],
        ["/a%20b?c=d", "some=body", "127.0.0.1"]
    );
    assert_eq!(seen["headers"].get("x-private"), None);

    let failing = ask_echo("/fail")["name"].as_str().unwrap().to_owned();
    cluster.wait_for(&failing, "NotReady");
    until(
        "only the ready one answers",
        || answers("name"),
        |names| names.len() == 1 && !names.contains(&failing),
    );
    ask_echo("/fail");
    let refusal = || http_get("http://echo.default.localhost:7080").err().unwrap_or_default();
    until("none is ready", refusal, |page| page.contains("has no ready Machine") && page.contains("503"));
}

fn a_new_template_replaces_the_machines_and_a_broken_one_does_not() {
    let cluster = Cluster::up(Store::Embedded);
    for version in ["1", "2"] {
        cluster.apply(echo(&cluster, version));
        cluster.kubectl("wait --for=condition=Ready app/echo --timeout=60s");
        // The wait is for the new generation, so no old Machine is in the App by now.
        assert_eq!(
            cluster.kubectl("get app echo -o jsonpath={.status.updatedReplicas}/{.status.replicas}"),
            "2/2"
        );
        until(
            "only this version answers",
            || answers("version"),
            |versions| *versions == [version.to_owned()].into(),
        );
    }
    let mut broken = echo(&cluster, "3");
    broken["spec"]["template"]["command"] = json!(["pyhton3"]);
    cluster.apply(broken);
    cluster.kubectl("wait --for=condition=Stalled app/echo --timeout=60s");
    assert!(cluster.kubectl("get app echo").contains("CommandNotFound"));
    assert_eq!(answers("version"), ["2".to_owned()].into());
}

#[test]
fn every_example_manifest_gets_ready() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.kubectl("apply -f manifests");
        cluster.kubectl("wait --for=condition=Ready apps --all --timeout=60s");
        cluster.wait_for("greeter", "Succeeded");
        cluster.kubectl("wait --for=condition=Ready images,snapshots,tasks,volumes --all --timeout=60s");
        cluster.wait_for("workbench-copy", "Running");
        assert_eq!(cluster.exec("workbench", "pwd"), "/work\n");
        assert_eq!(cluster.hearth("logs greeter"), "Good morning, Ada. The key has 7 bytes.\n");
    });
}
