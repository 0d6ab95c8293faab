//! Drops the fields that a schema does not have, and adds those that it has a default for.

use serde_json::Value;

use super::node::{RESOURCE_FIELDS, Schema};

const MOST_PATHS: usize = 50;
/// Every whole number up to this is exact as a float.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

impl Schema {
    /// For a whole object. Gives the paths of the first fields that were dropped.
    pub fn prune(&self, object: &mut Value) -> Vec<String> {
        let mut dropped = Vec::new();
        self.prune_at(object, true, &|| String::new(), &mut dropped);
        dropped
    }

    pub(super) fn prune_at(
        &self,
        value: &mut Value,
        is_resource: bool,
        path: &dyn Fn() -> String,
        dropped: &mut Vec<String>,
    ) {
        match value {
            Value::Object(fields) => fields.retain(|name, value| {
                if is_resource && RESOURCE_FIELDS.contains(&name.as_str()) {
                    return true;
                }
                let inner = || format!("{}.{name:.300}", path());
                let Some(schema) = self.field(name) else {
                    if !self.is_open() && dropped.len() < MOST_PATHS {
                        dropped.push(inner()[1..].to_owned());
                    }
                    return self.is_open();
                };
                schema.prune_at(value, schema.is_embedded_resource, &inner, dropped);
                // A null that has a default gets that.
                !value.is_null() || schema.nullable || schema.default.is_some()
            }),
            Value::Array(items) => {
                let Some(schema) = &self.items else { return };
                for (index, item) in items.iter_mut().enumerate() {
                    schema.prune_at(
                        item,
                        schema.is_embedded_resource,
                        &|| format!("{}[{index}]", path()),
                        dropped,
                    );
                }
            }
            // Go makes no difference between 1.0 and 1.
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) =
                    number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() <= LARGEST_EXACT)
                {
                    *value = (whole as i64).into();
                }
            }
            _ => {}
        }
    }

    pub fn fill_defaults(&self, value: &mut Value) {
        if value.is_null()
            && !self.nullable
            && let Some(default) = &self.default
        {
            *value = default.clone();
        }
        match value {
            Value::Object(fields) => {
                for (name, schema) in &self.properties {
                    if let Some(default) = schema.default.as_ref().filter(|_| !fields.contains_key(name)) {
                        fields.insert(name.clone(), default.clone());
                    }
                }
                for (name, value) in fields {
                    if let Some(schema) = self.field(name) {
                        schema.fill_defaults(value);
                    }
                }
            }
            Value::Array(items) => {
                if let Some(schema) = &self.items {
                    for item in items.iter_mut() {
                        schema.fill_defaults(item);
                    }
                }
            }
            _ => {}
        }
    }
}
