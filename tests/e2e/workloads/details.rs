//! The parts of Pods and Services that fewer manifests use.

use std::process::Command;

use hearth_testbed::{isolated, output};
use serde_json::json;

use super::{idle, manifest, pod, server, shell};
use crate::harness::Certificate;
use crate::harness::{Cluster, Store, until};
use crate::machines::{other_writes, version};
use crate::scheduling::settled_host;

const PODS: &str = "/api/v1/namespaces/default/pods";

crate::on_both_stores!(a_pod_is_ready_after_three_commits);

/// Speaks just enough HTTP/2 to answer gRPC's health check. It is serving while /tmp/unready is not there.
const GRPC: &str = r#"
import os, signal, socket
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
def frame(kind, flags, stream, data):
    return len(data).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + data
listener = socket.create_server(("", 9000))
while True:
    connection, seen = listener.accept()[0], b""
    with connection:
        try:
            connection.sendall(frame(4, 0, 0, b""))
            while b"shop" not in seen and (more := connection.recv(999)):
                seen += more
            status = 2 if os.path.exists("/tmp/unready") else 1
            connection.sendall(frame(1, 4, 1, b"\x88") + frame(0, 1, 1, bytes([0, 0, 0, 0, 2, 8, status])))
            while connection.recv(999):
                pass
        except OSError:
            pass
"#;

/// Prints the port and the target of the first SRV record of its argument.
const SRV: &str = r#"
import socket, sys
name = b"".join(bytes([len(label)]) + label.encode() for label in sys.argv[1].split(".")) + b"\0"
asker = socket.socket(type=socket.SOCK_DGRAM)
asker.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0" + name + b"\0\x21\0\1", ("10.213.0.10", 53))
record = asker.recv(512)[12 + len(name) + 4 + 12 :]
print(int.from_bytes(record[4:6], "big"), record[7 : 7 + record[6]].decode())
"#;

#[test]
fn probes_speak_grpc_and_https() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = Certificate::new("DNS:any.test").folder;
        cluster.kubectl(&format!("create secret tls any --cert {0}/crt --key {0}/key", folder.display()));
        let mut https = shell(
            "https",
            "trap exit TERM; openssl s_server -www -accept 8443 -cert /tls/tls.crt -key /tls/tls.key & wait",
        );
        https["volumeMounts"] = json!([{"name": "tls", "mountPath": "/tls"}]);
        https["readinessProbe"] = json!({"httpGet": {"port": 8443, "scheme": "HTTPS"}, "periodSeconds": 1});
        let grpc = json!({
            "name": "grpc", "image": "host", "command": ["/usr/bin/python3", "-c", GRPC],
            "readinessProbe": {"grpc": {"port": 9000, "service": "shop"}, "periodSeconds": 1, "failureThreshold": 1},
        });
        cluster.apply(pod("probed", json!({"containers": [grpc, https], "volumes": [{"name": "tls", "secret": {"secretName": "any"}}]})));
        cluster.wait_for_pod("probed");
        cluster.in_pod("probed -c grpc", "touch /tmp/unready");
        until(
            "it is unready",
            || cluster.kubectl("describe pod probed"),
            |text| text.contains("does not say SERVING"),
        );
    });
}

#[test]
fn srv_records_name_ports_and_a_closed_namespace_is_closed_both_ways() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("closed");
        cluster.kubectl(r#"patch namespacepolicy closed --type merge -p {"spec":{"closed":true}}"#);
        for namespace in ["default", "closed"] {
            let port = json!({"name": "http", "port": 80, "targetPort": 8080});
            for mut object in [
                pod("web", json!({"containers": [server(namespace)]})),
                manifest("v1", "Service", "web", json!({"selector": {"app": "web"}, "ports": [port]})),
            ] {
                object["metadata"]["namespace"] = namespace.into();
                cluster.apply(object);
            }
        }
        for (own, other) in [("default", "closed"), ("closed", "default")] {
            let pod = format!("web -n {own}");
            until(
                "it reaches its own",
                || cluster.try_in_pod(&pod, &format!("curl -s --max-time 2 web.{own}")),
                |page| *page == Ok(format!("web {own}")),
            )
            .unwrap();
            cluster.wait_for_pod(&format!("web -n {other}"));
            let address = cluster.field(&format!("pod web -n {other}"), ".status.podIP");
            assert!(cluster.try_in_pod(&pod, &format!("curl -s --max-time 2 {address}:8080")).is_err());
        }
        let mut ask = cluster.kubectl_command("exec web -- /usr/bin/python3 -c");
        assert_eq!(output(ask.args([SRV, "_http._tcp.web.default.svc.cluster.local"])).unwrap(), "80 web\n");
    });
}

