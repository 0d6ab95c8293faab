//! Deletes objects, or marks them deleted while a finalizer holds them.

use axum::response::Response;
use hearth_store::Txn;
use hearth_types::clock;
use hearth_types::kubernetes::webhook::Operation;
use hearth_types::labels::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Time};
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use super::write::{self, Plan, Written};
use crate::api::Api;
use crate::conversions;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::Call;
use crate::selector::Selector;
use crate::verb::Verb;
use crate::webhooks::Review;
use crate::wire::body::Payload;
use crate::wire::form::Form;
use crate::wire::json_response;

/// How many deletions of a collection are in flight at once, so that they share syncs.
const CONCURRENT_DELETIONS: usize = 32;
const MOST_GRACE_SECONDS: i64 = i32::MAX as i64;

/// What a client asked of a deletion.
pub struct Deletion {
    dry_run: bool,
    preconditions: Value,
    /// For a collection. An object that stops matching before the commit is not deleted.
    selector: Option<Selector>,
    /// The finalizer that tells the garbage collector what to do with dependents.
    finalizer: Option<&'static str>,
    grace_seconds: Option<i64>,
    is_eviction: bool,
}

impl Deletion {
    pub fn parse(query: &Query, payload: &Payload) -> Result<Self> {
        Self::read(query, if payload.bytes.is_empty() { json!({}) } else { payload.object()? })
    }

    pub fn of_eviction(query: &Query, eviction: &Value) -> Result<Self> {
        Ok(Self { is_eviction: true, ..Self::read(query, eviction["deleteOptions"].clone())? })
    }

    fn read(query: &Query, mut body: Value) -> Result<Self> {
        // Clients label this body with the group of whatever they delete.
        json_patch::merge(&mut body, &json!({"apiVersion": null, "kind": null}));
        let options: DeleteOptions = serde_json::from_value(body).map_err(ApiError::bad_request)?;
        let finalizer = match options.propagation_policy.as_deref().or(query.text("propagationPolicy")) {
            None if options.orphan_dependents == Some(true) => Some(ORPHAN_FINALIZER),
            None | Some("Background") => None,
            Some("Foreground") => Some(FOREGROUND_FINALIZER),
            Some("Orphan") => Some(ORPHAN_FINALIZER),
            Some(_) => {
                return Err(ApiError::unprocessable(
                    "propagationPolicy must be Background, Foreground or Orphan",
                ));
            }
        };
        let dry_run = query.dry_run()? || options.dry_run.is_some_and(|stages| !stages.is_empty());
        let grace_seconds = options.grace_period_seconds.or(query.number("gracePeriodSeconds")?);
        let preconditions = json!(options.preconditions);
        Ok(Self { dry_run, preconditions, selector: None, finalizer, grace_seconds, is_eviction: false })
    }
}

