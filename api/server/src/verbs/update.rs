//! Replaces and patches objects, and their status and scale.

use hearth_store::Txn;
use hearth_types::validation::Problems;
use hearth_types::{App, Placement, Volume};
use serde_json::Value;

use super::scale;
use super::write::{self, Options, Plan, SERVER_FIELDS, Written};
use crate::catalog::Subresource;
use crate::error::{ApiError, Result};
use crate::request::Call;
use crate::wire::patch::Patch;
use crate::{Api, guards};

pub async fn replace(api: &Api, call: &Call, body: &Value, options: Options) -> Result<Written> {
    let has_version = body["metadata"]["resourceVersion"].as_str().is_some_and(|version| !version.is_empty());
    let mut problems = Problems::default();
    if call.resource.is_own() && call.subresource != Some(Subresource::Scale) && !has_version {
        problems.required("metadata.resourceVersion", "an update names the version that it replaces");
    }
    problems.into_result().map_err(|problems| ApiError::invalid(call.resource, &call.name, &problems))?;
    write::commit(api, options.dry_run, || plan(api, call, options, |_| Ok(body.clone()))).await
}

pub async fn patch(api: &Api, call: &Call, patch: &Patch, options: Options) -> Result<Written> {
    write::commit(api, options.dry_run, || plan(api, call, options, |current| patch.apply(current))).await
}

/// `change` takes what the client would get from this URL, and gives what it wants there.
fn plan(api: &Api, call: &Call, options: Options, change: impl Fn(Value) -> Result<Value>) -> Result<Plan> {
    let (resource, key) = (call.resource, call.key());
    let cached =
        api.cache.read().get(resource, &key).ok_or_else(|| ApiError::not_found(resource, &call.name))?;
    let stored = cached.value();

    let mut wanted = match call.subresource {
        Some(Subresource::Scale) => scale::apply(&change(scale::view(&stored))?, &stored)?,
        _ => change(stored.clone())?,
    };
    write::identify(call, &mut wanted)?;
    write::check_preconditions(call, &wanted["metadata"], &stored)?;
    // The status and the rest each have their own URL, and neither can be written through the other's.
    if call.subresource == Some(Subresource::Status) {
        let status = wanted["status"].take();
        wanted = stored.clone();
        wanted["status"] = status;
    } else if resource.has(Subresource::Status) {
        wanted["status"] = stored["status"].clone();
    }
    for field in SERVER_FIELDS.iter().chain(&["resourceVersion"]) {
        wanted["metadata"][field] = stored["metadata"][field].clone();
    }

    let (mut object, warnings) = options.admit(resource, wanted, Some(&stored))?;
    if object == stored {
        return Ok(Plan::keep(object).with_warnings(warnings));
    }
    if write::is_released(&object) {
        return Ok(Plan::remove(resource, &cached, object));
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("resourceVersion");
    }
    if resource.is_own() && object["spec"] != stored["spec"] {
        object["metadata"]["generation"] =
            (stored["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
    }
    let mut txn = Txn::default();
    if resource.is::<App>() {
        txn = guards::host_names_are_free(txn, &api.cache.read(), &api.site, &key, &object, Some(&cached))?;
    }
    if resource.is::<Volume>() {
        txn = guards::volumes::growth_fits(txn, &api.cache.read(), &object, &cached)?;
    }
    if resource.is::<Placement>() {
        txn = guards::claim_fits(txn, &api.cache.read(), &key, &object, Some(&cached))?;
    }
    Ok(Plan::put(api, txn, call, &key, Some(&cached), object)?.with_warnings(warnings))
}
