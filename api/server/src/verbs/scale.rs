//! An object as the `autoscaling/v1` Scale that `kubectl scale` and autoscalers work on.

use hearth_types::kubernetes::Selector;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::{ApiError, Result};
use crate::registry::Resource;

const SHOWN_METADATA: [&str; 5] = ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"];

pub fn view(resource: &Resource, object: &Value) -> Value {
    let Some(paths) = &resource.scale else { return Value::Null };
    let shown = |field: &&str| Some(((*field).to_owned(), object["metadata"].get(field)?.clone()));
    let metadata: Map<String, Value> = SHOWN_METADATA.iter().filter_map(shown).collect();
    let count = |path: &str| object.pointer(path).and_then(Value::as_i64).unwrap_or(0);
    let mut status = json!({"replicas": count(&paths.found)});
    if let Some(selector) = paths.selector.as_ref().and_then(|path| object.pointer(path)) {
        let as_query = Selector::deserialize(selector).map(|selector| selector.to_string().into());
        status["selector"] = as_query.unwrap_or_else(|_| selector.clone());
    }
    let spec = json!({"replicas": count(&paths.wanted)});
    json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": metadata, "spec": spec, "status": status})
}

/// `object` with the replicas and the preconditions of `scale`.
pub fn apply(resource: &Resource, scale: &Value, object: &Value) -> Result<Value> {
    let Some(paths) = resource.scale.as_ref().filter(|_| scale["kind"] == "Scale") else {
        return Err(ApiError::bad_request("the body must be a Scale"));
    };
    // Go leaves a zero out.
    let mut change =
        if scale["spec"]["replicas"].is_null() { json!(0) } else { scale["spec"]["replicas"].clone() };
    for step in paths.wanted.rsplit_terminator('/').filter(|step| !step.is_empty()) {
        change = json!({step: change});
    }
    change["metadata"] =
        json!({"uid": scale["metadata"]["uid"], "resourceVersion": scale["metadata"]["resourceVersion"]});
    let mut object = object.clone();
    json_patch::merge(&mut object, &change);
    Ok(object)
}
