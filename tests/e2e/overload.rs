//! Floods, slow clients, and input past the limits.

use std::io::Write;
use std::process::{Child, Stdio};

use hearth_testbed::{isolated, output};
use serde_json::{Value, json};

use crate::deploy::assert_says;
use crate::harness::{Api, Caller, Cluster, Store, until};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// A request whose body starts, and then does not go on.
fn stuck(api: &Api) -> Child {
    let mut curl = api.curl("POST", MAPS);
    let mut child = curl
        .args(["--upload-file", "."])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child.stdin.as_mut().unwrap().write_all(b"{").unwrap();
    child
}

#[test]
fn a_flood_gets_429_and_holds_up_neither_leases_nor_the_administrator() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--max-requests 2");
        cluster.kubectl("create serviceaccount robot");
        cluster.kubectl("create rolebinding robot --clusterrole edit --serviceaccount default:robot");
        let mut user = cluster.api();
        user.token = cluster.kubectl("create token robot").trim().into();
        let mut flood = Vec::new();
        let try_one_more = || {
            flood.push(stuck(&user));
            output(user.curl("GET", MAPS).arg("--include")).unwrap()
        };
        assert_says(
            &until("it refuses", try_one_more, |answer| answer.contains(" 429")),
            &["retry-after: 1", "TooManyRequests"],
        );

        let lease = json!({"metadata": {"name": "far"}, "spec": {"holderIdentity": "far"}});
        user.write("POST", "/apis/coordination.k8s.io/v1/namespaces/default/leases", &lease);
        let node = Caller::new(&cluster.kubeconfig_of("hearth:node:far --group hearth:nodes"));
        assert_eq!(
            node.send("POST", "/apis/coordination.k8s.io/v1/namespaces/hearth-hosts/leases", "json", &lease)
                .0,
            201
        );
        assert_eq!([cluster.api().send("GET", MAPS, "").0, user.send("GET", MAPS, "").0], [200, 429]);
        for request in flood.iter_mut() {
            request.kill().unwrap();
            request.wait().unwrap();
        }
        until("it has room again", || user.send("GET", MAPS, "").0, |code| *code == 200);
    });
}

#[test]
fn slow_clients_are_dropped_and_hold_up_nobody() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--client-deadline 2s");
        let api = cluster.api();
        let caller = Caller::new(&cluster.kubeconfig());
        let mut sender = stuck(&api);
        let from = format!("?watch=true&resourceVersion={}", api.version());
        // Nobody reads what these print.
        let deaf = ["--http1.1", "--http2"].map(|version| {
            api.curl("GET", &format!("{MAPS}{from}")).arg(version).stdout(Stdio::piped()).spawn().unwrap()
        });
        let mut lively = api.watch(MAPS, &format!("resourceVersion={}", api.version()));
        let metrics = || api.get("/metrics").as_str().unwrap().to_owned();
        for number in (0..).take_while(|_| !metrics().contains("hearth_dropped_readers_total 2")) {
            assert!(number < 200, "they are never dropped");
            let map =
                json!({"metadata": {"name": format!("m{number}")}, "data": {"a": "x".repeat(1_000_000)}});
            assert_eq!(caller.send("POST", MAPS, "json", &map).0, 201);
            assert_eq!(lively.next().unwrap()["object"]["metadata"]["name"], map["metadata"]["name"]);
        }
        assert!(deaf.into_iter().all(|watcher| !watcher.wait_with_output().unwrap().status.success()));
        until(
            "the sender is refused",
            || cluster.audit_log(),
            |log| log.iter().any(|line| line["code"] == 408),
        );
        drop((sender.kill(), sender.wait()));
    });
}

#[test]
fn input_past_each_limit_is_refused_and_leaves_memory_flat() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let api = cluster.api();
        let caller = Caller::new(&cluster.kubeconfig());
        api.write("POST", MAPS, json!({"metadata": {"name": "a"}, "data": {"k": "x".repeat(1000)}}));
        let aliases = String::from_iter(
            (1..40).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}]\n", level - 1)),
        );
        let copies = Value::from_iter(
            (0..4000).map(|n| json!({"op": "copy", "from": "/data", "path": format!("/data/{n}")})),
        );
        let finalizers = Value::from_iter((0..20_000).map(|n| format!("a.test/{n}")));
        let cases = [
            ("apply-patch+yaml", format!("k0: &k0 text\n{aliases}"), 400, "6 MiB"),
            ("apply-patch+yaml", "[".repeat(1_000_000), 400, "100"),
            ("merge-patch+json", r#"{"a":"#.repeat(200_000), 400, "limit of 100"),
            ("merge-patch+json", " ".repeat(4 << 20), 413, "3 MiB"),
            ("json-patch+json", copies.to_string(), 413, "3 MiB"),
            (
                "json-patch+json",
                json!(vec![json!({"op": "remove", "path": "/a"}); 5001]).to_string(),
                413,
                "5000",
            ),
            (
                "strategic-merge-patch+json",
                json!({"metadata": {"finalizers": finalizers}}).to_string(),
                413,
                "1000",
            ),
        ];
        let peak_mebibytes = || {
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", cluster.process.as_ref().unwrap().pid()))
                    .unwrap();
            status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
                >> 10
        };
        let before = peak_mebibytes();
        for (media_type, body, code, words) in cases.iter().cycle().take(3 * cases.len()) {
            let (answered, status) =
                caller.send("PATCH", &format!("{MAPS}/a?fieldManager=a"), media_type, body);
            assert!(
                answered == *code && status["message"].as_str().unwrap().contains(words),
                "{media_type}: {answered} {status}"
            );
        }
        assert!(peak_mebibytes() < before + 100, "from {before} to {} MiB", peak_mebibytes());
    });
}
