//! `hearth dashboard`, and the streams that its plots come from. The page's own tests are in `api/dashboard/tests`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use hearth_testbed::{Daemon, isolated, output};
use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::fleet::{Fleet, TESTER};
use crate::harness::{Api, Cluster, Registry, Store, binary, guest_kernel, http_get, until};

/// Runs one file of the page's tests.
fn in_chromium(file: &str, fleet: Option<Value>) {
    let mut node = Command::new("node");
    node.args(["--test", "--test-reporter=tap", &format!("api/dashboard/tests/{file}.test.js")]);
    node.env("HEARTH_BINARY", binary().get_program());
    node.envs(fleet.map(|fleet| ("HEARTH_TEST_FLEET", fleet.to_string())));
    let said = output(&mut node).unwrap_or_else(|said| panic!("{said}"));
    assert!(said.contains("# fail 0") && !said.contains("# pass 0"), "{said}");
}

#[test]
fn the_page_shows_objects() {
    isolated(|| in_chromium("views", None));
}

#[test]
fn the_page_follows_the_cluster() {
    isolated(|| in_chromium("live", None));
}

#[test]
fn the_page_is_green_only_when_all_is_well() {
    isolated(|| in_chromium("health", None));
}

#[test]
fn the_page_shows_the_kinds_of_kubernetes() {
    isolated(|| in_chromium("kubernetes", None));
}

#[test]
fn the_page_carries_out_each_action() {
    isolated(|| in_chromium("actions", None));
}

#[test]
fn the_page_acts_only_on_what_it_showed() {
    isolated(|| in_chromium("stale", None));
}

#[test]
fn the_page_edits_beside_kubectl() {
    isolated(|| in_chromium("edit", None));
}

#[test]
fn the_page_has_a_terminal() {
    isolated(|| in_chromium("terminal", None));
}

#[test]
fn the_page_browses_files() {
    isolated(|| in_chromium("files", None));
}

#[test]
fn the_page_offers_only_what_its_user_may_do() {
    isolated(|| in_chromium("rights", None));
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn the_page_names_a_frozen_server_and_an_expired_certificate() {
    isolated(|| in_chromium("slow/outage", None));
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn the_page_works_on_a_fleet_with_microvms_a_registry_and_an_https_remote() {
    isolated(|| {
        let flags =
            format!("--vmm emulated --guest-kernel {} --insecure-registry {TESTER}:5000", guest_kernel());
        let fleet = Fleet::start_with("", &flags);
        let registry = Registry::start(None);
        let image = registry.push_built("busybox").replace(&registry.address, &format!("{TESTER}:5000"));
        let relay = format!("nc -ll -p 5000 -e busybox nc {}", registry.address.replace(':', " "));
        let _relay = Daemon::spawn(Command::new("busybox").args(relay.split(' ')));
        let description = json!({
            "kubeconfig": fleet.kubeconfig,
            "image": image,
            "address": TESTER,
            "serverProcess": fleet.servers[0].process.as_ref().unwrap().pid(),
            "agentProcess": fleet.nodes[1].agent.process.as_ref().unwrap().pid(),
        });
        in_chromium("slow/fleet", Some(description));
    });
}

#[test]
fn no_other_user_and_no_other_page_can_use_it() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        assert!(
            cluster
                .try_hearth("dashboard --listen 0.0.0.0:7090")
                .unwrap_err()
                .contains("must be a loopback address")
        );
        let start = |flags: &str| {
            let mut dashboard = Daemon::spawn(
                cluster.hearth_command(&format!("dashboard --no-open --json {flags}")).env_remove("SUDO_UID"),
            );
            let ready: Value =
                dashboard.wait_until("it listens", |dashboard| serde_json::from_str(&dashboard.log()));
            (ready["url"].as_str().unwrap().to_owned(), dashboard)
        };
        let (ours, _first) = start("");
        let (shared, _second) = start("--allow-user 4242");
        assert!(ours == "http://127.0.0.1:7090" && shared != ours);

        let code_within = |seconds: &str, user: &str, url: &str, headers: &[&str]| {
            let mut curl = Command::new("setpriv");
            curl.args([
                "--reuid",
                user,
                "curl",
                "-sS",
                "-m",
                seconds,
                "-o",
                "/dev/null",
                "-w",
                "%{http_code}",
                url,
            ]);
            let upgrade = [
                "Connection: Upgrade",
                "Upgrade: websocket",
                "Sec-WebSocket-Version: 13",
                "Sec-WebSocket-Key: c2l4dGVlbiBieXRlcyBvaw==",
            ];
            let (Ok(said) | Err(said)) =
                output(curl.args(upgrade.iter().chain(headers).flat_map(|header| ["-H", header])));
            said[..3].to_owned()
        };
        let code = |user: &str, url: &str, headers: &[&str]| code_within("60", user, url, headers);
        let socket = format!("{ours}/socket");
        let own = format!("Origin: {ours}");
        assert_eq!(
            [code("0", &ours, &[]), code("4242", &ours, &[]), code("4242", &shared, &[])],
            ["200", "403", "200"]
        );
        // A socket stays open until curl gives up.
        until("its own page gets a socket", || code_within("1", "0", &socket, &[&own]), |code| code == "101");
        for (user, headers) in [
            ("4242", &[&*own][..]),
            ("0", &[]),
            ("0", &["Origin: null"]),
            ("0", &["Origin: http://127.0.0.1:7080"]),
            ("0", &["Origin: http://site.example:7090", "Host: site.example:7090"]),
            ("0", &["Origin: http://web.default.localhost:7090", "Host: web.default.localhost:7090"]),
        ] {
            assert_eq!(code(user, &socket, headers), "403", "{user} {headers:?}");
        }
    });
}

