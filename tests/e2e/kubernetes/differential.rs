//! The same requests to Hearth and to Kubernetes. What is evened out here is listed in docs/kubernetes.md.

use std::collections::{BTreeSet, HashMap};

use hearth_testbed::{eventually, isolated};
use http::header;
use serde_json::{Value, json};

use super::reference::{Reference, WIDGETS};
use super::requests::{KINDS, Kind, Request, UID, VERSION};
use crate::harness::{Caller, Cluster, Store};

const SEEDS: u64 = 1;
const REQUESTS: usize = 150;
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// One server's part in one sequence.
struct Side<'a> {
    /// Requests go to each in turn.
    callers: &'a [Caller],
    turn: usize,
    path: String,
    start: String,
    /// UIDs and versions are the server's own, and are compared by the order in which they came.
    numbers: HashMap<String, usize>,
}

impl<'a> Side<'a> {
    fn new(callers: &'a [Caller], kind: &Kind, namespace: &str) -> Self {
        let created =
            callers[0].send("POST", "/api/v1/namespaces", "json", json!({"metadata": {"name": namespace}})).1;
        Self {
            callers,
            turn: 0,
            path: kind.path(namespace),
            start: created["metadata"]["resourceVersion"].as_str().unwrap().into(),
            numbers: HashMap::new(),
        }
    }

    fn caller(&self) -> &'a Caller {
        &self.callers[self.turn % self.callers.len()]
    }

    fn live(&self, name: &str) -> Value {
        self.caller().get(&format!("{}/{name}", self.path)).1["metadata"].take()
    }

    fn send(&mut self, Request { method, name, rest, media_type, body }: &Request) -> Value {
        self.turn += 1;
        let live = if body.contains('@') { self.live(name) } else { Value::Null };
        let body = body
            .replace(VERSION, live["resourceVersion"].as_str().unwrap_or("1"))
            .replace(UID, live["uid"].as_str().unwrap_or("none"));
        let (code, answer) = self.caller().send(method, &format!("{}{rest}", self.path), media_type, body);
        json!({"code": code, "answer": self.even_out(answer)})
    }

    fn events(&mut self, selector: &str) -> Vec<Value> {
        let mut events = self.caller().watch(&format!(
            "{}?watch=true&timeoutSeconds=1&resourceVersion={}&labelSelector={selector}",
            self.path, self.start
        ));
        // The objects of a collection are deleted at once, in no order.
        let is_deletion = |event: &Value| {
            event["type"] == "DELETED" || event["object"]["metadata"]["deletionTimestamp"].is_string()
        };
        for deletions in events.chunk_by_mut(|one, next| is_deletion(one) && is_deletion(next)) {
            deletions.sort_by_key(|event| event["object"]["metadata"]["name"].to_string());
        }
        events.iter().map(|event| json!([event["type"], self.even_out(event["object"].clone())])).collect()
    }

    fn even_out(&mut self, mut answer: Value) -> Value {
        if answer["kind"] == "Status" {
            let causes = BTreeSet::from_iter(
                answer["details"]["causes"].as_array().into_iter().flatten().map(|cause| {
                    if cause["reason"] == "FieldManagerConflict" { cause.to_string() } else { String::new() }
                }),
            );
            let is_about_object =
                ["NotFound", "AlreadyExists"].iter().any(|reason| answer["reason"] == *reason);
            let about = is_about_object
                .then(|| json!([answer["message"], answer["details"]["name"], answer["details"]["kind"]]));
            return json!([
                answer["status"],
                answer["reason"],
                about,
                Vec::from_iter(causes.iter().filter(|cause| !cause.is_empty()))
            ]);
        }
        if let Some(items) = answer["items"].as_array() {
            let items = Value::from_iter(items.iter().map(|item| self.even_out(item.clone())));
            return json!({"kind": answer["kind"], "items": items, "goes on": answer["metadata"]["continue"].as_str().is_some_and(|token| !token.is_empty())});
        }
        let is_widget = answer["kind"] == "Widget";
        let can_scale = is_widget || answer["kind"] == "App";
        let metadata = answer["metadata"].as_object_mut().unwrap();
        for field in ["uid", "resourceVersion"] {
            let next = self.numbers.len();
            metadata
                .entry(field)
                .and_modify(|value| *value = (*self.numbers.entry(value.to_string()).or_insert(next)).into());
        }
        for field in ["creationTimestamp", "deletionTimestamp"] {
            metadata.entry(field).and_modify(|time| *time = time.is_string().into());
        }
        if let Some(Value::Array(entries)) = metadata.get_mut("managedFields") {
            // Scaling makes Kubernetes forget the times of an App's managers.
            for entry in entries.iter_mut() {
                entry["time"] = (entry["time"].is_string() || can_scale).into();
            }
            // Kubernetes goes on counting an emptied map or list as somebody's.
            for entry in entries.iter_mut() {
                drop_containers(&mut entry["fieldsV1"]);
            }
            entries.retain(|entry| entry["fieldsV1"] != json!({}));
            entries.sort_by_key(|entry| {
                ["manager", "operation", "subresource"].map(|field| entry[field].to_string())
            });
        }
        answer.as_object_mut().unwrap().retain(|field, value| {
            is_widget || (!["apiVersion", "kind", "status"].contains(&field.as_str()) && !value.is_null())
        });
        answer
    }
}

