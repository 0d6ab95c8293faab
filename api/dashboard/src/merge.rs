//! Puts a user's changes to a copy of an object onto the object as it is now.
//!
//! Maps merge by key, and lists of named entries, such as `env`, by name. Any other value is one whole. Where the user
//! and someone else have changed one value in different ways, the user's wins, and that clash is reported.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

pub struct Merged {
    pub object: Value,
    /// Paths such as `spec.template.env[PORT].value`.
    pub clashes: Vec<String>,
}

pub fn three_way(original: &Value, edited: &Value, live: &Value) -> Merged {
    let mut clashes = Vec::new();
    let object = merge("", Sides { original, edited, live }, &mut clashes);
    Merged { object, clashes }
}

/// The JSON merge patch that makes `after` of `before`.
pub fn patch(before: &Value, after: &Value) -> Value {
    let (Some(old), Some(new)) = (before.as_object(), after.as_object()) else { return after.clone() };
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let changed = keys.into_iter().filter(|key| before[key] != after[key]);
    changed.map(|key| (key.clone(), patch(&before[key], &after[key]))).collect()
}

/// One value in the three versions. Where a version lacks it, it is null.
#[derive(Clone, Copy)]
struct Sides<'a> {
    original: &'a Value,
    edited: &'a Value,
    live: &'a Value,
}

fn merge(path: &str, sides: Sides<'_>, clashes: &mut Vec<String>) -> Value {
    let Sides { original, edited, live } = sides;
    if edited == original || edited == live {
        return live.clone();
    }
    if live == original {
        return edited.clone();
    }
    if edited.is_object() && live.is_object() {
        return merge_maps(path, sides, clashes);
    }
    if let (Some(original), Some(edited), Some(live)) =
        (Named::of(original), Named::of(edited), Named::of(live))
    {
        return merge_lists(path, &original, &edited, &live, clashes);
    }
    clashes.push(path.trim_start_matches('.').into());
    edited.clone()
}

fn merge_maps(path: &str, Sides { original, edited, live }: Sides<'_>, clashes: &mut Vec<String>) -> Value {
    let keys: BTreeSet<&String> =
        [edited, live].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    let mut merged = Map::new();
    for key in keys {
        let sides = Sides { original: &original[key], edited: &edited[key], live: &live[key] };
        let value = merge(&format!("{path}.{key}"), sides, clashes);
        if !value.is_null() {
            merged.insert(key.clone(), value);
        }
    }
    merged.into()
}

/// A list in which each entry has a name of its own.
#[derive(Default)]
struct Named<'a> {
    order: Vec<&'a str>,
    entries: HashMap<&'a str, &'a Value>,
}

impl<'a> Named<'a> {
    /// A list that is absent is an empty one.
    fn of(list: &'a Value) -> Option<Self> {
        let mut named = Self::default();
        if list.is_null() {
            return Some(named);
        }
        for entry in list.as_array()? {
            let name = entry["name"].as_str()?;
            if named.entries.insert(name, entry).is_some() {
                return None;
            }
            named.order.push(name);
        }
        Some(named)
    }

    fn get(&self, name: &str) -> &'a Value {
        self.entries.get(name).copied().unwrap_or(&Value::Null)
    }
}

/// The order matters, since a variable can use those before it. It is the user's, and an entry that only the live list
/// has follows the same entry as there.
fn merge_lists(
    path: &str,
    original: &Named<'_>,
    edited: &Named<'_>,
    live: &Named<'_>,
    clashes: &mut Vec<String>,
) -> Value {
    let mut order = edited.order.clone();
    let mut next = 0;
    for name in &live.order {
        match order.iter().position(|known| known == name) {
            Some(index) => next = index + 1,
            None => {
                order.insert(next, name);
                next += 1;
            }
        }
    }
    let mut merged = Vec::new();
    for name in order {
        let sides = Sides { original: original.get(name), edited: edited.get(name), live: live.get(name) };
        let entry = merge(&format!("{path}[{name}]"), sides, clashes);
        if !entry.is_null() {
            merged.push(entry);
        }
    }
    if merged.is_empty() { Value::Null } else { merged.into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn env(pairs: &[(&str, &str)]) -> Value {
        json!({"env": Vec::from_iter(pairs.iter().map(|(name, value)| json!({"name": name, "value": value})))})
    }

    #[test]
    fn what_the_user_did_not_touch_stays_as_it_is_now() {
        let original = json!({"replicas": 3, "expose": {}, "template": {"memory": "1Gi", "port": 80}});
        let edited = json!({"replicas": 3, "template": {"memory": "2Gi", "port": 80}});
        let live = json!({"replicas": 5, "expose": {}, "template": {"memory": "1Gi", "args": ["new"]}});
        let merged = three_way(&original, &edited, &live);
        assert_eq!(patch(&live, &merged.object), json!({"expose": null, "template": {"memory": "2Gi"}}));
        assert_eq!(merged.clashes, [""; 0]);
    }

    #[test]
    fn named_entries_merge_and_keep_their_order() {
        let original = env(&[("A", "1"), ("B", "1"), ("C", "1"), ("D", "1")]);
        let edited = env(&[("A", "2"), ("C", "1"), ("D", "1"), ("MINE", "1")]);
        let live = env(&[("FIRST", "1"), ("A", "1"), ("B", "1"), ("THEIRS", "1"), ("C", "3")]);
        let merged = three_way(&original, &edited, &live);
        assert_eq!(
            merged.object,
            env(&[("FIRST", "1"), ("A", "2"), ("THEIRS", "1"), ("C", "3"), ("MINE", "1")])
        );
        assert_eq!(merged.clashes, [""; 0]);
    }

    #[test]
    fn taking_a_list_out_removes_only_the_entries_that_were_shown() {
        let merged = three_way(&env(&[("A", "1")]), &json!({}), &env(&[("A", "1"), ("B", "1")]));
        assert_eq!(merged.object, env(&[("B", "1")]));
    }

    #[test]
    fn a_value_that_both_have_changed_is_a_clash() {
        let version =
            |value: &str| json!({"same": value != "old", "args": [value], "spec": env(&[("A", value)])});
        let merged = three_way(&version("old"), &version("mine"), &version("theirs"));
        assert_eq!(merged.object, version("mine"));
        assert_eq!(merged.clashes, ["args", "spec.env[A].value"]);
    }

    #[test]
    fn removing_what_another_has_changed_is_a_clash() {
        let merged = three_way(&json!({"expose": {}}), &json!({}), &json!({"expose": {"hosts": ["a"]}}));
        assert_eq!(merged.object, json!({}));
        assert_eq!(merged.clashes, ["expose"]);
    }
}
