//! Holds a namespace to its ResourceQuotas.
//!
//! A quota is judged on the objects, and not on its status, which may lag. Under a quota, the writes that take more of it take turns.

use hearth_store::Txn;
use hearth_types::kubernetes::quota::{
    Counted, MUST_BE_STATED, OVER_QUOTA, RESOURCES, ResourceQuota, Usage, quantity, resource_name,
};
use hearth_types::kubernetes::{Claim, Pod, Service};
use hearth_types::{Machine, Volume};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::limit_range;
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Names, Typed};
use crate::registry::Change;

/// For a write of any kind, once its own guard has passed.
pub fn enforce(txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
    let kind = change.kind;
    let is_counted =
        kind.is::<Machine>() || kind.is::<Volume>() || RESOURCES.contains(&kind.to_string().as_str());
    if !is_counted || change.subresource.is_some() || !change.changes_spec() {
        return Ok(txn);
    }
    let guard = layout::quota_guard(change.key.namespace());
    let txn = txn.check(&guard, state.guard(&guard));
    limit_range::enforce(state, change)?;

    let mut quotas = state.table(&Names::of::<ResourceQuota>()).within(change.key.namespace()).peekable();
    if quotas.peek().is_none() {
        return Ok(txn);
    }
    let wanted = count(kind, change.object)?;
    let held = change.stored.map(|stored| count(kind, stored)).transpose()?.unwrap_or_default();
    let used = used(state, change.key.namespace(), kind);
    for object in quotas {
        let name = object.key.name();
        for (written, hard) in object.typed::<ResourceQuota>()?.spec.hard {
            let resource = resource_name(&written);
            if let Some((container, _)) = wanted.parts.iter().find(|(_, usage)| usage.get(resource).is_none())
                && change.stored.is_none()
                && MUST_BE_STATED.contains(&resource)
            {
                let why = format!("failed quota: {name}: must specify {written} for: {container}");
                return Err(ApiError::forbidden(kind, change.key.name(), why));
            }
            let of = |usage: &Usage| usage.get(resource).unwrap_or_default();
            let more = of(&wanted.usage).saturating_sub(of(&held.usage));
            if more > 0 && of(&used).saturating_add(more) > hard.millis() {
                let more = quantity(resource, more);
                let used = quantity(resource, of(&used));
                let why = format!(
                    "exceeded quota: {name}, requested: {written}={more}, used: {written}={used}, limited: {written}={hard}"
                );
                return Err(ApiError::forbidden(kind, change.key.name(), why).with_cause(OVER_QUOTA));
            }
        }
    }
    Ok(txn.put(guard, ""))
}

fn count(kind: &Names, object: &Value) -> Result<limit_range::Count> {
    let of_one = || limit_range::Count { usage: Usage::of_one(&kind.to_string()), parts: Vec::new() };
    Ok(limit_range::Count::of(kind, object)?.unwrap_or_else(of_one))
}

/// Of the resources that objects of this kind take.
fn used(state: &State, namespace: &str, kind: &Names) -> Usage {
    let mut used = Usage::default();
    if kind.is::<Pod>() || kind.is::<Machine>() {
        add::<Pod>(state, namespace, &mut used);
        add::<Machine>(state, namespace, &mut used);
    } else if kind.is::<Claim>() || kind.is::<Volume>() {
        add::<Claim>(state, namespace, &mut used);
        add::<Volume>(state, namespace, &mut used);
    } else if kind.is::<Service>() {
        add::<Service>(state, namespace, &mut used);
    } else {
        let one = Usage::of_one(&kind.to_string());
        for _ in state.table(kind).within(namespace) {
            used.add(&one);
        }
    }
    used
}

fn add<K: Counted + Typed + DeserializeOwned + Send + Sync + 'static>(
    state: &State,
    namespace: &str,
    used: &mut Usage,
) {
    let kind = Names::of::<K>();
    for object in state.table(&kind).within(namespace) {
        let is_machine_among_pods = kind.is::<Pod>() && object.is_listed_twice;
        if !is_machine_among_pods && let Some(typed) = object.parsed::<K>() {
            used.add(&typed.usage());
        }
    }
}
