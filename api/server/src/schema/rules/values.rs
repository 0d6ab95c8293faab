//! Turns JSON into the values that a rule sees.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_cel::cel::{self, FunctionContext, functions};
use serde_json::Value;

use crate::schema::node::Schema;

pub fn to_cel(value: &Value, schema: Option<&Schema>) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(is_true) => cel::Value::Bool(*is_true),
        Value::Number(number) => match number.as_i64() {
            Some(whole) if schema.is_none_or(|schema| schema.kind != "number") => cel::Value::Int(whole),
            _ => cel::Value::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => {
            let formatted = schema.and_then(|schema| formatted(text, &schema.format));
            formatted.unwrap_or_else(|| text.as_str().into())
        }
        Value::Array(items) => {
            let schema = schema.and_then(|schema| schema.items.as_deref());
            cel::Value::List(Arc::new(items.iter().map(|item| to_cel(item, schema)).collect()))
        }
        Value::Object(fields) => {
            let mut map: HashMap<String, cel::Value> = HashMap::new();
            for (name, value) in fields {
                // A field that is null counts as not set.
                if !value.is_null() || schema.is_none_or(|schema| !schema.properties.contains_key(name)) {
                    map.insert(name.clone(), to_cel(value, schema.and_then(|schema| schema.field(name))));
                }
            }
            map.into()
        }
    }
}

fn formatted(text: &str, format: &str) -> Option<cel::Value> {
    match format {
        "byte" => BASE64_STANDARD.decode(text).ok().map(|bytes| cel::Value::Bytes(Arc::new(bytes))),
        "duration" => functions::duration(Arc::new(text.into())).ok(),
        "date-time" => functions::timestamp(Arc::new(text.into())).ok(),
        "date" => functions::timestamp(Arc::new(format!("{text}T00:00:00Z"))).ok(),
        _ => None,
    }
}

/// CEL's `type()`, which the library lacks. A type is its name here, and so are `int`, `string` and the others in a rule.
pub fn type_name(call: &mut FunctionContext<'_, '_>) -> cel::ResolveResult {
    let name = match only_operand(call)? {
        cel::Value::Int(_) => "int",
        cel::Value::UInt(_) => "uint",
        cel::Value::Float(_) => "double",
        cel::Value::Bool(_) => "bool",
        cel::Value::String(_) => "string",
        cel::Value::Bytes(_) => "bytes",
        cel::Value::List(_) => "list",
        cel::Value::Map(_) => "map",
        cel::Value::Null => "null_type",
        _ => "dyn",
    };
    Ok(name.into())
}

pub const TYPE_NAMES: [&str; 9] =
    ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type"];

/// CEL's `size()`. The library's counts a string's bytes, and CEL its characters.
pub fn size(call: &mut FunctionContext<'_, '_>) -> cel::ResolveResult {
    let size = match only_operand(call)? {
        cel::Value::String(text) => text.chars().count(),
        cel::Value::Bytes(bytes) => bytes.len(),
        cel::Value::List(items) => items.len(),
        cel::Value::Map(entries) => entries.map.len(),
        _ => return Err(cel::ExecutionError::NoSuchOverload),
    };
    Ok(cel::Value::Int(size as i64))
}

pub fn only_operand(call: &mut FunctionContext<'_, '_>) -> cel::ResolveResult {
    match (call.this.take(), call.args) {
        (Some(target), []) => Ok(target),
        (None, [argument]) => call.ptx.resolve(argument),
        _ => Err(cel::ExecutionError::NoSuchOverload),
    }
}
