//! What an apply does to an object: it lays the manifest over it, and takes out what nobody declares any more.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::fields::{Fields, Part, parts, step_of};
use crate::schema::{Items, Shape};

pub fn overlay(shape: &Shape, live: &Value, wanted: &Value) -> Value {
    match (parts(shape, live), parts(shape, wanted), live) {
        (Some(old), Some(new), Value::Array(_)) => interleave(&old, &new).into(),
        (Some(_), Some(new), Value::Object(fields)) => {
            let mut fields = fields.clone();
            for Part { step, shape, value } in new {
                let merged = overlay(shape, fields.get(&step[2..]).unwrap_or(&Value::Null), value);
                fields.insert(step[2..].into(), merged);
            }
            fields.into()
        }
        // An empty `labels:` has no opinion on the labels of others.
        (Some(old), None, _) if wanted.is_null() && !old.is_empty() => live.clone(),
        _ => wanted.clone(),
    }
}

/// The manifest's items come in its order. Each other item stays ahead of the shared one that it was ahead of.
fn interleave(old: &[Part<'_>], new: &[Part<'_>]) -> Vec<Value> {
    let live: HashMap<_, _> = old.iter().map(|part| (&part.step, part.value)).collect();
    let wanted: HashSet<_> = new.iter().map(|part| &part.step).collect();
    let mut merged = Vec::new();
    let mut rest = old.iter();
    let mut shared = new.iter().map(|part| &part.step).filter(|step| live.contains_key(step));
    let mut catch_up = |merged: &mut Vec<Value>| {
        let next = shared.next();
        merged.extend(
            rest.by_ref()
                .take_while(|part| Some(&part.step) != next)
                .filter(|part| !wanted.contains(&part.step))
                .map(|part| part.value.clone()),
        );
    };
    catch_up(&mut merged);
    for part in new {
        let found = live.get(&part.step);
        merged.push(overlay(part.shape, found.unwrap_or(&&Value::Null), part.value));
        if found.is_some() {
            catch_up(&mut merged);
        }
    }
    merged
}

/// Takes out what was `declared` before, and is `kept` by no manager now.
pub fn prune(shape: &Shape, value: &mut Value, declared: &Fields, kept: &Fields) {
    let nobody = Fields::default();
    let parent = shape;
    let stays = |step: Option<String>, shape: &Shape, value: &mut Value| {
        let Some((step, declared)) = step.and_then(|step| declared.steps.get_key_value(&step)) else {
            return true;
        };
        let kept = kept.steps.get(step).unwrap_or(&nobody);
        prune(shape, value, declared, kept);
        // A field is declared by whatever is declared in it.
        let holds =
            |fields: &Fields| fields.is_member || (parent.has_named(&step[2..]) && !fields.is_empty());
        // Hearth's own labels and finalizers have no manager, and must not go with the last one of a user's.
        let has_others = matches!(shape, Shape::Map(_) | Shape::List(_, Items::ByValue | Items::ByFields(_)))
            && parts(shape, value).is_some_and(|left| !left.is_empty());
        !holds(declared) || holds(kept) || has_others
    };
    match (shape, value) {
        (Shape::List(shape, items), Value::Array(values)) => {
            values.retain_mut(|value| stays(step_of(value, items), shape, value))
        }
        (_, Value::Object(fields)) => fields.retain(|name, value| {
            stays(Some(format!("f:{name}")), shape.field(name).unwrap_or(&Shape::Scalar), value)
        }),
        _ => {}
    }
}
