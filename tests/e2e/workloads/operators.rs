//! What operators bring with them: webhooks and roles.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_testbed::isolated;
use serde_json::json;

use super::{idle, pod, workload};
use crate::deploy::assert_says;
use crate::harness::Certificate;
use crate::harness::{Cluster, Store, until};

/// At `/mutate` it labels each object with who has sent it. At any other path it refuses what has the label `locked`.
const WEBHOOK: &str = r#"
import base64, http.server, json, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = review["response"] = {"uid": request["uid"], "allowed": True}
        if self.path == "/mutate":
            patch = [{"op": "add", "path": "/metadata/labels/by", "value": request["userInfo"]["username"].split(":")[-1]}]
            response.update(patch=base64.b64encode(json.dumps(patch).encode()).decode(), patchType="JSONPatch")
        elif "locked" in (request["oldObject"] or {}).get("metadata", {}).get("labels", {}):
            response.update(allowed=False, status={"code": 403, "message": f"no {request['operation']}"})
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
server = http.server.ThreadingHTTPServer(("", 8443), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"#;

#[test]
fn webhooks_in_a_pod_change_and_refuse_objects() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = Certificate::new("DNS:hook.default.svc").folder;
        let bundle = BASE64_STANDARD.encode(std::fs::read(folder.join("crt")).unwrap());
        cluster.kubectl(&format!("create secret tls hook --cert {0}/crt --key {0}/key", folder.display()));
        let container = json!({
            "name": "hook", "image": "host", "command": ["/usr/bin/python3", "-c", WEBHOOK],
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}], "readinessProbe": {"tcpSocket": {"port": 8443}, "periodSeconds": 1},
        });
        let hook = pod(
            "hook",
            json!({"containers": [container], "volumes": [{"name": "tls", "secret": {"secretName": "hook"}}]}),
        );
        for (kind, path, operations) in
            [("Mutating", "/mutate", json!(["CREATE"])), ("Validating", "/validate", json!(["*"]))]
        {
            let webhook = json!({
                "name": "hook.example.test", "sideEffects": "None", "admissionReviewVersions": ["v1"],
                "clientConfig": {"service": {"namespace": "default", "name": "hook", "path": path}, "caBundle": bundle},
                "rules": [{"operations": operations, "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}],
                "objectSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["hook"]}]},
            });
            cluster.apply(json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": "hook"}, "webhooks": [webhook],
        }));
        }
        assert_says(
            &cluster.try_apply(pod("mine", idle())).unwrap_err(),
            &["failed calling webhook", "not found"],
        );

        cluster.apply(hook);
        cluster.kubectl("expose pod hook --port 443 --target-port 8443");
        until("the webhook answers", || cluster.try_apply(pod("mine", idle())), Result::is_ok).unwrap();
        assert_eq!(cluster.field("pod mine", ".metadata.labels.by"), "admin");
        cluster.apply(workload("Deployment", "web", idle()));
        cluster.wait_for_field("pods -l app=web", ".items[*].metadata.labels.by", "workloads");
        cluster.kubectl("label pod mine locked=yes");
        assert_says(
            &cluster.try_kubectl("label pod mine a=b").unwrap_err(),
            &["denied the request: no UPDATE"],
        );
        assert_says(&cluster.try_kubectl("delete pod mine").unwrap_err(), &["denied the request: no DELETE"]);
        cluster.kubectl("delete validatingwebhookconfiguration hook");
        cluster.kubectl("delete pod mine");
    });
}

#[test]
fn a_labelled_role_adds_to_the_built_in_ones_until_it_is_deleted() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.kubectl("create rolebinding ada --clusterrole edit --user ada");
        cluster.kubectl("create clusterrole hosts --verb create --resource resourcequotas");
        let may =
            |cluster: &Cluster| cluster.try_kubectl("auth can-i create resourcequotas --as ada").is_ok();
        assert!(!may(&cluster));
        cluster.kubectl("label clusterrole hosts rbac.authorization.k8s.io/aggregate-to-view=true");
        until("edit has it, by way of view", || may(&cluster), |may| *may);
        cluster.kill();
        cluster.start();
        assert!(may(&cluster));
        cluster.kubectl("delete clusterrole hosts");
        until("it has lost it", || may(&cluster), |may| !*may);
    });
}
