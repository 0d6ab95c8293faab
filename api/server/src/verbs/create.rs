//! Creates objects.

use hearth_store::Txn;
use hearth_types::name::MAX_LABEL;

use super::options::Options;
use super::revise::{Revised, Wanted, revise};
use super::write::{self, Plan, Written};
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::guards::quota;
use crate::names::Key;
use crate::registry::namespaces;
use crate::request::Call;
use crate::wire::body::Payload;

/// No vowels, so that a suffix spells no word.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const NAME_ATTEMPTS: usize = 8;

pub async fn create(api: &Api, call: &Call, payload: &Payload, options: &Options) -> Result<Written> {
    let mut first = Some(payload.object()?);
    let mut generated = None;
    write::commit(api, call, options.dry_run, || {
        // A second try is rare, and reading again for it is cheaper than a copy each time.
        let mut object = first.take().map_or_else(|| payload.object(), Ok)?;
        let metadata = &object["metadata"];
        let is_unnamed = metadata["name"].is_null() || metadata["name"] == "";
        if let Some(prefix) =
            metadata["generateName"].as_str().filter(|prefix| is_unnamed && !prefix.is_empty())
        {
            // Webhooks have been shown the name, so it stays for as long as it is free.
            generated.take_if(|name: &mut String| !is_free(api, call, name));
            let name = generated.get_or_insert_with(|| free_name(api, call, prefix));
            object["metadata"]["name"] = name.as_str().into();
        }
        plan(api, call, options, Wanted::Object(object))
    })
    .await
}

pub fn plan(api: &Api, call: &Call, options: &Options, wanted: Wanted<'_>) -> Result<Plan> {
    let resource = &call.resource;
    let Revised { mut object, warnings, .. } = revise(api, call, options, None, wanted)?;
    let key = Key::new(&call.namespace, object["metadata"]["name"].as_str().unwrap_or_default());

    let state = api.cache.read();
    let mut txn = Txn::default();
    if resource.namespaced {
        txn = namespaces::require_open(txn, &state, resource, &key)?;
    }
    if let Some(found) = state.get(resource, &key) {
        return Err(ApiError::already_exists(resource, key.name(), found.is_deleting));
    }
    let mut change = write::change(api, call, &key, &mut object);
    txn = resource.strategy.guard(txn, &state, &mut change)?;
    txn = quota::enforce(txn, &state, &mut change)?;
    let turn = change.turn;
    drop(state);
    Ok(Plan::put(api, txn, call, &key, None, object)?.with_warnings(warnings).with_turn(turn))
}

fn free_name(api: &Api, call: &Call, prefix: &str) -> String {
    let candidate = || {
        let suffix =
            (0..SUFFIX_LENGTH).map(|_| char::from(SUFFIX_LETTERS[fastrand::usize(..SUFFIX_LETTERS.len())]));
        prefix.chars().take(MAX_LABEL - SUFFIX_LENGTH).chain(suffix).collect::<String>()
    };
    let mut candidates = std::iter::repeat_with(candidate).take(NAME_ATTEMPTS);
    candidates.find(|name| is_free(api, call, name)).unwrap_or_else(candidate)
}

fn is_free(api: &Api, call: &Call, name: &str) -> bool {
    api.cache.read().get(&call.resource, &Key::new(&call.namespace, name)).is_none()
}
