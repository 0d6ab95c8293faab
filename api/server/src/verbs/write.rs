//! The one way to the store: plan a write on the cache, commit it if nothing that it read has changed,
//! and otherwise plan again.

use axum::response::Response;
use hearth_store::{Commit, Txn};
use hearth_types::limits;
use http::StatusCode;
use serde_json::{Value, json};

use super::scale;
use crate::api::Api;
use crate::cache::Object;
use crate::error::{ApiError, Result};
use crate::names::Key;
use crate::registry::{Change, Resource, Style, Turn};
use crate::request::Call;
use crate::verb::{Subresource, Verb};
use crate::wire::form::Form;
use crate::wire::{add_warning, json_response};
use crate::{audit, conversions, layout, ownership, raw, webhooks};

/// What a user may still add to an object while the disk is full: enough to scale it, suspend it or mend a field.
const SMALL_GROWTH: usize = 1024;

/// The metadata that only the server sets.
pub const SERVER_FIELDS: [&str; 5] =
    ["uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds"];

/// Checks that a body is of the kind and in the namespace that the URL names, and fills in what it leaves out.
pub fn identify(call: &Call, object: &mut Value) -> Result<()> {
    let resource = &call.resource;
    if !object["metadata"].is_object() && !object["metadata"].is_null() {
        return Err(ApiError::bad_request("metadata must be a map"));
    }
    let agree = |what: &str, found: &mut Value, wanted: &str| {
        if !found.is_null() && found != "" && found != wanted {
            return Err(ApiError::bad_request(format_args!(
                "the body's {what} is {found}, but the URL is for {wanted:?}"
            )));
        }
        *found = wanted.into();
        Ok(())
    };
    agree("apiVersion", &mut object["apiVersion"], &resource.api_version())?;
    agree("kind", &mut object["kind"], &resource.kind)?;
    if resource.namespaced {
        agree("namespace", &mut object["metadata"]["namespace"], &call.namespace)?;
    } else {
        object["metadata"]["namespace"] = Value::Null;
    }
    if !call.name.is_empty() {
        agree("name", &mut object["metadata"]["name"], &call.name)?;
    }
    if resource.style == Style::Hearth && object["spec"].is_null() {
        object["spec"] = json!({});
    }
    Ok(())
}

/// Refuses a write that was meant for another object of the same name, or for another version of this one.
pub fn check_preconditions(call: &Call, wanted: &Value, stored: &Value) -> Result<()> {
    let differs = |field: &str| {
        !wanted[field].is_null() && wanted[field] != "" && wanted[field] != stored["metadata"][field]
    };
    if differs("uid") {
        let why = format_args!("its UID is {}, not {}", stored["metadata"]["uid"], wanted["uid"]);
        return Err(ApiError::conflict(&call.resource, &call.name, why));
    }
    if differs("resourceVersion") {
        let why =
            "the object has been modified; please apply your changes to the latest version and try again";
        return Err(ApiError::conflict(&call.resource, &call.name, why));
    }
    Ok(())
}

/// Whether an object is marked deleted and nothing holds it any longer.
pub fn is_released(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null() && object["metadata"]["finalizers"][0].is_null()
}

/// For the guard of a new object.
pub fn change<'a>(api: &'a Api, call: &'a Call, key: &'a Key, object: &'a mut Value) -> Change<'a> {
    Change {
        identity: &call.identity,
        kind: &call.resource,
        subresource: call.subresource,
        key,
        cached: None,
        stored: None,
        object,
        settings: &api.settings,
        turn: None,
    }
}

/// What a write is to do, and what to answer.
pub struct Plan {
    /// `None` if the store already has it this way.
    txn: Option<Txn>,
    turn: Option<Box<dyn Turn>>,
    written: Written,
}

pub struct Written {
    pub object: Value,
    pub warnings: Vec<String>,
    effect: Effect,
}

#[derive(PartialEq)]
enum Effect {
    Created,
    Kept,
    Removed,
}

impl Plan {
    pub fn keep(object: Value) -> Self {
        Self {
            txn: None,
            turn: None,
            written: Written { object, warnings: Vec::new(), effect: Effect::Kept },
        }
    }

    /// Adds the write of `object`, which must have no `resourceVersion`, to `txn`.
    pub fn put(
        api: &Api,
        txn: Txn,
        call: &Call,
        key: &Key,
        stored: Option<&Object>,
        object: Value,
    ) -> Result<Self> {
        let resource = stored.map_or(call.resource.source(), |stored| call.resource.home_of(stored));
        let mut object = to_stored(call, resource, object, stored)?;
        let mut json = raw::encode(&object);
        // The record is not worth a refusal to those who do not apply.
        let has_applier = |list: &Vec<Value>| list.iter().any(|entry| entry["operation"] == "Apply");
        if json.len() > limits::OBJECT_BYTES
            && object["metadata"]["managedFields"].as_array().is_some_and(|list| !has_applier(list))
        {
            ownership::take(&mut object);
            json = raw::encode(&object);
        }
        let may_exceed = call.subresource == Some(Subresource::Status)
            || call.verb == Verb::Delete
            || stored.is_some_and(|stored| json.len() <= stored.json.len());
        if json.len() > limits::OBJECT_BYTES && !may_exceed {
            return Err(ApiError::too_large(format_args!(
                "the object has {} bytes, and the limit is 1.25 MiB",
                json.len()
            )));
        }
        let grows = stored.is_none_or(|stored| json.len() > stored.json.len() + SMALL_GROWTH);
        if grows && !may_exceed && !call.identity.is_ours() {
            api.store_health.require_room()?;
        }
        if resource.conversion_webhook.is_some() {
            object = conversions::to_served(call, resource, object)?;
        }
        // A dry run answers with the version that it was tried on.
        if let Some(stored) = stored {
            object["metadata"]["resourceVersion"] = stored.revision.to_string().into();
        }
        let path = layout::object_key(resource, key);
        let value = api.layout.encode(resource, key, json)?;
        let txn = txn.check(&path, stored.map(|stored| stored.revision)).put(path, value);
        let effect = if stored.is_none() { Effect::Created } else { Effect::Kept };
        Ok(Self { txn: Some(txn), turn: None, written: Written { object, warnings: Vec::new(), effect } })
    }