fn drop_containers(fields: &mut Value) {
    let Some(Value::Object(metadata)) = fields.get_mut("f:metadata") else { return };
    for items in metadata.values_mut().filter_map(Value::as_object_mut) {
        items.remove(".");
    }
    metadata.retain(|_, items| *items != json!({}));
    fields.as_object_mut().unwrap().retain(|step, inner| step != "f:metadata" || *inner != json!({}));
}

#[test]
fn hearth_and_kubernetes_give_the_same_answers_and_the_same_events() {
    isolated(|| {
        let reference = Reference::start();
        let mut first = Cluster::server_with(Store::Etcd, "--no-controllers");
        let second = first.second_server_with("--no-controllers");
        first.kubectl(&format!("create -f {WIDGETS}"));
        let servers = [Caller::new(&first.kubeconfig()), Caller::new(&second.kubeconfig())];
        let mut sequences = Vec::new();
        let mut codes = BTreeSet::new();
        let mut differences = Vec::new();
        let seeds = std::env::var("HEARTH_TEST_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
        for (seed, kind) in (0..seeds).flat_map(|seed| KINDS.iter().map(move |kind| (seed, kind))) {
            let namespace =
                format!("{}-{seed}-{}", kind.name.to_lowercase(), kind.api_version.replace(['.', '/'], "-"));
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ours = Side::new(&servers, kind, &namespace);
            let mut theirs = Side::new(std::slice::from_ref(&reference.caller), kind, &namespace);
            let difference = (0..REQUESTS).find_map(|step| {
                let request = kind.request(&mut random);
                // Kubernetes lets a PUT create some kinds.
                if request.method == "PUT" && ours.live(request.name)["uid"].is_null() {
                    return None;
                }
                let found = ours.send(&request);
                let wanted = theirs.send(&request);
                codes.extend(found["code"].as_u64());
                (found != wanted).then(|| {
                    format!(
                        "{namespace}, step {step}: {request:?}\n    Hearth: {found}\nKubernetes: {wanted}"
                    )
                })
            });
            match difference {
                Some(difference) => differences.push(difference),
                None => sequences.push([ours, theirs]),
            }
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
        assert!(codes.is_superset(&[200, 201, 400, 404, 409, 415, 422].into()), "{codes:?}");

        // At once, since each watch lasts a second.
        std::thread::scope(|scope| {
            for sides in &mut sequences {
                scope.spawn(|| {
                    for selector in ["", "x%3D1"] {
                        let numbers = sides.each_ref().map(|side| side.numbers.clone());
                        // On a busy machine, that second can end before the last event, and so leave deletions in another order.
                        eventually("both have sent the same events", || {
                            for (side, numbers) in sides.iter_mut().zip(&numbers) {
                                side.numbers.clone_from(numbers);
                            }
                            let [found, wanted] = sides.each_mut().map(|side| side.events(selector));
                            if let Some((found, wanted)) =
                                found.iter().zip(&wanted).find(|(found, wanted)| found != wanted)
                            {
                                return Err(format!("{}: {found} and not {wanted}", sides[0].path));
                            }
                            let is_whole =
                                found.len() == wanted.len() && (found.len() > 10 || !selector.is_empty());
                            is_whole.then_some(()).ok_or(format!(
                                "{} and {} events",
                                found.len(),
                                wanted.len()
                            ))
                        });
                    }
                });
            }
        });
        protobuf_reads_as_kubernetes_wrote_it(&servers[0], &reference.caller);

        first.kill();
        first.start();
        let restarted = Caller::new(&first.kubeconfig());
        for [ours, theirs] in &mut sequences {
            let found = ours.even_out(restarted.get(&ours.path).1);
            assert_eq!(
                found,
                theirs.even_out(reference.caller.get(&theirs.path).1),
                "after a restart: {}",
                ours.path
            );
        }
    });
}

fn protobuf_reads_as_kubernetes_wrote_it(hearth: &Caller, reference: &Caller) {
    let time = "2030-01-02T03:04:05.678901Z";
    let about = json!({"kind": "App", "namespace": "default", "name": "a", "uid": "1", "apiVersion": "v1", "resourceVersion": "2", "fieldPath": "f"});
    let event = json!({
        "involvedObject": about, "related": about, "reason": "R", "message": "m", "source": {"component": "c", "host": "h"}, "count": 2, "type": "Normal", "action": "A",
        "firstTimestamp": "2030-01-02T03:04:05Z", "eventTime": time, "series": {"count": 2, "lastObservedTime": time}, "reportingComponent": "c", "reportingInstance": "i",
    });
    let cases = [
        ("/api/v1/namespaces/default/events", event),
        (
            "/api/v1/namespaces/default/configmaps",
            json!({"data": {"a": ""}, "binaryData": {"b": "/w=="}, "immutable": true}),
        ),
        (
            "/api/v1/namespaces/default/serviceaccounts",
            json!({"secrets": [{"name": "a"}], "imagePullSecrets": [{"name": "b"}], "automountServiceAccountToken": false}),
        ),
        (
            "/apis/coordination.k8s.io/v1/namespaces/default/leases",
            json!({"spec": {"holderIdentity": "a", "leaseDurationSeconds": 5, "acquireTime": time, "renewTime": time, "leaseTransitions": 3}}),
        ),
        (
            "/apis/rbac.authorization.k8s.io/v1/clusterroles",
            json!({"rules": [{"verbs": ["get"], "apiGroups": [""], "resources": ["pods"], "resourceNames": ["a"]}, {"verbs": ["get"], "nonResourceURLs": ["/a"]}]}),
        ),
    ];
    for (path, mut object) in cases {
        object["metadata"] = json!({"name": "wire", "labels": {"a": "b"}});
        let (code, mut wanted) = reference.send("POST", path, "json", object);
        assert_eq!(code, 201, "{wanted}");
        let (_, bytes) = reference
            .exchange(http::Request::get(format!("{path}/wire")).header(header::ACCEPT, PROTOBUF), Vec::new())
            .unwrap();
        let (_, answer) =
            hearth.exchange(http::Request::post(path).header(header::CONTENT_TYPE, PROTOBUF), bytes).unwrap();
        let mut found: Value = serde_json::from_slice(&answer).unwrap();
        for object in [&mut found, &mut wanted] {
            object["metadata"] = object["metadata"]["labels"].take();
            object.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        assert_eq!(found, wanted);
    }
}
