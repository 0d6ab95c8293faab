//! How Pods reach each other, and how they are kept apart.

use hearth_testbed::isolated;
use serde_json::{Value, json};

use super::{idle, manifest, pod, server, workload};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Store, http_get, until};

const FETCH: &str = "curl -sS --max-time 2";
/// For a call that is made only once, and must succeed.
const PATIENT_FETCH: &str = "curl -sS --max-time 30";

fn service(name: &str, mut spec: Value) -> Value {
    spec["selector"] = json!({"app": "web"});
    spec["ports"] = json!([
        {"name": "http", "port": 80, "targetPort": "http"},
        {"name": "echo", "port": 7, "targetPort": 8080, "protocol": "UDP"},
    ]);
    manifest("v1", "Service", name, spec)
}

fn with_server_and_client() -> Cluster {
    let cluster = Cluster::up(Store::Embedded);
    cluster.apply(pod("web", json!({"hostname": "web", "subdomain": "each", "containers": [server("one")]})));
    cluster.apply(pod("client", idle()));
    cluster.wait_for_pod("web");
    cluster.wait_for_pod("client");
    cluster
}

#[track_caller]
fn wait_for_output(cluster: &Cluster, pod: &str, script: &str, expected: &str) {
    until(script, || cluster.try_in_pod(pod, script), |output| output.as_deref() == Ok(expected)).unwrap();
}

#[test]
fn services_of_each_type_lead_to_their_pods() {
    isolated(|| {
        let cluster = with_server_and_client();
        cluster.apply(service("web", json!({"type": "NodePort"})));
        cluster.apply(service("each", json!({"clusterIP": "None"})));
        cluster.kubectl("create service externalname alias --external-name web.default.svc.cluster.local");
        for target in ["web", "web.default.svc.cluster.local", "each:8080", "web.each:8080", "alias"] {
            wait_for_output(&cluster, "client", &format!("{FETCH} {target}"), "web one");
        }
        assert_eq!(
            cluster.in_pod("web", &format!("{PATIENT_FETCH} web.default")),
            "web one",
            "a Pod reaches its own Service"
        );
        let datagram = r#"/usr/bin/python3 -c '
import socket
udp = socket.socket(type=socket.SOCK_DGRAM); udp.settimeout(30); udp.connect(("web", 7)); udp.send(b"?"); print(udp.recv(99).decode())'"#;
        assert_eq!(cluster.in_pod("client", datagram), "web one\n");
        let address = cluster.field("service web", ".spec.clusterIP");
        assert_says(
            &cluster.in_pod("client", &format!("getent hosts {address}")),
            &["web.default.svc.cluster.local"],
        );

        let port = cluster.field("service web", ".spec.ports[0].nodePort");
        let host = cluster.field("pod web", ".status.hostIP");
        assert_eq!(http_get(&format!("http://{host}:{port}")), Ok("web one".into()));

        cluster.in_pod("web", "touch /tmp/unready");
        wait_for_output(&cluster, "client", &format!("{FETCH} web 2>/dev/null; echo $?"), "7\n");
    });
}

#[test]
fn a_rollout_fails_no_request() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.apply(workload("Deployment", "web", json!({"containers": [server("one")]})));
        cluster.apply(service("web", json!({})));
        cluster.apply(pod("client", idle()));
        cluster.wait_for_pod("client");
        wait_for_output(&cluster, "client", &format!("{FETCH} web | cut -d' ' -f2"), "one\n");
        let load = "until [ -e /tmp/stop ]; do curl -sS --max-time 20 web 2>&1 | cut -d' ' -f2-; touch /tmp/begun; done | uniq";
        std::thread::scope(|scope| {
            let answers = scope.spawn(|| cluster.in_pod("client", load));
            wait_for_output(&cluster, "client", "ls /tmp/begun", "/tmp/begun\n");
            cluster.kubectl("set env deployment/web VERSION=two");
            cluster.wait_for_field("pods -l app=web", ".items[*].spec.containers[0].env[0].value", "two");
            cluster.in_pod("client", "touch /tmp/stop");
            let answers = answers.join().unwrap();
            assert!(answers.lines().all(|answer| ["one", "two"].contains(&answer)), "{answers}");
            assert!(answers.ends_with("two\n"), "{answers}");
        });
    });
}

#[test]
fn pods_meet_across_namespaces_until_a_policy_parts_them_and_machines_stay_apart() {
    isolated(|| {
        let cluster = with_server_and_client();
        cluster.apply(service("web", json!({})));
        cluster.create_namespace("other");
        let mut stranger = pod("stranger", idle());
        stranger["metadata"]["namespace"] = "other".into();
        cluster.apply(stranger);
        let outcome = |target: &str| format!("{FETCH} {target} 2>/dev/null || echo -n unreachable");
        wait_for_output(&cluster, "stranger -n other", &outcome("web.default"), "web one");

        cluster.create_machine("machine", json!({"command": server("two")["command"]}));
        cluster.wait_for("machine", "Running");
        let machine = format!("{}:8080", cluster.field("machine machine", ".status.address"));
        wait_for_output(&cluster, "client", &outcome(&machine), "machine ");
        assert_eq!(cluster.in_pod("stranger -n other", &outcome(&machine)), "unreachable");

        let from_client = json!({"from": [{"podSelector": {"matchLabels": {"app": "client"}}}], "ports": [{"port": "http"}]});
        let policy = json!({"podSelector": {"matchLabels": {"app": "web"}}, "ingress": [from_client]});
        cluster.apply(manifest("networking.k8s.io/v1", "NetworkPolicy", "web", policy));
        wait_for_output(&cluster, "stranger -n other", &outcome("web.default"), "unreachable");
        assert_eq!(cluster.in_pod("client", &format!("{PATIENT_FETCH} web")), "web one");
        cluster.kubectl("label pod client app=former --overwrite");
        wait_for_output(&cluster, "client", &outcome("web"), "unreachable");
        cluster.kubectl("delete networkpolicy web");
        wait_for_output(&cluster, "stranger -n other", &outcome("web.default"), "web one");

        let silent = json!({"podSelector": {"matchLabels": {"app": "former"}}, "policyTypes": ["Egress"]});
        cluster.apply(manifest("networking.k8s.io/v1", "NetworkPolicy", "silent", silent));
        wait_for_output(&cluster, "client", &outcome(&machine), "unreachable");
    });
}
