//! Holds each container, Pod and claim to the LimitRanges of its namespace. A Machine is a Pod of one container, and a Volume a claim.

use hearth_types::kubernetes::quota::{Counted, Limit, LimitRange, Subject, Usage, quantity};
use hearth_types::kubernetes::{Claim, Pod, PodSpec, Service};
use hearth_types::validation::Problems;
use hearth_types::{Machine, Volume};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::admission::{defaults, pod_spec};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::names::Names;
use crate::registry::Change;

/// What an object has, and what each of its containers has.
#[derive(Default)]
pub struct Count {
    pub usage: Usage,
    pub parts: Vec<(String, Usage)>,
}

impl Count {
    /// `None` for a kind that counts only by its number.
    pub fn of(kind: &Names, object: &Value) -> Result<Option<Self>> {
        fn read<K: Counted + DeserializeOwned>(object: &Value) -> Result<Option<Count>> {
            let typed = K::deserialize(object).map_err(ApiError::internal)?;
            Ok(Some(Count { usage: typed.usage(), parts: typed.parts() }))
        }
        if kind.is::<Pod>() {
            read::<Pod>(object)
        } else if kind.is::<Machine>() {
            read::<Machine>(object)
        } else if kind.is::<Claim>() {
            read::<Claim>(object)
        } else if kind.is::<Volume>() {
            read::<Volume>(object)
        } else if kind.is::<Service>() {
            read::<Service>(object)
        } else {
            Ok(None)
        }
    }
}

/// What is there already is judged again only if it takes more or less than before.
pub fn enforce(state: &State, change: &mut Change<'_>) -> Result<()> {
    let mut limits = Vec::new();
    for range in state.table(&Names::of::<LimitRange>()).within(change.key.namespace()) {
        limits.extend(range.typed::<LimitRange>()?.spec.limits);
    }
    if limits.is_empty() {
        return Ok(());
    }
    if change.stored.is_none() {
        fill_defaults(&limits, change)?;
    }
    let Some(count) = Count::of(change.kind, change.object)? else { return Ok(()) };
    let earlier = change.stored.map(|stored| Count::of(change.kind, stored)).transpose()?.flatten();
    if earlier.is_some_and(|earlier| earlier.usage == count.usage) {
        return Ok(());
    }
    for limit in &limits {
        let verdict = match limit.subject {
            Subject::Container => count.parts.iter().try_for_each(|(_, usage)| judge(limit, usage)),
            Subject::Pod if !count.parts.is_empty() => judge(limit, &count.usage),
            Subject::PersistentVolumeClaim if count.usage.get("requests.storage").is_some() => {
                judge(limit, &count.usage)
            }
            Subject::Pod | Subject::PersistentVolumeClaim => Ok(()),
        };
        verdict.map_err(|why| ApiError::forbidden(change.kind, change.key.name(), why))?;
    }
    Ok(())
}

/// A Machine has defaults of its own for all but its limit of CPU.
fn fill_defaults(limits: &[Limit], change: &mut Change<'_>) -> Result<()> {
    let Some(spec) = change.object.get_mut("spec") else { return Ok(()) };
    if change.kind.is::<Machine>()
        && let Some(cpu) = limits.iter().find_map(|limit| limit.default.get("cpu"))
    {
        defaults::set(&mut spec["resources"]["cpuLimit"], json!(cpu));
    }
    if !change.kind.is::<Pod>() {
        return Ok(());
    }
    for list in ["initContainers", "containers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            for limit in limits {
                for (field, amounts) in [("limits", &limit.default), ("requests", &limit.default_request)] {
                    for (resource, amount) in amounts {
                        defaults::set(&mut container["resources"][field][resource], json!(amount));
                    }
                }
            }
        }
    }
    let spec = PodSpec::deserialize(&*spec).map_err(ApiError::internal)?;
    change.object["status"]["qosClass"] = spec.qos_class().into();
    let mut problems = Problems::default();
    problems.within("spec", |problems| pod_spec::validate(&spec, problems));
    problems.into_result().map_err(|problems| ApiError::invalid(change.kind, change.key.name(), &problems))
}

fn judge(limit: &Limit, usage: &Usage) -> Result<(), String> {
    let subject = limit.subject;
    let request_of = |resource: &str| usage.get(&format!("requests.{resource}"));
    // A claim has only a request.
    let limit_of =
        |resource: &str| usage.get(&format!("limits.{resource}")).or(usage.get("requests.storage"));
    let shown = |resource: &str, amount: Option<u64>| {
        amount.map_or("not set".into(), |amount| quantity(resource, amount).to_string())
    };
    for (resource, least) in &limit.min {
        if request_of(resource).is_none_or(|request| request < least.millis()) {
            let request = shown(resource, request_of(resource));
            return Err(format!(
                "minimum {resource} usage per {subject:?} is {least}, but request is {request}"
            ));
        }
    }
    for (resource, most) in &limit.max {
        if limit_of(resource).is_none_or(|limit| limit.max(request_of(resource).unwrap_or(0)) > most.millis())
        {
            let limit = shown(resource, limit_of(resource));
            return Err(format!("maximum {resource} usage per {subject:?} is {most}, but limit is {limit}"));
        }
    }
    for (resource, ratio) in &limit.max_limit_request_ratio {
        let is_within = |(limit, request): (u64, u64)| {
            u128::from(limit) * 1000 <= u128::from(request) * u128::from(ratio.millis())
        };
        if !limit_of(resource).zip(request_of(resource)).is_some_and(is_within) {
            return Err(format!(
                "the limit of {resource} per {subject:?} must be set, and at most {ratio} times its request"
            ));
        }
    }
    Ok(())
}
