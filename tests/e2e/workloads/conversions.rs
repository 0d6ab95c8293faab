//! A CustomResourceDefinition whose versions differ, with a webhook that converts between them.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_testbed::{Daemon, isolated};
use serde_json::{Value, json};

use super::manifest;
use crate::deploy::assert_says;
use crate::harness::Certificate;
use crate::harness::{Cluster, Store};

/// `v1` has an `address`, and `v2` a `host` and a `port`.
const WEBHOOK: &str = r#"
import http.server, json, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        for each in request["objects"]:
            spec = each["spec"]
            each["apiVersion"] = request["desiredAPIVersion"]
            each["metadata"]["name"] = "renamed"
            if "address" in spec:
                each["spec"] = dict(zip(["host", "port"], spec["address"].split(":")))
            else:
                each["spec"] = {"address": spec["host"] + ":" + spec["port"]}
        review["response"] = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": request["objects"]}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("crt", "key")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8443), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"#;

fn version(name: &str, fields: &[&str]) -> Value {
    let properties = Value::from_iter(fields.iter().map(|field| (*field, json!({"type": "string"}))));
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
    json!({"name": name, "served": true, "storage": name == "v1", "schema": {"openAPIV3Schema": schema}})
}

#[test]
fn every_verb_goes_through_the_webhook_and_nothing_is_stored_without_it() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let folder = Certificate::new("IP:127.0.0.1").folder;
        let mut webhook = Daemon::spawn(Command::new("python3").args(["-c", WEBHOOK]).current_dir(&folder));
        webhook.wait_until("it listens", |_| std::net::TcpStream::connect("127.0.0.1:8443"));
        let config = json!({"url": "https://127.0.0.1:8443", "caBundle": BASE64_STANDARD.encode(std::fs::read(folder.join("crt")).unwrap())});
        let spec = json!({
            "group": "example.test", "scope": "Namespaced", "names": {"kind": "Link", "plural": "links"},
            "versions": [version("v1", &["address"]), version("v2", &["host", "port"])],
            "conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config}},
        });
        cluster.apply(manifest(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "links.example.test",
            spec,
        ));
        cluster.apply(manifest("example.test/v1", "Link", "old", json!({"address": "a:1"})));
        let api = cluster.api();
        let mut watch = api.watch("/apis/example.test/v2/links", "");
        // The watch has begun once it has sent what exists.
        let existing = watch.next().unwrap();
        cluster.apply(manifest("example.test/v2", "Link", "new", json!({"host": "b", "port": "2"})));
        cluster.kubectl(r#"patch links.v2.example.test old --type merge -p {"spec":{"port":"3"}}"#);

        assert_eq!(cluster.field("links.v1.example.test", ".items[*].spec.address"), "b:2 a:3");
        assert_eq!(cluster.field("links.v2.example.test", ".items[*].spec.host"), "b a");
        assert_eq!(cluster.field("links.v2.example.test new", ".metadata.name"), "new");
        let events = std::iter::once(existing).chain(watch.by_ref().take(2));
        let ports = Vec::from_iter(events.map(|event| event["object"]["spec"]["port"].clone()));
        assert_eq!(ports, ["1", "2", "3"]);
        cluster.kubectl("delete links.v2.example.test new");

        drop(webhook);
        let refusal = cluster
            .try_apply(manifest("example.test/v2", "Link", "third", json!({"host": "c", "port": "4"})))
            .unwrap_err();
        assert_says(&refusal, &["conversion webhook"]);
        assert_eq!(cluster.field("links.v1.example.test", ".items[*].spec.address"), "a:3");
        cluster.kubectl("delete crd links.example.test --timeout=60s");
    });
}