pub async fn one(api: &Api, call: &Call, deletion: &Deletion) -> Result<Written> {
    let key = call.key();
    write::commit(api, call, deletion.dry_run, || {
        let cached = api
            .cache
            .read()
            .get(call.resource.source(), &key)
            .filter(|cached| deletion.selector.as_ref().is_none_or(|selector| selector.matches(cached)))
            .ok_or_else(|| ApiError::not_found(&call.resource, key.name()))?;
        let resource = call.resource.home_of(&cached);
        let stored = conversions::to_served(call, resource, cached.value())?;
        write::check_preconditions(call, &deletion.preconditions, &stored)?;
        review(api, call, deletion, &stored)?;
        let own_grace =
            resource.grace_field.map(|field| stored.pointer(field).and_then(Value::as_i64).unwrap_or(0));
        let grace_seconds =
            own_grace.map_or(0, |own| deletion.grace_seconds.unwrap_or(own).clamp(0, MOST_GRACE_SECONDS));
        let given = stored["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0);
        // A second deletion can only make it go sooner.
        if cached.is_deleting && grace_seconds >= given {
            return Ok(Plan::keep(stored));
        }
        let mut txn =
            resource.strategy.guard_delete(Txn::default(), &api.cache.read(), &call.identity, &cached)?;
        if deletion.is_eviction && !cached.is_deleting {
            txn = resource.strategy.guard_eviction(txn, &api.cache.read(), &cached)?;
        }
        // It has no UID, so nothing can belong to it, and no write could ever release it.
        if !cached.is_readable {
            return Ok(Plan::remove(api, txn, resource, &cached, stored));
        }
        let mut object = marked(&stored, deletion.finalizer, grace_seconds);
        // Admission may add a finalizer or a status here, but has no say.
        if stored["apiVersion"] == resource.api_version()
            && let Ok(admitted) = resource.rules.admit(&mut object, Some(&stored))
        {
            object = admitted.object;
        }
        if write::is_released(&object) {
            return Ok(Plan::remove(api, txn, resource, &cached, stored));
        }
        Plan::put(api, txn, call, &key, Some(&cached), object)
    })
    .await
}

/// To webhooks, an eviction is the creation of an Eviction.
fn review(api: &Api, call: &Call, deletion: &Deletion, stored: &Value) -> Result<()> {
    let operation = if deletion.is_eviction { Operation::Create } else { Operation::Delete };
    let earlier = || (!deletion.is_eviction).then(|| stored.clone());
    let Some(mut review) = Review::of(api, call, operation, earlier, deletion.dry_run) else { return Ok(()) };
    let metadata = json!({"name": call.name, "namespace": call.namespace});
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
    let object = if deletion.is_eviction { eviction } else { Value::Null };
    review.mutate(object.clone())?;
    review.validate(&object)
}

fn marked(stored: &Value, finalizer: Option<&str>, grace_seconds: i64) -> Value {
    let mut object = stored.clone();
    let metadata = &mut object["metadata"];
    metadata["resourceVersion"] = Value::Null;
    metadata["deletionTimestamp"] = json!(Time(clock::now() + SignedDuration::from_secs(grace_seconds)));
    metadata["deletionGracePeriodSeconds"] = grace_seconds.into();
    metadata["generation"] = json!(metadata["generation"].as_i64().map(|generation| generation + 1));
    let mut finalizers = metadata["finalizers"].as_array().cloned().unwrap_or_default();
    finalizers.extend(finalizer.map(Value::from).filter(|finalizer| !finalizers.contains(finalizer)));
    metadata["finalizers"] = finalizers.into();
    object
}

pub async fn collection(
    api: &Api,
    call: &Call,
    query: &Query,
    payload: &Payload,
    form: Form,
) -> Result<Response> {
    let selector = Selector::parse(call, query)?;
    let deletion = Deletion::parse(query, payload)?;
    api.cache.catch_up().await?;
    let (revision, chosen) = {
        let state = api.cache.read();
        (
            state.revision,
            Vec::from_iter(
                state.table(&call.resource).objects().filter(|object| selector.matches(object)).cloned(),
            ),
        )
    };
    let deletion = Deletion { selector: Some(selector), ..deletion };
    let calls = Vec::from_iter(chosen.iter().filter(|object| !object.is_deleting).map(|object| Call {
        verb: Verb::Delete,
        name: object.key.name().into(),
        reviews: Default::default(),
        ..call.clone()
    }));
    for calls in calls.chunks(CONCURRENT_DELETIONS) {
        let results = futures::future::join_all(calls.iter().map(|call| one(api, call, &deletion))).await;
        if let Some(error) =
            results.into_iter().filter_map(Result::err).find(|error| error.code() != StatusCode::NOT_FOUND)
        {
            return Err(error);
        }
    }
    let mut deleted = Vec::from_iter(chosen.iter().map(|object| object.json.clone()));
    if !conversions::is_own_deletion(call) {
        conversions::for_reading(api, &call.resource, form, &mut deleted).await?;
    }
    Ok(json_response(
        StatusCode::OK,
        form.list(call.resource.clone(), &json!({"resourceVersion": revision.to_string()}), deleted),
    ))
}
