//! Replaces, patches and applies objects, and their status and scale.

use hearth_store::Txn;
use hearth_types::validation::Problems;
use serde_json::{Value, json};

use super::options::Options;
use super::revise::{Revised, Wanted, revise};
use super::write::{self, Plan, Written};
use super::{create, scale};
use crate::api::Api;
use crate::auth::{self, Access};
use crate::conversions;
use crate::error::{ApiError, Result};
use crate::guards::quota;
use crate::registry::{Change, Style};
use crate::request::Call;
use crate::verb::{Subresource, Verb};
use crate::wire::patch::Patch;

pub async fn replace(api: &Api, call: &Call, body: &Value, options: &Options) -> Result<Written> {
    if call.subresource != Some(Subresource::Scale) {
        write::identify(call, &mut body.clone())?;
    }
    let has_version = body["metadata"]["resourceVersion"].as_str().is_some_and(|version| !version.is_empty());
    let mut problems = Problems::default();
    if call.resource.style != Style::Kubernetes
        && call.subresource != Some(Subresource::Scale)
        && !has_version
    {
        problems.required("metadata.resourceVersion", "an update names the version that it replaces");
    }
    problems.into_result().map_err(|problems| ApiError::invalid(&call.resource, &call.name, &problems))?;
    write::commit(api, call, options.dry_run, || {
        plan(api, call, options, |live| through_url(call, live, |_| Ok(body.clone())))
    })
    .await
}

pub async fn patch(api: &Api, call: &Call, patch: &Patch, options: &Options) -> Result<Written> {
    write::commit(api, call, options.dry_run, || {
        plan(api, call, options, |live| {
            through_url(call, live, |shown| patch.apply(call.resource.shape(), shown))
        })
    })
    .await
}

pub async fn patch_view(
    api: &Api,
    call: &Call,
    on_source: &Call,
    patch: &Patch,
    options: &Options,
) -> Result<Written> {
    let view = &call.resource;
    let conversion = view.conversion.as_ref().ok_or_else(ApiError::wrong_method)?;
    write::commit(api, on_source, options.dry_run, || {
        plan(api, on_source, options, |live| {
            let wanted = patch.apply(view.shape(), conversion.to_served(live.clone()))?;
            conversion.write_back(wanted, live.clone()).map(Wanted::Object)
        })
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
        manifest = scale::apply(&call.resource, &manifest, &json!({}))?;
    }
    let has_spec = manifest.get("spec").is_some();
    write::identify(call, &mut manifest)?;
    if !has_spec && let Some(fields) = manifest.as_object_mut() {
        fields.remove("spec");
    }
    write::commit(api, call, options.dry_run, || {
        if call.subresource.is_some() || api.cache.read().get(&call.resource, &call.key()).is_some() {
            return plan(api, call, options, |_| Ok(Wanted::Manifest(&manifest)));
        }
        auth::require(&api.cache.read(), &call.identity, &Access { verb: "create", ..call.access() })?;
        if let Some(uid) = manifest["metadata"]["uid"].as_str().filter(|uid| !uid.is_empty()) {
            return Err(ApiError::conflict(
                &call.resource,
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
        Some(Subresource::Scale) => {
            scale::apply(&call.resource, &change(scale::view(&call.resource, live))?, live)?
        }
        _ => change(live.clone())?,
    }))
}

pub fn plan<'a>(
    api: &Api,
    call: &Call,
    options: &Options,
    wanted: impl FnOnce(&Value) -> Result<Wanted<'a>>,
) -> Result<Plan> {
    let resource = &call.resource;
    let key = call.key();
    let cached =
        api.cache.read().get(resource, &key).ok_or_else(|| ApiError::not_found(resource, &call.name))?;
    if let Some((_, why)) = resource.also_lists.as_ref().filter(|_| cached.is_listed_twice) {
        return Err(ApiError::not_allowed(why));
    }
    // All that a patch would start from is the name, and so it would erase the rest.
    if !cached.is_readable && (call.verb == Verb::Patch || call.subresource.is_some()) {
        let why = "what is stored of it cannot be read, so it can only be replaced or deleted";
        return Err(ApiError::unprocessable(format_args!("{} {:?}: {why}", resource.kind, call.name)));
    }
    let stored = conversions::to_served(call, resource, cached.value())?;
    let Revised { mut object, warnings, is_change } =
        revise(api, call, options, Some(&stored), wanted(&stored)?)?;
    // A write that changes nothing is how an object is moved to the version that its kind is now stored in.
    let is_in_old_version = || match &resource.conversion_webhook {
        Some(webhook) => cached.value()["apiVersion"] != webhook.storage_version,
        None => {
            resource.conversion.is_some()
                && resource.to_stored(stored.clone())["apiVersion"] != cached.value()["apiVersion"]
        }
    };
    if !is_change && !is_in_old_version() {
        return Ok(Plan::keep(object).with_warnings(warnings));
    }
    if write::is_released(&object) {
        count_generation(call, &mut object, &stored);
        return Ok(Plan::remove(api, Txn::default(), resource, &cached, object));
    }
    let mut change = Change {
        cached: Some(&cached),
        stored: Some(&stored),
        ..write::change(api, call, &key, &mut object)
    };
    let txn = resource.strategy.guard(Txn::default(), &api.cache.read(), &mut change)?;
    let txn = quota::enforce(txn, &api.cache.read(), &mut change)?;
    let turn = change.turn;
    count_generation(call, &mut object, &stored);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("resourceVersion");
    }
    Ok(Plan::put(api, txn, call, &key, Some(&cached), object)?.with_warnings(warnings).with_turn(turn))
}

fn count_generation(call: &Call, object: &mut Value, stored: &Value) {
    if call.resource.has_generation && !intent(call, object).eq(intent(call, stored)) {
        object["metadata"]["generation"] =
            (stored["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
    }
}

/// The parts of an object whose change makes a new generation.
fn intent<'a>(call: &Call, object: &'a Value) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    let has_status = call.resource.has(Subresource::Status);
    let fields = object.as_object().into_iter().flatten();
    fields.filter(move |(name, _)| *name != "metadata" && !(has_status && *name == "status"))
}
