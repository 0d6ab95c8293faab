//! Tells kustomize which lists a patch merges, and by which key. It replaces any list that it knows nothing of.

use serde_json::{Map, Value, json};

/// A schema takes the place of kustomize's own, so it must also have the kinds of Kubernetes that Hearth serves.
const BUILT_IN: [(&str, &[&str]); 6] = [
    ("", &["ConfigMap", "Namespace", "Pod", "Secret", "Service", "ServiceAccount"]),
    ("admissionregistration.k8s.io", &["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]),
    ("apps", &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("batch", &["CronJob", "Job"]),
    ("coordination.k8s.io", &["Lease"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"]),
];

/// What the field `openapi` of a kustomization takes.
pub fn kustomize_schema() -> Value {
    let mut definitions = Map::new();
    let finalizers =
        json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-patch-strategy": "merge"});
    let metadata = object(json!({"finalizers": finalizers, "ownerReferences": merged_by("uid")}));
    definitions.insert("Metadata".into(), metadata);
    for (group, kinds) in BUILT_IN {
        for kind in kinds {
            definitions.insert((*kind).into(), of_kind(group, kind, object(lists_of(kind))));
        }
    }
    for definition in crate::definitions() {
        let kind = &definition.spec.names.kind;
        let whole = json!(definition.spec.versions[0].schema);
        if let Some(spec) = keyed_lists(&whole["openAPIV3Schema"]["properties"]["spec"]) {
            definitions.insert(kind.clone(), of_kind(crate::GROUP, kind, object(json!({"spec": spec}))));
        }
    }
    json!({"definitions": definitions})
}

fn lists_of(kind: &str) -> Value {
    let of_workload = json!({"spec": object(json!({"template": object(json!({"spec": pod_spec()}))}))});
    match kind {
        "DaemonSet" | "Deployment" | "Job" | "ReplicaSet" | "StatefulSet" => of_workload,
        "CronJob" => json!({"spec": object(json!({"jobTemplate": object(of_workload)}))}),
        "Pod" => json!({"spec": pod_spec()}),
        "Service" => json!({"spec": object(json!({"ports": merged_by("port")}))}),
        "ServiceAccount" => json!({"secrets": merged_by("name")}),
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
            json!({"webhooks": merged_by("name")})
        }
        _ => json!({}),
    }
}

fn pod_spec() -> Value {
    let mut containers = merged_by("name");
    containers["items"] = object(
        json!({"env": merged_by("name"), "ports": merged_by("containerPort"), "volumeMounts": merged_by("mountPath")}),
    );
    object(json!({
        "containers": containers,
        "initContainers": containers,
        "hostAliases": merged_by("ip"),
        "imagePullSecrets": merged_by("name"),
        "schedulingGates": merged_by("name"),
        "topologySpreadConstraints": merged_by("topologyKey"),
        "volumes": merged_by("name"),
    }))
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn merged_by(key: &str) -> Value {
    json!({
        "type": "array",
        "items": {"type": "object"},
        "x-kubernetes-patch-merge-key": key,
        "x-kubernetes-patch-strategy": "merge",
    })
}

fn of_kind(group: &str, kind: &str, mut schema: Value) -> Value {
    schema["properties"]["metadata"] = json!({"$ref": "#/definitions/Metadata"});
    schema["x-kubernetes-group-version-kind"] = json!([{"group": group, "version": "v1", "kind": kind}]);
    schema
}

/// The part of a schema that leads to the lists which a server-side apply merges. `None` if it has none.
fn keyed_lists(schema: &Value) -> Option<Value> {
    if let Some(key) = schema["x-kubernetes-list-map-keys"][0].as_str() {
        return Some(merged_by(key));
    }
    let mut properties = Map::new();
    for (name, field) in schema["properties"].as_object()? {
        if let Some(lists) = keyed_lists(field) {
            properties.insert(name.clone(), lists);
        }
    }
    if properties.is_empty() { None } else { Some(object(properties.into())) }
}
