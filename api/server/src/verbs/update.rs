//! Replaces, patches and applies objects, and their status and scale.

use hearth_store::Txn;
use hearth_types::validation::Problems;
use hearth_types::{App, Machine, Placement, Volume};
use serde_json::{Value, json};

use super::options::Options;
use super::revise::{Revised, Wanted, revise};
use super::write::{self, Plan, Written};
use super::{create, scale};
use crate::auth::{self, Access};
use crate::catalog::Subresource;
use crate::error::{ApiError, Result};
use crate::request::{Call, Verb};
use crate::wire::patch::Patch;
use crate::{Api, guards};

pub async fn replace(api: &Api, call: &Call, body: &Value, options: &Options) -> Result<Written> {
    if call.subresource != Some(Subresource::Scale) {
        write::identify(call, &mut body.clone())?;
    }
    let has_version = body["metadata"]["resourceVersion"].as_str().is_some_and(|version| !version.is_empty());
    let mut problems = Problems::default();
    if call.resource.is_own() && call.subresource != Some(Subresource::Scale) && !has_version {
        problems.required("metadata.resourceVersion", "an update names the version that it replaces");
    }
    problems.into_result().map_err(|problems| ApiError::invalid(call.resource, &call.name, &problems))?;
    write::commit(api, options.dry_run, || {
        plan(api, call, options, |live| through_url(call, live, |_| Ok(body.clone())))
    })
    .await
}

pub async fn patch(api: &Api, call: &Call, patch: &Patch, options: &Options) -> Result<Written> {
    write::commit(api, options.dry_run, || {
        plan(api, call, options, |live| through_url(call, live, |shown| patch.apply(shown)))
    })
    .await
}

pub async fn apply(api: &Api, call: &Call, mut manifest: Value, options: &Options) -> Result<Written> {
    if ["apiVersion", "kind"].iter().any(|field| manifest[field].is_null())
        || !manifest["metadata"]["managedFields"].is_null()
    {
        return Err(ApiError::bad_request(
            "what is applied has an apiVersion and a kind, and no metadata.managedFields",
        ));
    }
    if call.subresource == Some(Subresource::Scale) {
        manifest = scale::apply(&manifest, &json!({}))?;
    }
    let has_spec = manifest.get("spec").is_some();
    write::identify(call, &mut manifest)?;
    manifest.as_object_mut().filter(|_| !has_spec).map(|fields| fields.remove("spec"));
    write::commit(api, options.dry_run, || {
        if call.subresource.is_some() || api.cache.read().get(call.resource, &call.key()).is_some() {
            return plan(api, call, options, |_| Ok(Wanted::Manifest(&manifest)));
        }
        auth::require(&api.cache.read(), &call.identity, &Access { verb: "create", ..Access::of(call) })?;
        if let Some(uid) = manifest["metadata"]["uid"].as_str().filter(|uid| !uid.is_empty()) {
            return Err(ApiError::conflict(
                call.resource,
                &call.name,
                format_args!("there is none with the UID {uid}"),
            ));
        }
        create::plan(api, call, options, Wanted::Manifest(&manifest))
    })
    .await
}

/// `change` takes what the client would get from this URL, and gives what it wants there.
fn through_url(
    call: &Call,
    live: &Value,
    change: impl Fn(Value) -> Result<Value>,
) -> Result<Wanted<'static>> {
    Ok(Wanted::Object(match call.subresource {
        Some(Subresource::Scale) => scale::apply(&change(scale::view(live))?, live)?,
        _ => change(live.clone())?,
    }))
}

pub fn plan<'a>(
    api: &Api,
    call: &Call,
    options: &Options,
    wanted: impl FnOnce(&Value) -> Result<Wanted<'a>>,
) -> Result<Plan> {
    let (resource, key) = (call.resource, call.key());
    let cached =
        api.cache.read().get(resource, &key).ok_or_else(|| ApiError::not_found(resource, &call.name))?;
    // All that a patch would start from is the name, and so it would erase the rest.
    if !cached.is_readable && (call.verb == Verb::Patch || call.subresource.is_some()) {
        let why = "what is stored of it cannot be read, so it can only be replaced or deleted";
        return Err(ApiError::unprocessable(format_args!("{} {:?}: {why}", resource.kind, call.name)));
    }
    let stored = cached.value();
    let allows =
        |stored: Option<&Value>, object: &Value| auth::may_write(&api.cache.read(), call, stored, object);
    let Revised { mut object, warnings, is_change } =
        revise(call, options, Some(&stored), wanted(&stored)?, allows)?;
    if !is_change {
        return Ok(Plan::keep(object).with_warnings(warnings));
    }
    let mut txn = Txn::default();
    if object["spec"] != stored["spec"] {
        txn = guards::policy::enforce(txn, &api.cache.read(), call, &mut object, Some(&stored))?;
    }
    let changes_spec = object["spec"] != stored["spec"];
    if resource.is_own() && changes_spec {
        object["metadata"]["generation"] =
            (stored["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
    }
    if write::is_released(&object) {
        return Ok(Plan::remove(api, Txn::default(), resource, &cached, object));
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("resourceVersion");
    }
    if call.subresource.is_none() {
        txn = guards::volumes::announce_user(txn, resource, &key, &object);
    }
    if resource.is::<App>() {
        txn = guards::host_names_are_free(txn, &api.cache.read(), &api.site, &key, &object, Some(&cached))?;
    }
    if resource.is::<Machine>() {
        txn = guards::host_is_still_lost(txn, &api.cache.read(), &key, &object, &stored)?;
    }
    if resource.is::<Volume>() && changes_spec {
        txn = guards::volumes::growth_fits(txn, &api.cache.read(), &object, &cached)?;
    }
    if resource.is::<Placement>() && changes_spec {
        (txn, _) = guards::claim_fits(txn, &api.cache.read(), &api.runs, &key, &object, Some(&cached))?;
    }
    Ok(Plan::put(api, txn, call, &key, Some(&cached), object)?.with_warnings(warnings))
}
