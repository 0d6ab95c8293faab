//! One node of a structural schema, as a CustomResourceDefinition writes it.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use kube_cel::cel::IdedExpr;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::formats;

/// The fields that an object has whatever its schema says.
pub(super) const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Schema {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) format: String,
    pub(super) nullable: bool,
    pub(super) default: Option<Value>,
    pub(super) description: Option<String>,

    pub(super) properties: BTreeMap<String, Schema>,
    pub(super) additional_properties: Option<Additional>,
    pub(super) required: Vec<String>,
    pub(super) min_properties: Option<usize>,
    pub(super) max_properties: Option<usize>,

    pub(super) items: Option<Box<Schema>>,
    pub(super) min_items: Option<usize>,
    pub(super) max_items: Option<usize>,
    pub(super) unique_items: bool,

    #[serde(rename = "enum")]
    pub(super) allowed: Vec<Value>,
    pub(super) pattern: Option<String>,
    pub(super) min_length: Option<usize>,
    pub(super) max_length: Option<usize>,
    pub(super) minimum: Option<f64>,
    pub(super) maximum: Option<f64>,
    pub(super) exclusive_minimum: bool,
    pub(super) exclusive_maximum: bool,
    pub(super) multiple_of: Option<f64>,

    pub(super) all_of: Vec<Schema>,
    pub(super) any_of: Vec<Schema>,
    pub(super) one_of: Vec<Schema>,
    pub(super) not: Option<Box<Schema>>,

    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    pub(super) preserves_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    pub(super) is_embedded_resource: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    pub(super) is_int_or_string: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    pub(super) list_type: Option<String>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    pub(super) list_map_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    pub(super) map_type: Option<String>,
    #[serde(rename = "x-kubernetes-validations")]
    pub(super) rules: Vec<Rule>,

    #[serde(rename = "$ref")]
    pub(super) reference: Option<String>,
    pub(super) definitions: Option<Value>,
    pub(super) dependencies: Option<Value>,
    pub(super) pattern_properties: Option<Value>,
    pub(super) additional_items: Option<Value>,

    #[serde(skip)]
    regex: OnceLock<Result<Regex, regex::Error>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Additional {
    Allowed(bool),
    Values(Box<Schema>),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Rule {
    pub rule: String,
    pub message: Option<String>,
    pub message_expression: Option<String>,
    pub reason: Option<String>,
    pub field_path: String,
    pub optional_old_self: bool,
    #[serde(skip)]
    pub compiled: OnceLock<Result<Compiled, String>>,
    #[serde(skip)]
    pub compiled_message: OnceLock<Result<Compiled, String>>,
}

pub(super) struct Compiled {
    pub expression: IdedExpr,
    pub uses_old_self: bool,
}

impl Schema {
    /// Of a map's values.
    pub(super) fn values(&self) -> Option<&Self> {
        match &self.additional_properties {
            Some(Additional::Values(values)) => Some(values),
            Some(Additional::Allowed(_)) | None => None,
        }
    }

    /// Of a struct's field, or of a map's entry.
    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or(self.values())
    }

    /// Whether it keeps fields that it does not name.
    pub(super) fn is_open(&self) -> bool {
        self.preserves_unknown_fields || matches!(self.additional_properties, Some(Additional::Allowed(true)))
    }

    /// The type of the field at a path such as `.spec.color`.
    pub fn type_at(&self, path: &str) -> Option<&str> {
        let found = path.strip_prefix('.')?.split('.').try_fold(self, Self::field)?;
        Some(&found.kind)
    }

    /// It is compiled when it is first needed.
    pub(super) fn regex(&self) -> Option<&Result<Regex, regex::Error>> {
        let pattern = self.pattern.as_ref()?;
        Some(self.regex.get_or_init(|| formats::go_regex(pattern)))
    }

    /// What tells an item of this list from the others, if anything does.
    pub(super) fn identity_of(&self, item: &Value) -> Option<String> {
        match self.list_type.as_deref()? {
            "set" => Some(item.to_string()),
            "map" => {
                let keys = self.list_map_keys.iter().map(|key| (key.clone(), item[key].clone()));
                Some(Value::Object(keys.collect()).to_string())
            }
            _ => None,
        }
    }
}
