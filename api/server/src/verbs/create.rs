//! Creates objects.

use hearth_store::Txn;
use hearth_types::name::MAX_LABEL;
use hearth_types::{App, Host, Placement};
use http::StatusCode;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::write::{self, Options, Plan, SERVER_FIELDS, Written};
use crate::cache::Key;
use crate::catalog::{self, Subresource};
use crate::error::{ApiError, Result};
use crate::request::{Call, Verb};
use crate::{Api, guards};

/// No vowels, so that a suffix spells no word.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const NAME_ATTEMPTS: usize = 8;

pub async fn create(api: &Api, call: &Call, mut object: Value, options: Options) -> Result<Written> {
    let resource = call.resource;
    write::identify(call, &mut object)?;
    let metadata = &mut object["metadata"];
    // What `kubectl get -o yaml` printed can be created again, here or in another cluster.
    for field in SERVER_FIELDS.iter().chain(&["resourceVersion"]) {
        metadata[field] = Value::Null;
    }
    metadata["uid"] = uuid::Uuid::new_v4().to_string().into();
    metadata["creationTimestamp"] = json!(Time(Timestamp::now()));
    metadata["generation"] = json!(resource.is_own().then_some(1));
    let is_unnamed = metadata["name"].is_null() || metadata["name"] == "";
    let prefix = metadata["generateName"]
        .as_str()
        .filter(|prefix| is_unnamed && !prefix.is_empty())
        .map(str::to_owned);
    if resource.has(Subresource::Status) {
        object["status"] = Value::Null;
    }

    write::commit(api, options.dry_run, || {
        let mut object = object.clone();
        if let Some(prefix) = &prefix {
            object["metadata"]["name"] = free_name(api, call, prefix).into();
        }
        let (mut object, warnings) = options.admit(resource, object, None)?;
        let key = Key::new(&call.namespace, object["metadata"]["name"].as_str().unwrap_or_default());

        let (state, mut txn) = (api.cache.read(), Txn::default());
        if resource.namespaced {
            txn = guards::namespace_is_open(txn, &state, resource, &key)?;
        }
        if state.get(resource, &key).is_some() {
            return Err(ApiError::already_exists(resource, key.name()));
        }
        if resource.is::<Host>() {
            txn = guards::subnet_is_unique(txn, &state, &api.cluster_ranges, &key, &mut object)?;
        }
        if resource.is::<App>() {
            txn = guards::host_names_are_free(txn, &state, &api.site, &key, &object, None)?;
        }
        if resource.is::<Placement>() {
            txn = guards::claim_fits(txn, &state, &key, &object, None)?;
        }
        drop(state);
        Ok(Plan::put(api, txn, call, &key, None, object)?.with_warnings(warnings))
    })
    .await
}

fn free_name(api: &Api, call: &Call, prefix: &str) -> String {
    let candidate = || {
        let suffix =
            (0..SUFFIX_LENGTH).map(|_| char::from(SUFFIX_LETTERS[fastrand::usize(..SUFFIX_LETTERS.len())]));
        prefix.chars().take(MAX_LABEL - SUFFIX_LENGTH).chain(suffix).collect::<String>()
    };
    let is_free =
        |name: &String| api.cache.read().get(call.resource, &Key::new(&call.namespace, name)).is_none();
    std::iter::repeat_with(candidate).take(NAME_ATTEMPTS).find(is_free).unwrap_or_else(candidate)
}

/// Creates a namespace unless it exists.
pub async fn ensure_namespace(api: &Api, name: &str) -> Result<()> {
    let resource = catalog::of::<Namespace>();
    let call = Call {
        verb: Verb::Create,
        resource,
        namespace: String::new(),
        name: String::new(),
        subresource: None,
        tail: String::new(),
        field_selector: String::new(),
    };
    match create(api, &call, json!({"metadata": {"name": name}}), Options::default()).await {
        Err(error) if error.code() != StatusCode::CONFLICT => Err(error),
        _ => Ok(()),
    }
}
