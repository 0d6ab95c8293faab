//! The defaults that Kubernetes gives to the parts of its kinds.

use hearth_types::kubernetes::claim::DEFAULT_CLASS;
use serde_json::{Map, Value, json};

/// For one message. Those inside it get theirs afterwards.
pub fn fill(message: &str, fields: &mut Map<String, Value>) {
    if let Value::Object(defaults) = of(message, fields) {
        for (name, value) in defaults.into_iter().filter(|(_, value)| !value.is_null()) {
            fields.entry(name).or_insert(value);
        }
    }
}

fn of(message: &str, fields: &Map<String, Value>) -> Value {
    let text = |name: &str| fields.get(name).and_then(Value::as_str);
    let is_rolling = text("type").is_none_or(|kind| kind == "RollingUpdate");
    let rolling =
        |settings: Value| json!({"type": "RollingUpdate", "rollingUpdate": is_rolling.then_some(settings)});
    match message {
        "PodSpec" => json!({
            "dnsPolicy": "ClusterFirst",
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "securityContext": {},
            "terminationGracePeriodSeconds": 30,
            "serviceAccount": text("serviceAccountName"),
            "serviceAccountName": text("serviceAccount"),
        }),
        "Container" => json!({
            "imagePullPolicy": pull_policy(text("image").unwrap_or_default()),
            "resources": {},
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
        }),
        "ContainerPort" | "EndpointPort" | "NetworkPolicyPort" => json!({"protocol": "TCP"}),
        // Ingress controllers count on a name, though it be empty.
        "discovery.v1.EndpointPort" => json!({"name": "", "protocol": "TCP"}),
        "Probe" => {
            json!({"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3})
        }
        "HTTPGetAction" => json!({"path": "/", "scheme": "HTTP"}),
        "ObjectFieldSelector" => json!({"apiVersion": "v1"}),
        "ResourceFieldSelector" => json!({"divisor": "0"}),
        "Volume" if fields.keys().all(|name| name == "name") => json!({"emptyDir": {}}),
        "ConfigMapVolumeSource"
        | "SecretVolumeSource"
        | "DownwardAPIVolumeSource"
        | "ProjectedVolumeSource" => {
            json!({"defaultMode": 0o644})
        }
        "ServiceAccountTokenProjection" => json!({"expirationSeconds": 3600}),
        "ReplicaSetSpec" => json!({"replicas": 1}),
        "DeploymentSpec" => {
            json!({"replicas": 1, "strategy": {}, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600})
        }
        "DeploymentStrategy" | "DaemonSetUpdateStrategy" | "StatefulSetUpdateStrategy" => rolling(json!({})),
        "RollingUpdateDeployment" => json!({"maxSurge": "25%", "maxUnavailable": "25%"}),
        "DaemonSetSpec" => json!({"updateStrategy": {}, "revisionHistoryLimit": 10}),
        "RollingUpdateDaemonSet" => json!({"maxSurge": 0, "maxUnavailable": 1}),
        "StatefulSetSpec" => json!({
            "replicas": 1,
            "podManagementPolicy": "OrderedReady",
            "updateStrategy": {},
            "revisionHistoryLimit": 10,
            "persistentVolumeClaimRetentionPolicy": {},
        }),
        "RollingUpdateStatefulSetStrategy" => json!({"partition": 0}),
        "StatefulSetPersistentVolumeClaimRetentionPolicy" => {
            json!({"whenDeleted": "Retain", "whenScaled": "Retain"})
        }
        "CronJobSpec" => json!({
            "concurrencyPolicy": "Allow",
            "suspend": false,
            "successfulJobsHistoryLimit": 3,
            "failedJobsHistoryLimit": 1,
        }),
        "ServiceSpec" => json!({"type": "ClusterIP", "sessionAffinity": "None"}),
        "ServicePort" => json!({"protocol": "TCP", "targetPort": fields.get("port")}),
        "PersistentVolumeClaim" => json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim"}),
        "PersistentVolumeClaimSpec" => json!({"volumeMode": "Filesystem"}),
        "StorageClass" => json!({"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"}),
        "NetworkPolicySpec" if fields.contains_key("egress") => {
            json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"]})
        }
        "NetworkPolicySpec" => json!({"podSelector": {}, "policyTypes": ["Ingress"]}),
        "MutatingWebhook" | "ValidatingWebhook" => json!({
            "failurePolicy": "Fail",
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "timeoutSeconds": 10,
            "reinvocationPolicy": (message == "MutatingWebhook").then_some("Never"),
        }),
        "RuleWithOperations" => json!({"scope": "*"}),
        "ServiceReference" => json!({"port": 443}),
        _ => Value::Null,
    }
}

fn pull_policy(image: &str) -> &'static str {
    let name = image.rsplit('/').next().unwrap_or_default();
    let is_latest = name.ends_with(":latest") || !name.contains([':', '@']);
    if is_latest { "Always" } else { "IfNotPresent" }
}

/// For a default that an object gets, and a template of one does not.
pub fn set(place: &mut Value, default: impl Into<Value>) {
    if place.is_null() {
        *place = default.into();
    }
}

/// What a claim gets, and a template of one does not.
pub fn fill_claim(spec: &mut Value, volume: String) {
    set(&mut spec["storageClassName"], DEFAULT_CLASS);
    set(&mut spec["volumeName"], volume);
}
