//! An App as the `autoscaling/v1` Scale that `kubectl scale` and autoscalers work on.

use serde_json::{Map, Value, json};

use crate::error::{ApiError, Result};

pub fn view(object: &Value) -> Value {
    let fields = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];
    let metadata: Map<_, _> =
        fields.iter().map(|&field| (field.to_owned(), object["metadata"][field].clone())).collect();
    json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "metadata": metadata,
        "spec": {"replicas": object["spec"]["replicas"]},
        "status": {"replicas": object["status"]["replicas"], "selector": object["status"]["selector"]},
    })
}

/// `object` with the replicas and the preconditions of `scale`.
pub fn apply(scale: &Value, object: &Value) -> Result<Value> {
    if scale["kind"] != "Scale" {
        return Err(ApiError::bad_request("the body must be a Scale"));
    }
    // Go leaves a zero out.
    let replicas = if scale["spec"]["replicas"].is_null() { &json!(0) } else { &scale["spec"]["replicas"] };
    let metadata =
        json!({"uid": scale["metadata"]["uid"], "resourceVersion": scale["metadata"]["resourceVersion"]});
    let mut object = object.clone();
    json_patch::merge(&mut object, &json!({"metadata": metadata, "spec": {"replicas": replicas}}));
    Ok(object)
}
