//! Turns the protobuf bodies that kubectl and helm send for built-in kinds into JSON.
//!
//! Go writes out zero values, so those count as absent.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_types::manifest::Budget;
use k8s_openapi::jiff::Timestamp;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use serde_json::{Map, Value};

use crate::error::{ApiError, Result};
use crate::schema::messages::{Field, Form, Type, fields_of};

#[derive(prost::Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    type_meta: TypeMeta,
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

#[derive(prost::Message)]
struct TypeMeta {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
}

#[derive(prost::Message)]
struct Pair {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(prost::Message)]
struct Time {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

#[derive(prost::Message)]
struct IntegerOrText {
    #[prost(bool, tag = "1")]
    is_text: bool,
    #[prost(int32, tag = "2")]
    integer: i32,
    #[prost(string, tag = "3")]
    text: String,
}

#[derive(prost::Message)]
struct Wrapped {
    #[prost(string, tag = "1")]
    text: String,
}

pub fn decode(body: &[u8], budget: &Budget) -> Result<Value> {
    let malformed = || ApiError::bad_request("the body is not valid Kubernetes protobuf");
    let envelope = body.strip_prefix(b"k8s\0").and_then(|rest| prost::Message::decode(rest).ok());
    let Envelope { type_meta: TypeMeta { api_version, kind }, raw } = envelope.ok_or_else(malformed)?;
    let fields = fields_of(&kind);
    if fields.is_empty() {
        return Err(ApiError::unsupported_media(format_args!(
            "send a {kind} as JSON; it is not read as protobuf"
        )));
    }
    let object = message(fields, &raw, budget);
    budget.spend(0).map_err(ApiError::too_many_parts)?;
    let mut object = object.ok_or_else(malformed)?;
    object.extend([("apiVersion".into(), api_version.into()), ("kind".into(), kind.into())]);
    Ok(object.into())
}

fn message(fields: &[Field], mut input: &[u8], budget: &Budget) -> Option<Map<String, Value>> {
    let mut object = Map::new();
    while !input.is_empty() {
        let (tag, wire) = decode_key(&mut input).ok()?;
        let Some(field) = fields.iter().find(|field| field.number == tag) else {
            skip_field(wire, tag, &mut input, DecodeContext::default()).ok()?;
            continue;
        };
        budget.add_key(object.len()).and(budget.add_value()).ok()?;
        let number = decode_varint(&mut input).ok()?;
        let mut value = match (field.kind, wire) {
            (Type::Boolean, WireType::Varint) => Value::from(number != 0),
            (Type::Int32 | Type::Int64, WireType::Varint) => Value::from(number as i64),
            (kind, WireType::LengthDelimited) => {
                let bytes = input.split_off(..usize::try_from(number).ok()?)?;
                if field.form == Form::Map {
                    let Pair { key, value } = Pair::decode(bytes).ok()?;
                    Map::from_iter([(key, delimited(kind, &value, budget)?)]).into()
                } else {
                    delimited(kind, bytes, budget)?
                }
            }
            _ => return None,
        };
        if field.form == Form::List {
            value = vec![value].into();
        }
        match (object.get_mut(field.name), value) {
            (_, Value::Object(embedded)) if field.name.is_empty() => object.extend(embedded),
            (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
            (Some(Value::Object(pairs)), Value::Object(more)) => pairs.extend(more),
            (_, value) if value.is_null() || value == "" || (value == 0 && field.name == "generation") => {}
            (_, value) => drop(object.insert(field.name.into(), value)),
        }
    }
    Some(object)
}

fn delimited(kind: Type<'_>, bytes: &[u8], budget: &Budget) -> Option<Value> {
    Some(match kind {
        Type::Text => str::from_utf8(bytes).ok()?.into(),
        Type::Bytes => BASE64_STANDARD.encode(bytes).into(),
        Type::Quantity => Wrapped::decode(bytes).ok()?.text.into(),
        Type::IntegerOrText => match IntegerOrText::decode(bytes).ok()? {
            IntegerOrText { is_text: true, text, .. } => text.into(),
            IntegerOrText { integer, .. } => integer.into(),
        },
        Type::Time => match Time::decode(bytes).ok()? {
            Time { seconds: Some(seconds), nanos } => Timestamp::new(seconds, nanos).ok()?.to_string().into(),
            Time { seconds: None, .. } => Value::Null,
        },
        Type::Json => {
            let text = Wrapped::decode(bytes).ok()?.text;
            let text = if text.is_empty() { "{}" } else { &text };
            let value = hearth_types::manifest::Json::parse(text.as_bytes(), budget).ok()?.value;
            Some(value)
                .filter(|value| hearth_types::manifest::depth(value) < hearth_types::limits::NESTING)?
        }
        // These are the extras of a user in a review, which nothing here goes by.
        Type::Texts => Value::Array(Vec::new()),
        Type::Message(name) => message(fields_of(name), bytes, budget)?.into(),
        Type::Boolean | Type::Int32 | Type::Int64 => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What `kubectl create configmap c1 --from-literal=a=b` sends.
    const CONFIG_MAP: &[u8] =
        b"k8s\x00\n\x0f\n\x02v1\x12\tConfigMap\x12\x1c\n\x12\n\x02c1\x12\x00\x1a\x00\"\x00*\x00\
        2\x008\x00B\x00\x12\x06\n\x01a\x12\x01b\x1a\x00\"\x00";

    #[test]
    fn zero_values_count_as_absent() {
        assert_eq!(
            decode(CONFIG_MAP, &Budget::new(1 << 20)).unwrap(),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c1"}, "data": {"a": "b"}})
        );
    }

    #[test]
    fn a_damaged_body_is_read_or_refused_as_the_clients_fault() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let mut body = CONFIG_MAP.to_vec();
            for _ in 0..random.usize(1..4) {
                body[random.usize(4..CONFIG_MAP.len())] = random.u8(..);
            }
            assert!(
                decode(&body, &Budget::new(1 << 20))
                    .map_or_else(|error| error.code().is_client_error(), |value| value.is_object())
            );
        }
    }
}
