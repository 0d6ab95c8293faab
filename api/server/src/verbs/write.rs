//! The one way to the store: plan a write on the cache, commit it if nothing that it read has changed,
//! and otherwise plan again.

use axum::response::Response;
use hearth_store::{Commit, Txn};
use hearth_types::{Host, limits};
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use super::{json_response, scale};
use crate::admission::{Admitted, Refused};
use crate::cache::{Key, Object};
use crate::catalog::{Resource, Subresource};
use crate::error::{ApiError, Result};
use crate::request::{Call, Query, Verb};
use crate::wire::form::Form;
use crate::{Api, layout};

/// The metadata that only the server sets.
pub const SERVER_FIELDS: [&str; 5] =
    ["uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds"];

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub dry_run: bool,
    unknown_fields: UnknownFields,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum UnknownFields {
    Refuse,
    #[default]
    Warn,
    Ignore,
}

impl Options {
    pub fn parse(query: &Query) -> Result<Self> {
        let unknown_fields = match query.text("fieldValidation") {
            Some("Strict") => UnknownFields::Refuse,
            Some("Warn") | None => UnknownFields::Warn,
            Some("Ignore") => UnknownFields::Ignore,
            Some(_) => return Err(ApiError::bad_request("fieldValidation must be Strict, Warn or Ignore")),
        };
        Ok(Self { dry_run: query.dry_run()?, unknown_fields })
    }

    /// Runs admission. Gives the object to store, and the warnings to send back.
    pub fn admit(
        self,
        resource: &Resource,
        object: Value,
        stored: Option<&Value>,
    ) -> Result<(Value, Vec<String>)> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let (verdict, unknown_fields) = match resource.rules.admit(object, stored) {
            Ok(Admitted { object, unknown_fields }) => (Ok(object), unknown_fields),
            Err(Refused { problems, unknown_fields }) => (Err(problems), unknown_fields),
        };
        let mut warnings: Vec<String> =
            unknown_fields.iter().map(|path| format!("unknown field {path:?}")).collect();
        match self.unknown_fields {
            UnknownFields::Refuse if !warnings.is_empty() => {
                let listed = warnings.join(", ");
                return Err(ApiError::bad_request(format_args!(
                    "{} {name:?}: strict decoding error: {listed}",
                    resource.kind
                )));
            }
            UnknownFields::Ignore => warnings.clear(),
            UnknownFields::Refuse | UnknownFields::Warn => {}
        }
        Ok((verdict.map_err(|problems| ApiError::invalid(resource, &name, &problems))?, warnings))
    }
}

/// Checks that a body is of the kind and in the namespace that the URL names, and fills in what it leaves out.
pub fn identify(call: &Call, object: &mut Value) -> Result<()> {
    let resource = call.resource;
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
    if resource.is_own() && object["spec"].is_null() {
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
        return Err(ApiError::conflict(call.resource, &call.name, why));
    }
    if differs("resourceVersion") {
        let why =
            "the object has been modified; please apply your changes to the latest version and try again";
        return Err(ApiError::conflict(call.resource, &call.name, why));
    }
    Ok(())
}

/// Whether an object is marked deleted and nothing holds it any longer.
pub fn is_released(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null() && object["metadata"]["finalizers"][0].is_null()
}

/// What a write is to do, and what to answer.
pub struct Plan {
    /// `None` if the store already has it this way.
    txn: Option<Txn>,
    written: Written,
}

pub struct Written {
    pub object: Value,
    pub warnings: Vec<String>,
    is_removed: bool,
}

impl Plan {
    pub fn keep(object: Value) -> Self {
        Self { txn: None, written: Written { object, warnings: Vec::new(), is_removed: false } }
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
        let json = object.to_string().into_bytes();
        let may_exceed = call.subresource == Some(Subresource::Status)
            || call.verb == Verb::Delete
            || stored.is_some_and(|stored| json.len() <= stored.json.len());
        if json.len() > limits::OBJECT_BYTES && !may_exceed {
            return Err(ApiError::too_large(format_args!(
                "the object has {} bytes, and the limit is 1.25 MiB",
                json.len()
            )));
        }
        let path = layout::object_key(call.resource, key);
        let value = api.layout.encode(call.resource, key, json)?;
        let txn = txn.check(&path, stored.map(|stored| stored.revision)).put(path, value);
        Ok(Self { txn: Some(txn), ..Self::keep(object) })
    }

    pub fn remove(resource: &Resource, stored: &Object, object: Value) -> Self {
        let path = layout::object_key(resource, &stored.key);
        let mut txn = Txn::default().check(&path, Some(stored.revision)).delete(path);
        if resource.is::<Host>() {
            txn = txn.delete(layout::host_guard(stored.key.name()));
        }
        Self { txn: Some(txn), written: Written { object, warnings: Vec::new(), is_removed: true } }
    }

    pub fn with_warnings(mut self, warnings: Vec<String>) -> Self {
        self.written.warnings = warnings;
        self
    }
}

pub async fn commit(api: &Api, dry_run: bool, mut plan: impl FnMut() -> Result<Plan>) -> Result<Written> {
    // A commit that succeeds proves that the cache was current enough. Any other answer has no such
    // proof, and is given only once the cache has caught up.
    let mut is_current = false;
    loop {
        match plan() {
            Ok(Plan { txn: Some(txn), mut written }) if !dry_run => match api.store.commit(txn).await? {
                Commit::Done(revision) => {
                    api.metrics.writes.inc();
                    written.object["metadata"]["resourceVersion"] = revision.to_string().into();
                    return Ok(written);
                }
                Commit::Conflict(revision) => api.cache.reach(revision).await,
            },
            answer if is_current => return answer.map(|plan| plan.written),
            _ => api.cache.catch_up().await?,
        }
        is_current = true;
    }
}

impl Written {
    pub fn into_response(self, call: &Call, form: Form) -> Response {
        let code = if call.verb == Verb::Create { StatusCode::CREATED } else { StatusCode::OK };
        let body = if call.subresource == Some(Subresource::Scale) {
            scale::view(&self.object).to_string().into()
        } else if call.verb == Verb::Delete && self.is_removed {
            let uid = &self.object["metadata"]["uid"];
            let details = json!({"name": call.name, "group": call.resource.group, "kind": call.resource.plural, "uid": uid});
            json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details}).to_string().into()
        } else {
            form.single(call.resource, self.object.to_string().into(), true)
        };
        let mut response = json_response(code, body);
        for warning in self.warnings {
            let warning = format!("299 - \"{}\"", warning.replace('\\', "\\\\").replace('"', "\\\""));
            response
                .headers_mut()
                .extend(HeaderValue::try_from(warning).map(|value| (header::WARNING, value)));
        }
        response
    }
}
