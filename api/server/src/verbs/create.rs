//! Creates objects.

use hearth_store::Txn;
use hearth_types::name::MAX_LABEL;
use hearth_types::{App, Host, Placement, Volume};

use super::options::Options;
use super::revise::{Revised, Wanted, revise};
use super::write::{self, Plan, Written};
use crate::auth;
use crate::cache::Key;
use crate::error::{ApiError, Result};
use crate::request::Call;
use crate::wire::body::Payload;
use crate::{Api, guards};

/// No vowels, so that a suffix spells no word.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const NAME_ATTEMPTS: usize = 8;

pub async fn create(api: &Api, call: &Call, payload: &Payload, options: &Options) -> Result<Written> {
    let mut first = Some(payload.object()?);
    write::commit(api, options.dry_run, || {
        // A second try is rare, and reading again for it is cheaper than a copy each time.
        let mut object = first.take().map_or_else(|| payload.object(), Ok)?;
        let metadata = &object["metadata"];
        let is_unnamed = metadata["name"].is_null() || metadata["name"] == "";
        if let Some(prefix) =
            metadata["generateName"].as_str().filter(|prefix| is_unnamed && !prefix.is_empty())
        {
            object["metadata"]["name"] = free_name(api, call, prefix).into();
        }
        plan(api, call, options, Wanted::Object(object))
    })
    .await
}

pub fn plan(api: &Api, call: &Call, options: &Options, wanted: Wanted<'_>) -> Result<Plan> {
    let resource = call.resource;
    let Revised { mut object, warnings, .. } = revise(call, options, None, wanted, |_, object| {
        auth::may_write(&api.cache.read(), call, None, object)
    })?;
    let key = Key::new(&call.namespace, object["metadata"]["name"].as_str().unwrap_or_default());

    let (state, mut txn) = (api.cache.read(), Txn::default());
    if resource.namespaced {
        txn = guards::namespace_is_open(txn, &state, resource, &key)?;
    }
    if let Some(found) = state.get(resource, &key) {
        return Err(ApiError::already_exists(resource, key.name(), found.is_deleting));
    }
    txn = guards::volumes::announce_user(txn, resource, &key, &object);
    txn = guards::policy::enforce(txn, &state, call, &mut object, None)?;
    if resource.is::<Volume>() {
        txn = guards::deleted_volumes::restore(txn, &state, call, &key, &mut object)?;
    }
    if resource.is::<Host>() {
        txn = guards::subnet_is_unique(txn, &state, &api.cluster_ranges, &key, &mut object)?;
    }
    if resource.is::<App>() {
        txn = guards::host_names_are_free(txn, &state, &api.site, &key, &object, None)?;
    }
    let mut ticket = None;
    if resource.is::<Placement>() {
        (txn, ticket) = guards::claim_fits(txn, &state, &api.runs, &key, &object, None)?;
        txn = guards::zones::assign(txn, &state, &key, &mut object)?;
    }
    drop(state);
    Ok(Plan::put(api, txn, call, &key, None, object)?.with_warnings(warnings).with_ticket(ticket))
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
