//! Lays one file, or one service, over another.

use serde_json::{Value, json};

use super::yaml::{OVERRIDE, RESET};

/// These lists are replaced, and all others are added to.
const REPLACED: [&str; 3] = ["command", "entrypoint", "test"];

/// Takes the tags out of a value. Gives the keys that had one, since nothing beneath is kept there.
pub fn take_tags(value: &mut Value) -> Vec<Vec<String>> {
    let mut tagged = Vec::new();
    match value {
        Value::Object(fields) => fields.retain(|key, field| {
            if field.get(RESET).is_some() {
                tagged.push(vec![key.clone()]);
                return false;
            }
            if let Some(inner) = field.get_mut(OVERRIDE) {
                *field = inner.take();
                tagged.push(vec![key.clone()]);
            }
            tagged.extend(take_tags(field).into_iter().map(|deeper| [vec![key.clone()], deeper].concat()));
            true
        }),
        Value::Array(items) => items.retain(|item| item.get(RESET).is_none()),
        _ => {}
    }
    tagged
}

pub fn remove(value: &mut Value, keys: &[String]) {
    let Some((last, above)) = keys.split_last() else { return };
    let parent = above.iter().try_fold(value, |value, key| value.get_mut(key));
    if let Some(fields) = parent.and_then(Value::as_object_mut) {
        fields.remove(last);
    }
}

/// Both are in their long forms. `key` is the one that they have.
pub fn merge(base: &mut Value, over: Value, key: &str) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(&key).or_insert(Value::Null), value, &key);
            }
        }
        (Value::Array(base), Value::Array(over)) if !REPLACED.contains(&key) => base.extend(over),
        (base, over) => *base = over,
    }
}

/// Of two items for the same thing, the later takes the place of the earlier.
pub fn drop_repeats(service: &mut Value) {
    for (key, list) in service.as_object_mut().into_iter().flatten() {
        let Some(items) =
            list.as_array_mut().filter(|_| !REPLACED.contains(&&**key) && !key.starts_with("x-"))
        else {
            continue;
        };
        let mut places = std::collections::HashMap::new();
        for item in std::mem::take(items) {
            let identity = match &**key {
                "volumes" | "devices" => item["target"].clone(),
                "secrets" | "configs" => item.get("target").unwrap_or(&item["source"]).clone(),
                "ports" => json!([item["host_ip"], item["published"], item["target"], item["protocol"]]),
                _ => item.clone(),
            };
            match *places.entry(identity.to_string()).or_insert(items.len()) {
                place if place < items.len() => items[place] = item,
                _ => items.push(item),
            }
        }
    }
}
