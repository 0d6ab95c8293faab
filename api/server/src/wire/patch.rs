//! The kinds of patch, and how each changes a JSON document.

use hearth_types::{limits, manifest};
use json_patch::PatchOperation;
use serde_json::Value;

use super::body::Payload;
use super::strategic;
use crate::error::{ApiError, Result};
use crate::registry::{Resource, Style};
use crate::schema::Shape;

const MAX_OPERATIONS: usize = 5000;

pub enum Patch {
    Merge(Value),
    Json(Vec<PatchOperation>),
    Strategic(Value),
}

impl Patch {
    pub fn parse(resource: &Resource, payload: &Payload) -> Result<Self> {
        match payload.media_type.as_str() {
            "application/merge-patch+json" => Ok(Self::Merge(payload.json()?)),
            "application/strategic-merge-patch+json" if resource.style == Style::Kubernetes => {
                Ok(Self::Strategic(payload.json()?))
            }
            "application/json-patch+json" => {
                let operations: Vec<PatchOperation> =
                    serde_json::from_value(payload.json()?).map_err(|error| {
                        ApiError::bad_request(format_args!("the body is not a JSON patch: {error}"))
                    })?;
                if operations.len() > MAX_OPERATIONS {
                    return Err(ApiError::too_large(format_args!(
                        "a JSON patch has at most {MAX_OPERATIONS} operations"
                    )));
                }
                Ok(Self::Json(operations))
            }
            other => Err(ApiError::unsupported_media(format_args!(
                "{} cannot be patched with {other}; use application/merge-patch+json, application/apply-patch+yaml or \
                 application/json-patch+json (with kubectl, --type=merge or --type=json)",
                resource.names
            ))),
        }
    }

    pub fn apply(&self, shape: &Shape, mut document: Value) -> Result<Value> {
        match self {
            Self::Merge(patch) => json_patch::merge(&mut document, patch),
            Self::Strategic(patch) => strategic::merge(shape, &mut document, patch)?,
            Self::Json(operations) => apply_operations(&mut document, operations)?,
        }
        if document.is_object() {
            Ok(document)
        } else {
            Err(ApiError::bad_request("the patch does not give an object"))
        }
    }
}

fn apply_operations(document: &mut Value, operations: &[PatchOperation]) -> Result<()> {
    let mut carried = 0;
    let budget = manifest::Budget::new(limits::REQUEST_TREE_BYTES);
    for (index, operation) in operations.iter().enumerate() {
        let at = |path: &str| document.pointer(path).unwrap_or(&Value::Null);
        let placed = match operation {
            // Kubernetes lets a test for null pass where there is nothing, and kube-rs relies on that.
            PatchOperation::Test(test) if test.value.is_null() && at(test.path.as_str()).is_null() => {
                continue;
            }
            PatchOperation::Test(_) | PatchOperation::Remove(_) => &Value::Null,
            PatchOperation::Add(add) => &add.value,
            PatchOperation::Replace(replace) => &replace.value,
            PatchOperation::Copy(copy) => at(copy.from.as_str()),
            PatchOperation::Move(moved) => at(moved.from.as_str()),
        };
        // A short patch could otherwise double the document, or deepen it, with each operation.
        carried += placed.to_string().len();
        if let PatchOperation::Copy(_) = operation {
            budget.add_tree(placed).map_err(ApiError::too_many_parts)?;
        }
        if carried > limits::REQUEST_BYTES {
            return Err(ApiError::too_large("the patch adds, copies and moves more than the limit of 3 MiB"));
        }
        if operation.path().count() + manifest::depth(placed) > limits::NESTING {
            return Err(ApiError::bad_request(format_args!(
                "the patch nests deeper than the limit of {}",
                limits::NESTING
            )));
        }
        json_patch::patch_unsafe(document, std::slice::from_ref(operation)).map_err(|error| {
            ApiError::unprocessable(format_args!(
                "operation {index} of the patch fails at {}: {}",
                error.path, error.kind
            ))
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(document: Value, operations: Value) -> Result<Value> {
        Patch::Json(serde_json::from_value(operations).unwrap()).apply(&Shape::Any, document)
    }

    #[test]
    fn a_test_for_null_passes_only_where_there_is_nothing() {
        let operations =
            json!([{"op": "test", "path": "/a", "value": null}, {"op": "add", "path": "/a", "value": 1}]);
        assert_eq!(patched(json!({}), operations.clone()).unwrap(), json!({"a": 1}));
        assert_eq!(patched(json!({"a": 2}), operations).unwrap_err().code(), 422);
    }

    #[test]
    fn any_patch_gives_an_object_or_is_refused_as_the_clients_fault() {
        use crate::wire::random::{value, word};
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..10_000 {
            let mut pointer =
                || String::from_iter((0..random.usize(..3)).map(|_| format!("/{}", word(&mut random))));
            let path = pointer();
            let from = pointer();
            let verb = ["add", "remove", "replace", "move", "copy", "test"][random.usize(..6)];
            let operations =
                json!([{"op": verb, "path": path, "from": from, "value": value(&mut random, 2)}]);
            let patches = [
                Patch::Json(serde_json::from_value(operations).unwrap()),
                Patch::Merge(value(&mut random, 3)),
                Patch::Strategic(value(&mut random, 4)),
            ];
            for patch in patches {
                let result = patch.apply(
                    &Shape::Any,
                    json!({"metadata": value(&mut random, 3), "finalizers": value(&mut random, 2)}),
                );
                assert!(
                    result.as_ref().map_or_else(|error| error.code().is_client_error(), Value::is_object)
                );
                taken += usize::from(result.is_ok());
            }
        }
        assert!(taken > 10_000);
    }

    #[test]
    fn a_patch_cannot_grow_a_document_without_bound() {
        let doubling: Value =
            (0..60).map(|n| json!({"op": "copy", "from": "/a", "path": format!("/a/{n}")})).collect();
        assert_eq!(patched(json!({"a": {}}), doubling).unwrap_err().code(), 413);
        let wrap = [
            json!({"op": "add", "path": "/b", "value": {}}),
            json!({"op": "move", "from": "/a", "path": "/b/a"}),
            json!({"op": "move", "from": "/b", "path": "/a"}),
        ];
        let deepening: Value = wrap.iter().cycle().take(900).cloned().collect();
        assert!(patched(json!({"a": {}}), deepening).unwrap_err().to_string().contains("limit of 100"));
    }
}
