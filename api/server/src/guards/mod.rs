//! The rules that span objects, and the checks that make each hold at the moment of the commit.
//!
//! Each rule is judged on the cache. Whatever it read is then named in the transaction, so a write that
//! raced with it, through any server, makes the commit fail and the rule be judged again.

pub mod deleted_volumes;
pub mod policy;
mod runs;
pub mod volumes;
pub mod zones;

use hearth_store::Txn;
use hearth_types::host::SUBNET_PREFIX;
use hearth_types::placement::Load;
use hearth_types::{App, Host, Machine, Placement, PlacementSpec, Site};
use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::Namespace;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::runs::{Runs, Ticket};
use crate::cache::{Key, Object, State};
use crate::catalog::{self, Resource};
use crate::error::{ApiError, Result};
use crate::layout::{self, HOST_NAME_GUARD, SUBNET_GUARD};

/// Nothing is created in a namespace that is missing or being deleted.
pub fn namespace_is_open(txn: Txn, state: &State, resource: &Resource, key: &Key) -> Result<Txn> {
    let (namespaces, name) = (catalog::of::<Namespace>(), key.namespace());
    let namespace =
        state.get(namespaces, &Key::new("", name)).ok_or_else(|| ApiError::not_found(namespaces, name))?;
    if namespace.is_deleting {
        return Err(ApiError::forbidden(
            resource,
            key.name(),
            format_args!("the namespace {name} is being deleted"),
        ));
    }
    Ok(unchanged(txn, namespaces, &namespace))
}

/// No two Hosts share a subnet. A new Host that names none gets the first that is free.
pub fn subnet_is_unique(
    txn: Txn,
    state: &State,
    ranges: &[Ipv4Net],
    key: &Key,
    host: &mut Value,
) -> Result<Txn> {
    let hosts = catalog::of::<Host>();
    let subnet_of = |host: &Value| Ipv4Net::deserialize(&host["spec"]["subnet"]).ok();
    let held = |other: &Object| {
        other.parsed::<Host>().map_or_else(|| subnet_of(&other.value()), |other| other.spec.subnet)
    };
    let taken: std::collections::HashSet<Ipv4Net> =
        state.table(hosts).objects().filter_map(|other| held(other)).collect();
    let wanted = subnet_of(host);
    let mut candidates = ranges.iter().flat_map(|range| range.subnets(SUBNET_PREFIX)).flatten();
    let subnet =
        candidates.find(|subnet| !taken.contains(subnet) && wanted.is_none_or(|wanted| wanted == *subnet));
    let subnet = subnet.ok_or_else(|| match wanted {
        Some(wanted) => ApiError::forbidden(
            hosts,
            key.name(),
            format_args!("{wanted} is taken, or outside --cluster-cidr"),
        ),
        None => {
            ApiError::forbidden(hosts, key.name(), "every subnet is taken; add a range with --cluster-cidr")
        }
    })?;
    host["spec"]["subnet"] = json!(subnet);
    Ok(rewritten(txn, state, SUBNET_GUARD))
}

/// A host name belongs to the App that claimed it first, and none is under the gateway's own domain.
pub fn host_names_are_free(
    txn: Txn,
    state: &State,
    site: &Site,
    key: &Key,
    app: &Value,
    stored: Option<&Object>,
) -> Result<Txn> {
    let names_of =
        |app: &Value| Vec::<String>::deserialize(&app["spec"]["expose"]["hosts"]).unwrap_or_default();
    let (apps, mut wanted) = (catalog::of::<App>(), names_of(app));
    if let Some(stored) = stored.filter(|_| !wanted.is_empty()) {
        let held = names_of(&stored.value());
        wanted.retain(|name| !held.contains(name));
    }
    if wanted.is_empty() {
        return Ok(txn);
    }
    let refuse =
        |why: String| Err(ApiError::forbidden(apps, key.name(), format_args!("spec.expose.hosts: {why}")));
    if let Some(name) = wanted.iter().find(|name| site.owns(name)) {
        return refuse(format!("{name} is under {}, whose names the gateway gives out itself", site.domain));
    }
    for other in state.table(apps).objects() {
        if let Some(name) = names_of(&other.value()).into_iter().find(|name| wanted.contains(name)) {
            return refuse(match other.key.namespace() == key.namespace() {
                true => format!("{name} belongs to the App {}; remove it there first", other.key.name()),
                false => format!("{name} belongs to an App in another namespace"),
            });
        }
    }
    Ok(rewritten(txn, state, HOST_NAME_GUARD))
}

