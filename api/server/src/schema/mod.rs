//! What a kind's OpenAPI schema says, in the forms that the server works with. Nothing here does I/O.
//!
//! Every kind has a [`Shape`], which merging goes by. A kind that a user defines also has a [`Schema`], which prunes its objects,
//! fills in their defaults and validates them.

mod formats;
pub mod messages;
mod node;
mod prune;
mod rules;
mod shape;
mod structural;
#[cfg(test)]
mod tests;
mod validate;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::SchemaGenerator;
use serde_json::{Value, json};

pub use self::node::Schema;
pub use self::shape::{Items, Marker, Shape};

/// For a kind of which Hearth has only the outside.
pub fn described(description: &str, generator: &mut SchemaGenerator) -> Value {
    let open = json!({"type": "object", "description": "As in Kubernetes.", "x-kubernetes-preserve-unknown-fields": true});
    let properties = json!({"spec": open, "status": open});
    with_metadata(json!({"type": "object", "description": description, "properties": properties}), generator)
}

/// Adds the fields that every object has, which a definition's own schema leaves out.
pub fn with_metadata(mut schema: Value, generator: &mut SchemaGenerator) -> Value {
    let fields = &mut schema["properties"];
    fields["apiVersion"] =
        json!({"type": "string", "description": "The group and version, such as `hearth.dev/v1`."});
    fields["kind"] = json!({"type": "string", "description": "The kind of this object."});
    fields["metadata"] = json!({"allOf": [generator.subschema_for::<ObjectMeta>()], "description": "Its name, labels and owners."});
    schema
}
