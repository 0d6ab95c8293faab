//! Holds every list of every kind to a length, before anything else looks into it.

use hearth_types::limits;
use hearth_types::validation::Problems;
use serde_json::Value;

/// A list that the stored object already has may stay as long as it is.
pub fn check(object: &Value, stored: Option<&Value>, problems: &mut Problems) {
    for (name, value) in object.as_object().into_iter().flatten() {
        let most = if name == "status" { limits::STATUS_LIST_ENTRIES } else { limits::LIST_ENTRIES };
        if let Some((path, length)) =
            first_too_long(value, stored.map_or(&Value::Null, |stored| &stored[name]), most)
        {
            problems.at_most(&format!("{name}{path}"), length, most);
        }
    }
}

/// Its path under `value`, and its length.
fn first_too_long(value: &Value, stored: &Value, most: usize) -> Option<(String, usize)> {
    match value {
        Value::Array(items) if items.len() > most.max(stored.as_array().map_or(0, Vec::len)) => {
            Some((String::new(), items.len()))
        }
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            let (path, length) = first_too_long(item, &stored[index], most)?;
            Some((format!("[{index}]{path}"), length))
        }),
        Value::Object(fields) => fields.iter().find_map(|(name, field)| {
            let (path, length) = first_too_long(field, &stored[name], most)?;
            Some((format!(".{name:.100}{path}"), length))
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_past_the_limit_is_named_unless_it_was_stored_so() {
        let with = |length: usize| json!({"spec": {"rules": [{}, {"verbs": vec![0; length]}]}});
        let found = |object: Value, stored: Option<Value>| {
            let mut problems = Problems::default();
            check(&object, stored.as_ref(), &mut problems);
            problems.into_result().err().map(|problems| problems[0].to_string())
        };
        assert_eq!(found(with(1000), None), None);
        assert_eq!(
            found(with(1001), None).unwrap(),
            "spec.rules[1].verbs: Forbidden: may have at most 1000 entries, and has 1001"
        );
        assert_eq!(found(with(1500), Some(with(1500))), None);
        assert!(found(with(1501), Some(with(1500))).is_some());
    }
}
