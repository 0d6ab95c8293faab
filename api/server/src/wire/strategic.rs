//! Strategic merge patch, which kubectl sends for built-in kinds: a merge patch in which some lists merge too.

use serde_json::{Map, Value};

use crate::error::{ApiError, Result};
use crate::schema::{Items, Shape};

/// Merging compares every pair of items.
const MAX_ITEMS: usize = 1000;

pub fn merge(shape: &Shape, target: &mut Value, patch: &Value) -> Result<()> {
    let Value::Object(patch) = patch else {
        *target = patch.clone();
        return Ok(());
    };
    // Only the lists that this patch has a say in.
    let mut lists: Vec<(&str, &Items)> = Vec::new();
    for name in patch.keys().filter_map(|name| name.rsplit('/').next()) {
        if let Some((_, items)) = merged_list(shape, name)
            && lists.iter().all(|(known, _)| *known != name)
        {
            lists.push((name, items));
        }
    }
    let before = Map::from_iter(
        lists.iter().filter_map(|(list, _)| Some(((*list).to_owned(), target.get(list)?.clone()))),
    );
    let mut fields = match (target.take(), patch.get("$patch").map(Value::as_str)) {
        (Value::Object(fields), None | Some(Some("merge"))) => fields,
        (_, None | Some(Some("merge" | "replace"))) => Map::new(),
        (_, Some(Some("delete"))) => {
            *target = Map::new().into();
            return Ok(());
        }
        (_, Some(_)) => return Err(ApiError::bad_request("$patch must be merge, replace or delete")),
    };
    for (name, change) in patch.iter().filter(|(name, _)| !name.starts_with('$')) {
        match (change, merged_list(shape, name)) {
            (Value::Null, _) => drop(fields.remove(name)),
            // There is nothing to replace or delete, and Kubernetes then passes over it.
            _ if change.get("$patch").is_some() && !fields.contains_key(name) => {}
            (Value::Array(changes), Some((item, key))) => {
                merge_list(item, fields.entry(name).or_insert(Value::Null), changes, key)?
            }
            _ => merge(
                shape.field(name).unwrap_or(&Shape::Scalar),
                fields.entry(name).or_insert(Value::Null),
                change,
            )?,
        }
    }
    for (name, key) in lists {
        let Some(Value::Array(items)) = fields.get_mut(name) else { continue };
        let list = |value: Option<&'_ Value>| value.and_then(Value::as_array).cloned();
        let [dropped, order] = ["$deleteFromPrimitiveList", "$setElementOrder"]
            .map(|directive| list(patch.get(&format!("{directive}/{name}"))));
        let order = order.or_else(|| list(patch.get(name)));
        for named in dropped.iter().chain(&order) {
            check_length(items.len().max(named.len()))?;
        }
        items.retain(|item| !dropped.iter().flatten().any(|dropped| dropped == item));
        if let Some(order) = order {
            *items =
                in_order(std::mem::take(items), &order, &list(before.get(name)).unwrap_or_default(), key);
        }
    }
    if let Some(Value::Array(kept)) = patch.get("$retainKeys") {
        let kept: std::collections::HashSet<&str> = kept.iter().filter_map(Value::as_str).collect();
        fields.retain(|name, _| kept.contains(name.as_str()));
    }
    *target = fields.into();
    Ok(())
}

/// As Kubernetes has it: the items that the patch names are in its order, and another comes ahead of one of those only if it did `before`.
fn in_order(items: Vec<Value>, order: &[Value], before: &[Value], key: &Items) -> Vec<Value> {
    let place = |list: &[Value], item: &Value| list.iter().position(|other| same(item, other, key));
    let (mut named, others): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| place(order, item).is_some());
    named.sort_by_cached_key(|item| place(order, item));
    let mut others = others.into_iter().peekable();
    let mut merged = Vec::new();
    for item in named {
        let was_at = place(before, &item);
        merged.extend(std::iter::from_fn(|| {
            others.next_if(|other| place(before, other).zip(was_at).is_some_and(|(other, item)| other < item))
        }));
        merged.push(item);
    }
    merged.extend(others);
    merged
}

/// If the field is a list that merges: the shape of its items, and what identifies one.
fn merged_list<'a>(shape: &'a Shape, name: &str) -> Option<(&'a Shape, &'a Items)> {
    match shape.field(name)? {
        Shape::List(item, key @ (Items::ByValue | Items::ByFields(_))) => Some((item, key)),
        _ => None,
    }
}

fn same(a: &Value, b: &Value, key: &Items) -> bool {
    match key {
        // A patch need name only the first key, such as a port's number without its protocol.
        Items::ByFields(fields) => fields.iter().enumerate().all(|(index, field)| {
            let [a, b] = [a, b].map(|item| &item[&field.name]);
            a == b || (index > 0 && (a.is_null() || b.is_null()))
        }),
        Items::Atomic | Items::ByValue => a == b,
    }
}

fn check_length(length: usize) -> Result<()> {
    if length > MAX_ITEMS {
        return Err(ApiError::too_large(format_args!(
            "a strategic patch merges lists of at most {MAX_ITEMS} items"
        )));
    }
    Ok(())
}

fn merge_list(shape: &Shape, target: &mut Value, changes: &[Value], key: &Items) -> Result<()> {
    let is_replaced = changes.iter().any(|change| change["$patch"] == "replace");
    let mut items = match target.take() {
        Value::Array(items) if !is_replaced => items,
        _ => Vec::new(),
    };
    check_length(items.len().max(changes.len()))?;
    for (index, change) in changes.iter().enumerate() {
        // Or a short patch could have one large item merged again and again.
        if matches!(key, Items::ByFields(_))
            && change.get("$patch").is_none()
            && changes[..index]
                .iter()
                .any(|earlier| earlier.get("$patch").is_none() && same(earlier, change, key))
        {
            return Err(ApiError::bad_request("two items of a list in the patch have the same key"));
        }
        match (change["$patch"].as_str(), items.iter().position(|item| same(item, change, key))) {
            (Some("replace"), _) => {}
            (Some(other), _) if other != "delete" => {
                return Err(ApiError::bad_request("$patch in a list must be replace or delete"));
            }
            (Some("delete"), _) => items.retain(|item| !same(item, change, key)),
            (_, Some(found)) => merge(shape, &mut items[found], change)?,
            (_, None) => items.push(change.clone()),
        }
    }
    *target = items.into();
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_merge_by_their_key_and_obey_directives() {
        let mut object = json!({
            "finalizers": ["a", "b"],
            "ownerReferences": [{"uid": "1", "name": "x"}, {"uid": "2", "name": "y"}],
            "data": {"kept": "1", "gone": "2"},
            "labels": {"old": "1"},
        });
        let patch = json!({
            "finalizers": ["c"],
            "$deleteFromPrimitiveList/finalizers": ["a"],
            "$setElementOrder/finalizers": ["c", "b"],
            "ownerReferences": [{"uid": "1", "$patch": "delete"}, {"uid": "2", "controller": true}],
            "data": {"gone": null},
            "labels": {"$patch": "replace", "new": "1"},
        });
        let resource = crate::kinds::of::<hearth_types::App>();
        merge(resource.shape().field("metadata").unwrap(), &mut object, &patch).unwrap();
        let expected = json!({
            "finalizers": ["c", "b"],
            "ownerReferences": [{"uid": "2", "name": "y", "controller": true}],
            "data": {"kept": "1"},
            "labels": {"new": "1"},
        });
        assert_eq!(object, expected);
    }
}
