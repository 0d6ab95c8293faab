//! Brings the JSON of one of Kubernetes' kinds into the form that kube-apiserver would store.
//!
//! Two manifests that mean the same must be stored the same, or a template that is merely respelt would roll its Pods.

use hearth_types::Quantity;
use hearth_types::validation::Problems;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::defaults;
use crate::schema::messages::{Field, Form, Type, field_named};

const MOST_UNKNOWN_FIELDS: usize = 50;
/// Go cannot tell their zero from their absence, and so leaves them out.
const ABSENT_WHEN_ZERO: [&str; 19] = [
    "failureThreshold",
    "generation",
    "healthCheckNodePort",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "minReadySeconds",
    "nodePort",
    "paused",
    "periodSeconds",
    "publishNotReadyAddresses",
    "readOnly",
    "stdin",
    "stdinOnce",
    "successThreshold",
    "targetPort",
    "tty",
];

#[derive(Default)]
pub struct Findings {
    pub unknown_fields: Vec<String>,
    pub problems: Problems,
}

impl Findings {
    /// Drops what is unknown or empty, checks types, and fills in defaults.
    pub fn conform(&mut self, message: &str, fields: &mut Map<String, Value>, path: &str) {
        fields.retain(|name, value| !is_absent(message, name, value));
        defaults::fill(message, fields);
        fields.retain(|name, value| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name:.100}") };
            let known = field_named(message, name);
            match known {
                Some(field) => self.conform_field(field, value, &path),
                None if self.unknown_fields.len() < MOST_UNKNOWN_FIELDS => self.unknown_fields.push(path),
                None => {}
            }
            known.is_some()
        });
    }

    fn conform_field(&mut self, field: &Field, value: &mut Value, path: &str) {
        match (field.form, value) {
            (Form::One, value) => self.conform_value(field.kind, value, path),
            (Form::List, Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.conform_value(field.kind, item, &format!("{path}[{index}]"));
                }
            }
            (Form::Map, Value::Object(entries)) => {
                for (key, entry) in entries {
                    self.conform_value(field.kind, entry, &format!("{path}.{key:.100}"));
                }
            }
            (Form::List, other) => self.problems.invalid(path, other, "must be a list"),
            (Form::Map, other) => self.problems.invalid(path, other, "must be a map"),
        }
    }

    fn conform_value(&mut self, kind: Type<'_>, value: &mut Value, path: &str) {
        // In a list or a map, Go reads nothing as the zero value.
        if value.is_null() {
            *value = match kind {
                Type::Message(_) => Map::new().into(),
                Type::Quantity => "0".into(),
                _ => "".into(),
            };
        }
        let is_int32 = value.as_i64().is_some_and(|number| i32::try_from(number).is_ok());
        let wanted = match (kind, &mut *value) {
            (Type::Message(message), Value::Object(fields)) => return self.conform(message, fields, path),
            (Type::Message(_), _) => "a map",
            (Type::Text | Type::Bytes | Type::IntegerOrText, Value::String(_))
            | (Type::Boolean, Value::Bool(_))
            | (Type::Texts, Value::Array(_))
            | (Type::Json, _) => return,
            (Type::Int32 | Type::IntegerOrText, _) if is_int32 => return,
            (Type::Int64, Value::Number(number)) if number.is_i64() => return,
            (Type::Time, Value::String(text)) if text.parse::<Timestamp>().is_ok() => return,
            (Type::Quantity, written) => match Quantity::deserialize(&*written) {
                Ok(quantity) => return *written = quantity.canonical().into(),
                Err(_) => "a quantity, such as 500m, 2 or 256Mi",
            },
            (Type::Text | Type::Bytes, _) => "text; put it in quotes",
            (Type::Boolean, _) => "true or false",
            (Type::Int32 | Type::Int64, _) => "a whole number",
            (Type::IntegerOrText, _) => "a whole number or text",
            (Type::Time, _) => "a time, such as 2030-01-01T00:00:00Z",
            (Type::Texts, _) => "a list",
        };
        self.problems.invalid(path, value, format_args!("must be {wanted}"));
    }
}

fn is_absent(message: &str, name: &str, value: &Value) -> bool {
    let is_zero_absent = ABSENT_WHEN_ZERO.contains(&name) || (message == "Probe" && name == "timeoutSeconds");
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag && is_zero_absent,
        Value::Number(number) => number.as_i64() == Some(0) && is_zero_absent,
        // A container's status must have these two.
        Value::String(text) => text.is_empty() && name != "imageID" && name != "image",
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => {
            entries.is_empty() && field_named(message, name).is_some_and(|field| field.form == Form::Map)
        }
    }
}
