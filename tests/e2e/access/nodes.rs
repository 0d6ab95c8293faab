//! What someone can do who has taken over a host, and has its certificate.

use hearth_testbed::isolated;
use hearth_types::Digest;
use serde_json::{Value, json};

use crate::harness::{Caller, Cluster, Store};

const OURS: &str = "/apis/hearth.dev/v1/namespaces/default";
const CORE: &str = "/api/v1/namespaces/default";

#[test]
fn a_node_reaches_only_its_own_and_what_its_placements_name() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        for name in ["named", "other"] {
            cluster.kubectl(&format!("create secret generic {name} --from-literal a=b"));
        }
        cluster.create_sandbox("box", json!({"envFrom": [{"secretRef": {"name": "named"}}]}));
        cluster.create_machine("elsewhere", json!({"command": ["true"], "hostSelector": {"a": "b"}, "envFrom": [{"secretRef": {"name": "other"}}]}));
        cluster.hearth("deploy manifests --name web --image host --port 3000 -- python3 -m http.server 3000");
        let built = cluster.kubectl("get image web -o jsonpath={.status.digest}");
        let stray = Digest::of(b"stray");
        cluster.api().write("PUT", &format!("{OURS}/images/web/blobs/{stray}"), "stray");
        cluster.create("Snapshot", "box", json!({"machine": "box"}));
        cluster.wait_until("snapshots", "box", "Ready");
        let node = Caller::new(&cluster.kubeconfig_of("hearth:node:host-1 --group hearth:nodes"));

        let leases = "/apis/coordination.k8s.io/v1/namespaces/hearth-hosts/leases";
        let hosts = "/apis/hearth.dev/v1/hosts";
        let table = [
            (200, "GET", format!("{CORE}/secrets/named"), Value::Null),
            (200, "GET", format!("{CORE}/secrets?fieldSelector=metadata.name%3Dnamed"), Value::Null),
            (403, "GET", format!("{CORE}/secrets/other"), Value::Null),
            (403, "GET", format!("{CORE}/secrets?fieldSelector=metadata.name!%3Dnamed"), Value::Null),
            (403, "GET", "/api/v1/secrets?fieldSelector=metadata.name%3Dnamed".into(), Value::Null),
            (403, "GET", format!("{CORE}/configmaps/named"), Value::Null),
            (200, "GET", format!("{OURS}/images/web/blobs/{built}"), Value::Null),
            (403, "GET", format!("{OURS}/images/web/blobs/{stray}"), Value::Null),
            (403, "PUT", format!("{OURS}/images/web/blobs/{stray}"), Value::Null),
            (200, "GET", format!("{OURS}/machines/box"), Value::Null),
            (404, "GET", format!("{OURS}/machines/elsewhere"), Value::Null),
            (200, "GET", format!("{OURS}/placements?fieldSelector=spec.host%3Dhost-1"), Value::Null),
            (403, "GET", format!("{OURS}/placements?fieldSelector=spec.host!%3Dhost-1"), Value::Null),
            (
                200,
                "PATCH",
                format!("{OURS}/machines/box/status?dryRun=All"),
                json!({"status": {"restarts": 1}}),
            ),
            (
                403,
                "PATCH",
                format!("{OURS}/machines/box/status"),
                json!({"status": {"address": "10.215.0.9"}}),
            ),
            (403, "PATCH", format!("{OURS}/machines/box"), json!({"spec": {"state": "Suspended"}})),
            (
                404,
                "PATCH",
                format!("{OURS}/machines/elsewhere/status"),
                json!({"status": {"host": "host-1"}}),
            ),
            (
                403,
                "PATCH",
                format!("{OURS}/placements/box"),
                json!({"spec": {"origin": {"name": "any", "uid": "1"}}}),
            ),
            (
                403,
                "PATCH",
                format!("{OURS}/placements/box"),
                json!({"metadata": {"labels": {"hearth.dev/saves": "changes"}}}),
            ),
            (403, "POST", format!("{OURS}/machines/box/guest/v1/exec/start"), json!({})),
            (403, "POST", hosts.into(), json!({"metadata": {"name": "host-2"}})),
            (403, "PATCH", format!("{hosts}/host-1"), json!({"metadata": {"finalizers": ["a.test/stay"]}})),
            (
                403,
                "POST",
                format!("{CORE}/events"),
                json!({"metadata": {"name": "a"}, "involvedObject": {}, "source": {"host": "host-2"}}),
            ),
            (
                403,
                "PATCH",
                format!("{OURS}/snapshots/box/status"),
                json!({"status": {"source": {"envFrom": [{"secretRef": {"name": "other"}}]}}}),
            ),
            (403, "POST", leases.into(), json!({"metadata": {"name": "host-2"}})),
            (200, "PATCH", format!("{leases}/host-1"), json!({})),
        ];
        for (wanted, method, path, body) in table {
            let (code, answer) = node.send(
                method,
                &path,
                if method == "PATCH" { "merge-patch+json" } else { "json" },
                if body.is_null() { String::new() } else { body.to_string() },
            );
            assert_eq!(code, wanted, "{method} {path}: {answer}");
        }
        cluster.hearth("delete machine box");
        assert_eq!(node.get(&format!("{CORE}/secrets/named")).0, 403);
    });
}