    pub fn remove(api: &Api, txn: Txn, resource: &Resource, stored: &Object, object: Value) -> Self {
        let path = layout::object_key(resource, &stored.key);
        let txn = txn.check(&path, Some(stored.revision)).delete(path);
        let txn = resource.strategy.on_removal(txn, &api.cache.read(), stored);
        Self {
            txn: Some(txn),
            turn: None,
            written: Written { object, warnings: Vec::new(), effect: Effect::Removed },
        }
    }

    pub fn with_warnings(mut self, warnings: Vec<String>) -> Self {
        self.written.warnings = warnings;
        self
    }

    pub fn with_turn(self, turn: Option<Box<dyn Turn>>) -> Self {
        Self { turn, ..self }
    }
}

/// A write that leaves the spec alone also keeps the fields of it that its own version does not show.
fn to_stored(call: &Call, resource: &Resource, object: Value, stored: Option<&Object>) -> Result<Value> {
    let Some(stored) = stored.filter(|_| resource.conversion.is_some()) else {
        return conversions::to_stored(call, resource, object);
    };
    let mut stored = stored.value();
    let shown = conversions::to_served(call, resource, stored.clone())?;
    let keeps_spec = object.get("spec").is_some_and(|spec| *spec == shown["spec"]);
    let mut object = conversions::to_stored(call, resource, object)?;
    let fits = resource.conversion_webhook.is_none() || stored["apiVersion"] == object["apiVersion"];
    if keeps_spec && fits && stored.get("spec").is_some() {
        object["spec"] = stored["spec"].take();
    }
    Ok(object)
}

pub async fn commit(
    api: &Api,
    call: &Call,
    dry_run: bool,
    mut plan: impl FnMut() -> Result<Plan>,
) -> Result<Written> {
    // A commit that succeeds proves that the cache was current enough. Any other answer has no such
    // proof, and is given only once the cache has caught up.
    let mut is_current = false;
    loop {
        let planned = plan();
        if planned.is_err() && webhooks::ask_open_question(api, call).await {
            continue;
        }
        match planned {
            Ok(Plan { txn: Some(txn), turn, mut written }) if !dry_run => {
                let outcome = send(api, txn, turn).await;
                api.store_health.note(&outcome);
                match outcome? {
                    Commit::Done(revision) => {
                        api.metrics.writes.inc();
                        // The write that lets a deleted object go answers with its last version.
                        if written.effect != Effect::Removed
                            || written.object["metadata"]["deletionTimestamp"].is_null()
                        {
                            written.object["metadata"]["resourceVersion"] = revision.to_string().into();
                        }
                        return Ok(written);
                    }
                    Commit::Conflict(revision) => api.cache.reach(revision).await,
                }
            }
            answer if is_current => return answer.map(|plan| plan.written),
            unproven => {
                // Others may be waiting for its turn.
                drop(unproven);
                api.cache.catch_up().await?
            }
        }
        is_current = true;
    }
}

async fn send(api: &Api, txn: Txn, turn: Option<Box<dyn Turn>>) -> hearth_store::Result<Commit> {
    let Some(mut turn) = turn else { return api.store.commit(txn).await };
    turn.wait().await;
    let outcome = api.store.commit(txn).await?;
    if let Commit::Done(_) = outcome {
        turn.committed();
    }
    Ok(outcome)
}

impl Written {
    pub fn into_response(self, call: &Call, form: Form) -> Response {
        let code = if self.effect == Effect::Created { StatusCode::CREATED } else { StatusCode::OK };
        let body = if call.subresource == Some(Subresource::Scale) {
            scale::view(&call.resource, &self.object).to_string().into()
        } else if call.verb == Verb::Delete
            && self.effect == Effect::Removed
            && !call.resource.returns_deleted
        {
            let uid = &self.object["metadata"]["uid"];
            let details = json!({"name": call.name, "group": call.resource.group, "kind": call.resource.plural, "uid": uid});
            json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details}).to_string().into()
        } else {
            form.single(&call.resource, raw::encode(&self.object).into(), true)
        };
        let mut response = json_response(code, body);
        response
            .extensions_mut()
            .insert(audit::Written(self.object["metadata"]["name"].as_str().unwrap_or_default().into()));
        for warning in self.warnings {
            add_warning(&mut response, &warning);
        }
        response
    }
}