#[test]
fn a_review_says_what_another_may_do_and_a_toleration_passes_a_cordon() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.kubectl("create rolebinding ann --clusterrole=view --user=ann");
        let may = |verb: &str| {
            let spec = json!({"user": "ann", "resourceAttributes": {"verb": verb, "resource": "pods", "namespace": "default"}});
            let review =
                json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
            cluster.api().write("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"].clone()
        };
        assert_eq!([may("list"), may("delete")], [true, false]);

        cluster.kubectl("cordon host-1");
        let mut tolerant = idle();
        tolerant["tolerations"] = json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
        cluster.apply(pod("plain", idle()));
        cluster.apply(pod("tolerant", tolerant));
        cluster.wait_for_pod("tolerant");
        until(
            "the other says why it waits",
            || cluster.field("pod plain", ".status.conditions[0].message"),
            |message| message.contains("unschedulable"),
        );
    });
}

#[test]
fn after_a_reboot_a_pod_is_not_ready_until_it_has_been_prepared_again() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        let mut first = shell("first", "trap exit TERM; mkdir /work/once || { sleep 999 & wait; }");
        first["volumeMounts"] = json!([{"name": "work", "mountPath": "/work"}]);
        let mut spec = idle();
        spec["initContainers"] = json!([first]);
        spec["volumes"] = json!([{"name": "work", "emptyDir": {}}]);
        cluster.apply(pod("slow", spec));
        cluster.wait_for_pod("slow");
        cluster.down();
        cluster.start();
        cluster.wait_for_field("pod slow", ".status.initContainerStatuses[0].restartCount", "1");
        assert_eq!(cluster.field("pod slow", r#".status.conditions[?(@.type=="Ready")].status"#), "False");
        assert_eq!(cluster.field("pod slow", ".status.containerStatuses[0].state.running"), "");
    });
}

#[test]
fn ipc_lock_lifts_the_limit_or_says_why_not() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let mut spec = idle();
        spec["containers"][0]["securityContext"] = json!({"capabilities": {"add": ["IPC_LOCK"]}});
        cluster.apply(pod("locking", spec));
        cluster.wait_for_pod("locking");
        if output(Command::new("sh").args(["-c", "ulimit -l unlimited"])).is_ok() {
            assert_eq!(cluster.in_pod("locking", "ulimit -l"), "unlimited\n");
        } else {
            until(
                "it says why",
                || cluster.kubectl("describe pod locking"),
                |text| text.contains("lacks SYS_RESOURCE"),
            );
        }
    });
}

fn a_pod_is_ready_after_three_commits(store: Store) {
    let cluster = Cluster::up(store);
    let api = cluster.api();
    settled_host(&api);
    // The first also waits for what a new cluster still has to write.
    cluster.apply(pod("first", idle()));
    cluster.wait_for_pod("first");
    // A start that takes a second is reported on its way too, so on a busy computer it can take another try.
    let attempt = || {
        let start = api.version();
        let created =
            api.write("POST", PODS, json!({"metadata": {"generateName": "quick-"}, "spec": idle()}));
        cluster.wait_for_pod(created["metadata"]["name"].as_str().unwrap());
        let steps = [PODS, "/apis/hearth.dev/v1/placements"].map(|path| api.history(path, start));
        (other_writes(&api, start), steps)
    };
    let (writes, [pod, placement]) = until("a start is quick", attempt, |(_, [pod, _])| {
        let first_report = pod.iter().find(|event| event["object"]["status"]["containerStatuses"].is_array());
        first_report.is_some_and(|event| event["object"]["status"]["containerStatuses"][0]["ready"] == true)
    });
    assert_eq!(writes, Vec::from_iter(pod.iter().map(version)));
    assert_eq!(writes.len(), 3);
    assert_eq!(version(&placement[0]), writes[1]);
}
