//! Writes that name the UID of their object, so that they cannot hit a later object of the same name.

use std::fmt::Debug;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// A kind that can be written.
pub trait Writable: Clone + Debug + DeserializeOwned {}

impl<K: Clone + Debug + DeserializeOwned> Writable for K {}

fn name(meta: &ObjectMeta) -> &str {
    meta.name.as_deref().unwrap_or_default()
}

/// Replaces the whole status. If `meta` has a resource version, the object must still be at it.
pub async fn status<K: Writable>(api: &Api<K>, meta: &ObjectMeta, status: &impl Serialize) -> Result<K> {
    let operations = json!([
        {"op": "add", "path": "/metadata/uid", "value": meta.uid},
        {"op": "add", "path": "/metadata/resourceVersion", "value": meta.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    let patch = Patch::Json::<()>(serde_json::from_value(operations).map_err(Error::SerdeError)?);
    api.patch_status(name(meta), &PatchParams::default(), &patch).await
}

/// Merges `change` into an object. If `meta` has a resource version, the object must still be at it.
pub async fn merge<K: Writable>(api: &Api<K>, meta: &ObjectMeta, mut change: serde_json::Value) -> Result<K> {
    change["metadata"]["uid"] = json!(meta.uid);
    change["metadata"]["resourceVersion"] = json!(meta.resource_version);
    api.patch(name(meta), &PatchParams::default(), &Patch::Merge(change)).await
}

/// Removes one finalizer from the object as `meta` shows it. An object that is gone counts as done.
pub async fn release<K: Writable>(api: &Api<K>, meta: &ObjectMeta, finalizer: &str) -> Result<()> {
    let others: Vec<&String> = meta.finalizers.iter().flatten().filter(|held| *held != finalizer).collect();
    unless_gone(merge(api, meta, json!({"metadata": {"finalizers": others}})).await)
}

/// Deletes the object with this UID. An object that is gone counts as done.
pub async fn delete<K: Writable>(api: &Api<K>, meta: &ObjectMeta) -> Result<()> {
    let preconditions = Preconditions { uid: meta.uid.clone(), resource_version: None };
    match api.delete(name(meta), &DeleteParams::default().preconditions(preconditions)).await {
        Err(error) if is_conflict(&error) => Ok(()),
        result => unless_gone(result),
    }
}

/// Whether the object that was read under a name may be the one with this UID. The server shows an object that it cannot
/// read without its UID, and that must never pass for proof that it is gone.
pub fn may_have_uid(found: &ObjectMeta, uid: &str) -> bool {
    found.uid.as_deref().is_none_or(|found| found == uid)
}

/// Counts a write to an object that no longer exists as done.
pub fn unless_gone<T>(result: Result<T>) -> Result<()> {
    match result {
        Err(Error::Api(status)) if status.code == 404 => Ok(()),
        result => result.map(drop),
    }
}

/// Whether a write lost a race, and should be decided again on newer state.
pub fn is_conflict(error: &Error) -> bool {
    matches!(error, Error::Api(status) if status.code == 409)
}

pub fn is_over_quota(error: &Error) -> bool {
    let Error::Api(status) = error else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.message == hearth_types::kubernetes::quota::OVER_QUOTA)
}

/// What went wrong, in the server's words where it answered.
pub fn explain(error: &Error) -> String {
    match error {
        Error::Api(status) => status.message.clone(),
        other => {
            let causes = std::iter::successors(Some(other as &dyn std::error::Error), |error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}

/// The same without the words around it, where the server gives the cause by itself.
pub fn cause(error: &Error) -> String {
    if let Error::Api(status) = error
        && let Some(cause) = status.details.iter().flat_map(|details| &details.causes).next()
    {
        return cause.message.clone();
    }
    explain(error)
}