/// No Host is oversubscribed, and only a Machine that still waits for a host gets one.
pub fn claim_fits(
    txn: Txn,
    state: &State,
    runs: &Runs,
    key: &Key,
    placement: &Value,
    stored: Option<&Object>,
) -> Result<(Txn, Option<Ticket>)> {
    let refuse = |why: String| ApiError::conflict(catalog::of::<Placement>(), key.name(), why);
    let spec = PlacementSpec::deserialize(&placement["spec"]).map_err(ApiError::internal)?;
    let (wanted, held) =
        (Load::of(&spec.claim), stored.and_then(|stored| stored.claim.as_ref()).map(|claim| claim.1));
    if held.is_some_and(|held| wanted.fits_in(held)) {
        return Ok((txn, None));
    }

    let (machines, hosts) = (catalog::of::<Machine>(), catalog::of::<Host>());
    let machine = state.get(machines, key).ok_or_else(|| refuse("its Machine is gone".into()))?;
    let typed: Machine = machine.typed()?;
    if typed.metadata.uid.as_ref() != Some(&spec.machine_uid)
        || machine.is_deleting
        || (stored.is_none() && !typed.waits_for_host())
    {
        return Err(refuse("its Machine no longer waits for a host".into()));
    }

    let gone = || refuse(format!("the Host {} is gone", spec.host));
    let cached =
        state.get(hosts, &Key::new("", &spec.host)).filter(|host| !host.is_deleting).ok_or_else(gone)?;
    let host = cached
        .parsed::<Host>()
        .filter(|host| host.metadata.uid.as_ref() == Some(&spec.host_uid))
        .ok_or_else(gone)?;
    if stored.is_none() && host.spec.unschedulable {
        return Err(refuse(format!("the Host {} is drained", spec.host)));
    }
    if stored.is_none() && host.has_disk_pressure() {
        return Err(refuse(format!("the disk of the Host {} is nearly full", spec.host)));
    }
    let (txn, new_volumes) = match stored {
        None => volumes::take(txn, state, key, &spec)?,
        Some(_) => (txn, Load::default()),
    };
    let room = host.capacity() - (state.load(&spec.host) - held.unwrap_or_default());
    if let Some((resource, amount)) = (wanted + new_volumes).shortage(room) {
        return Err(refuse(format!("the Host {} does not have {amount} {resource} free", spec.host)));
    }
    let txn = unchanged(unchanged(txn, machines, &machine), hosts, &cached);
    // Who holds a Volume is judged on the cache, which a run would let lag.
    if stored.is_some() || !spec.machine.volumes.is_empty() {
        return Ok((rewritten(txn, state, &layout::host_guard(&spec.host)), None));
    }
    let (txn, ticket) = runs.enter(txn, state, &cached, room, wanted);
    Ok((txn, Some(ticket)))
}

/// A Machine is marked as lost only while its Host is unreachable. An agent that returns makes its Host ready first, and then
/// reports on its Machines, so no mark comes after that report.
pub fn host_is_still_lost(
    txn: Txn,
    state: &State,
    key: &Key,
    machine: &Value,
    stored: &Value,
) -> Result<Txn> {
    let is_lost =
        |machine: &Value| machine["status"]["conditions"][0]["reason"] == hearth_types::machine::HOST_LOST;
    if !is_lost(machine) || is_lost(stored) {
        return Ok(txn);
    }
    let hosts = catalog::of::<Host>();
    match state.get(hosts, &Key::new("", machine["status"]["host"].as_str().unwrap_or_default())) {
        Some(host) if host.parsed::<Host>().is_some_and(Host::is_unreachable) => {
            Ok(unchanged(txn, hosts, &host))
        }
        _ => Err(ApiError::conflict(catalog::of::<Machine>(), key.name(), "its Host is not unreachable")),
    }
}

fn unchanged(txn: Txn, resource: &Resource, object: &Object) -> Txn {
    txn.check(layout::object_key(resource, &object.key), Some(object.revision))
}

fn rewritten(txn: Txn, state: &State, guard: &str) -> Txn {
    txn.check(guard, state.guard(guard)).put(guard, "")
}
