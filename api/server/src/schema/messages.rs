//! The fields of Kubernetes' kinds: their types, their protobuf numbers, and how their lists merge.
//!
//! `hack/generate` writes `kubernetes.json`, from a real kube-apiserver.

use std::collections::HashMap;
use std::sync::LazyLock;

use schemars::SchemaGenerator;
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    pub number: u32,
    /// Empty for a message whose fields JSON has among those of the message around it.
    pub name: &'static str,
    #[serde(rename = "type", borrow)]
    pub kind: Type<'static>,
    #[serde(default)]
    pub form: Form,
    /// What tells the items of a list apart.
    #[serde(default, borrow)]
    keys: Vec<&'static str>,
    #[serde(default)]
    is_set: bool,
    #[serde(default)]
    is_atomic: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Type<'a> {
    Text,
    Bytes,
    Boolean,
    Int32,
    Int64,
    Time,
    Quantity,
    IntegerOrText,
    /// A list of texts, in a message of its own.
    Texts,
    /// Any JSON, as text in a message of its own.
    Json,
    #[serde(untagged)]
    Message(&'a str),
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Form {
    #[default]
    One,
    List,
    Map,
}

/// Those of a kind or of a part of one. There are none for any other name.
pub fn fields_of(message: &str) -> &'static [Field] {
    static MESSAGES: LazyLock<HashMap<&str, Vec<Field>>> =
        LazyLock::new(|| serde_json::from_str(include_str!("kubernetes.json")).expect("it is generated"));
    MESSAGES.get(message).map_or(&[], Vec::as_slice)
}

/// The field that JSON has under this name.
pub fn field_named(message: &str, name: &str) -> Option<&'static Field> {
    fields_of(message).iter().find_map(|field| match field.kind {
        Type::Message(embedded) if field.name.is_empty() => field_named(embedded, name),
        _ => (field.name == name).then_some(field),
    })
}

/// As an OpenAPI schema.
pub fn schema_of(message: &str, generator: &mut SchemaGenerator) -> Value {
    let mut properties = Map::new();
    add_properties(message, &mut properties, generator);
    json!({"type": "object", "properties": properties})
}

/// Clients parse a group's whole document, and five of the kinds in `apps` have a Pod's spec in them. So each part is there once.
fn subschema_of(message: &str, generator: &mut SchemaGenerator) -> Value {
    if generator.settings().inline_subschemas {
        return schema_of(message, generator);
    }
    if !generator.definitions().contains_key(message) {
        let schema = schema_of(message, generator);
        generator.definitions_mut().insert(message.into(), schema);
    }
    json!({"allOf": [{"$ref": format!("#/components/schemas/{message}")}]})
}

fn add_properties(message: &str, properties: &mut Map<String, Value>, generator: &mut SchemaGenerator) {
    for field in fields_of(message) {
        match field.kind {
            Type::Message(embedded) if field.name.is_empty() => {
                add_properties(embedded, properties, generator)
            }
            _ => drop(properties.insert(field.name.into(), field.schema(generator))),
        }
    }
}

impl Field {
    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        let mut one = match self.kind {
            Type::Text if self.name == "protocol" => json!({"type": "string", "default": "TCP"}),
            Type::Text | Type::Bytes | Type::Time => json!({"type": "string"}),
            Type::Boolean => json!({"type": "boolean"}),
            Type::Int32 | Type::Int64 => json!({"type": "integer"}),
            Type::Quantity | Type::IntegerOrText => json!({"x-kubernetes-int-or-string": true}),
            Type::Texts => json!({"type": "array", "items": {"type": "string"}}),
            Type::Json => json!({"type": "object", "x-kubernetes-map-type": "atomic"}),
            Type::Message(name) => subschema_of(name, generator),
        };
        if self.form == Form::Map {
            one = json!({"type": "object", "additionalProperties": one});
        }
        if self.is_atomic {
            one["x-kubernetes-map-type"] = "atomic".into();
        }
        match self.form {
            Form::One | Form::Map => one,
            Form::List if self.is_set => {
                json!({"type": "array", "items": one, "x-kubernetes-list-type": "set"})
            }
            Form::List if self.keys.is_empty() => json!({"type": "array", "items": one}),
            Form::List => {
                json!({"type": "array", "items": one, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": self.keys})
            }
        }
    }
}