/// The first line of a stream that passes. `meanwhile` runs before each is read.
fn first_sample(api: &Api, path: &str, meanwhile: impl Fn(), passes: impl Fn(&Value) -> bool) -> Value {
    let mut curl = api.curl("GET", path).arg("--no-buffer").stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(curl.stdout.take().unwrap()).lines();
    let found =
        lines.inspect(|_| meanwhile()).map(|line| serde_json::from_str(&line.unwrap()).unwrap()).find(passes);
    let _ = (curl.kill(), curl.wait());
    found.expect("the stream ended")
}

#[test]
fn rates_and_usage_are_streamed_and_never_stored() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.kubectl("apply -f manifests/hello.yaml");
        cluster.create_machine("busy", json!({"command": ["sh", "-c", "while :; do sleep 0.01; done"]}));
        // Its status is written once more when it has proved itself, some seconds after it runs.
        cluster.hearth("rollout status hello");
        cluster.wait_for("busy", "Running");
        let api = cluster.api();
        let ask = || drop(http_get("http://hello.default.localhost:7080").unwrap());
        let version = api.version();

        let rate = first_sample(&api, "/traffic", ask, |sample| {
            sample["apps"][0]["requestsPerSecond"].as_f64() > Some(0.0)
        });
        assert_eq!(
            json!([rate["apps"][0]["name"], rate["apps"][0]["failuresPerSecond"]]),
            json!(["hello", 0.0])
        );
        assert_eq!(first_sample(&api, "/traffic?namespace=other", ask, |_| true)["apps"], json!([]));
        first_sample(&api, "/traffic", || {}, |sample| sample["apps"] == json!([]));
        assert_eq!(api.send("POST", "/traffic", json!({"apps": []})).0, 405);

        let used = api.get(&format!("{MACHINES}/busy/usage"))["cpuSeconds"].as_f64();
        let later = first_sample(
            &api,
            &format!("{MACHINES}/busy/usage?follow=true"),
            || {},
            |sample| sample["cpuSeconds"].as_f64() > used,
        );
        assert!(later["memoryBytes"].as_u64() > Some(0) && later["time"].is_string(), "{later}");
        assert_eq!(
            [api.history(MACHINES, version), api.history("/apis/hearth.dev/v1/apps", version)],
            [[Value::Null; 0], []]
        );
    });
}
