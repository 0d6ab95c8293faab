//! What a node agent may do: look after its own Host, and reach what its Placements name.

use std::sync::Arc;

use hearth_client::inputs::{Kind, Need};
use hearth_types::image::ImageRef;
use hearth_types::image::contents::Contents;
use hearth_types::labels::{self, HOST_LEASE_NAMESPACE};
use hearth_types::{Digest, Host, Machine, Placement, Volume, fleet};
use http::Method;
use kube::ResourceExt;
use serde_json::Value;

use super::{Access, denied, roles};
use crate::Api;
use crate::blobs::Space;
use crate::cache::{Key, Object, State};
use crate::catalog::{self, Subresource};
use crate::error::{ApiError, Result};
use crate::request::{Call, Verb};

enum Verdict {
    Allow,
    Deny,
    /// It is not this host's, and so to this host it does not exist.
    Hide,
    /// Only if one of these builds, which its Placements run, names it.
    IfNamedBy(Vec<Digest>),
}

pub async fn authorise(api: &Api, host: &str, call: &Call) -> Result<()> {
    let access = Access::of(call);
    if let Verdict::Allow = judge(&api.cache.read(), host, call, &access) {
        return Ok(());
    }
    // It may have heard of its Placement from a server that is ahead of this one.
    api.cache.catch_up().await?;
    let verdict = judge(&api.cache.read(), host, call, &access);
    match verdict {
        Verdict::Allow => Ok(()),
        Verdict::IfNamedBy(builds) if is_named(api, call, &access, &builds).await? => Ok(()),
        Verdict::Hide => Err(ApiError::not_found(call.resource, &call.name)),
        Verdict::Deny | Verdict::IfNamedBy(_) => Err(denied(&call.identity, &access)),
    }
}

fn judge(state: &State, host: &str, call: &Call, access: &Access<'_>) -> Verdict {
    use Subresource::{Blobs, Data, Log, Status};
    use Verb::{Create, Delete, Get, List, Patch, Update, Watch};

    let only_if = |is_so: bool| if is_so { Verdict::Allow } else { Verdict::Deny };
    let hidden_unless = |is_so: bool| if is_so { Verdict::Allow } else { Verdict::Hide };
    let selects = |field: &str| only_if(call.field_selector == format!("{field}={host}"));
    let is_placed_here = || {
        state
            .get(catalog::of::<Placement>(), &call.key())
            .is_some_and(|placement| placement.host() == Some(host))
    };
    let is_kept_here = || {
        state.get(call.resource, &call.key()).is_some_and(|object| object.value()["status"]["host"] == host)
    };
    let placements = || {
        state
            .placed_on(host, &call.namespace)
            .filter_map(|placement: Arc<Object>| placement.typed::<Placement>().ok())
    };
    let builds = || {
        placements()
            .filter_map(|placement| placement.spec.machine.image_ref?.parse::<ImageRef>().ok()?.digest)
            .collect()
    };
    let is_origin =
        || placements().any(|placement| placement.spec.origin.is_some_and(|origin| origin.name == call.name));

    match (access.resource, call.subresource, call.verb) {
        ("hosts", None, Create) | ("events", None, Create | Patch) | ("servicenames", None, List | Watch) => {
            Verdict::Allow
        }
        ("hosts", None | Some(Status), Get | List | Watch | Patch) => only_if(access.name == host),
        ("leases", None, Create) => only_if(call.namespace == HOST_LEASE_NAMESPACE),
        ("leases", None, Patch) => only_if(call.namespace == HOST_LEASE_NAMESPACE && call.name == host),
        ("configmaps", None, List | Watch)
            if call.namespace == HOST_LEASE_NAMESPACE
                && [fleet::SERVERS, fleet::PEERS, fleet::SERVICES].contains(&access.name) =>
        {
            Verdict::Allow
        }
        // Its UID is the cluster's ID.
        ("namespaces", None, Get) => only_if(call.name == HOST_LEASE_NAMESPACE),
        ("placements" | "deletedvolumes", None, List | Watch) => selects("spec.host"),
        ("deletedvolumes", None, Get | Patch | Delete) => hidden_unless(
            state
                .get(call.resource, &call.key())
                .is_some_and(|deleted| deleted.value()["spec"]["host"] == host),
        ),
        ("placements", None, Get | Patch)
        | ("machines", None, Get)
        | ("machines", Some(Status), Patch)
        | ("machines", Some(Log), Update) => hidden_unless(is_placed_here()),
        // It keeps copies of other hosts' Snapshots, and must hear when those are deleted.
        ("snapshots", None, List | Watch) if call.wants_metadata => Verdict::Allow,
        ("volumes" | "snapshots", None, List | Watch) => selects("status.host"),
        ("volumes", None, Get | Patch)
        | ("volumes" | "snapshots", Some(Status), Patch)
        | ("snapshots", Some(Data), Update) => hidden_unless(is_kept_here()),
        ("snapshots", None | Some(Data), Get) => hidden_unless(is_kept_here() || is_origin()),
        ("images", Some(Blobs), _) if call.method != Method::GET => only_if(placements().any(|placement| {
            placement.labels().contains_key(labels::SAVES)
                && placement.labels().get(labels::IMAGE) == Some(&call.name)
        })),
        ("images", Some(Blobs), Get) => Verdict::IfNamedBy(builds()),
        (plural @ ("secrets" | "configmaps"), None, Get | List | Watch) if !access.name.is_empty() => {
            let kind = if plural == "secrets" { Kind::Secret } else { Kind::ConfigMap };
            let names_it = |Placement { spec, .. }| {
                Need::all(&spec.machine).any(|need| need.source.0 == kind && need.source.1 == access.name)
                    || (kind == Kind::Secret
                        && spec.machine.image_pull_secret.as_deref() == Some(access.name))
            };
            match kind {
                _ if placements().any(names_it) => Verdict::Allow,
                Kind::Secret => Verdict::IfNamedBy(builds()),
                Kind::ConfigMap => Verdict::Deny,
            }
        }
        _ => only_if(access.is_granted_by(roles::of_everyone())),
    }
}

/// Whether the blob that is asked for is part of one of these builds, or the Secret is for the registry of its base.
async fn is_named(api: &Api, call: &Call, access: &Access<'_>, builds: &[Digest]) -> Result<bool> {
    let blob = call.tail.parse::<Digest>().ok();
    if blob.as_ref().is_some_and(|blob| builds.contains(blob)) {
        return Ok(true);
    }
    for build in builds.iter().collect::<std::collections::HashSet<_>>() {
        let space = Space::of(&api.cache.read(), &call.namespace)?;
        let Ok(contents) = serde_json::from_slice::<Contents>(&api.blobs.index(&space, build).await?) else {
            continue;
        };
        let is_named = match call.subresource {
            Some(_) => {
                contents.layers.iter().flat_map(|layer| &layer.parts).any(|part| Some(part) == blob.as_ref())
            }
            None => contents.base.and_then(|base| base.pull_secret).as_deref() == Some(access.name),
        };
        if is_named {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A node must not be able to widen its own rights, or to draw others' traffic to where it likes.
pub fn may_write(
    state: &State,
    host: &str,
    call: &Call,
    stored: Option<&Value>,
    object: &Value,
) -> Result<(), String> {
    let changeable: &[&str] = match (call.resource.plural.as_str(), call.subresource) {
        ("hosts" | "leases", _) if object["metadata"]["name"] != host => {
            return Err(format!("the node {host} writes only under its own name"));
        }
        ("hosts", None) if stored.is_none() && !object["metadata"]["annotations"].is_null() => {
            return Err("a node cannot enrol a key".into());
        }
        ("hosts", None) => &["/metadata/labels"],
        ("placements", _) => &["/metadata/finalizers", "/spec/claim/cpu", "/spec/claim/memory"],
        ("volumes" | "deletedvolumes", None) => &["/metadata/finalizers"],
        ("volumes", Some(_)) => &["/status/used"],
        ("events", _) if object["source"]["host"] != host => {
            return Err(format!("an Event from this node has {host} as its source.host"));
        }
        ("events", _) => &["/count", "/lastTimestamp"],
        ("snapshots", _) => {
            return stored
                .map_or(Ok(()), |stored| is_true_snapshot(state, host, call, &stored["status"], object));
        }
        ("machines", _) => return is_own_status(state, host, call, object),
        _ => return Ok(()),
    };
    // Our copy may be newer than the one that the request was authorised on.
    let holder =
        if call.resource.is::<Placement>() { &object["spec"]["host"] } else { &object["status"]["host"] };
    let is_anothers = (call.resource.is::<Placement>() || call.resource.is::<Volume>()) && holder != host;
    let rest = |object: &Value| {
        let mut rest = object.clone();
        for (parent, field) in changeable.iter().filter_map(|path| path.rsplit_once('/')) {
            rest.pointer_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(field));
        }
        rest
    };
    match stored {
        Some(stored) if is_anothers || rest(stored) != rest(object) => {
            Err(format!("a node changes only {} of its own", changeable.join(", ")))
        }
        _ => Ok(()),
    }
}

fn is_own_status(state: &State, host: &str, call: &Call, machine: &Value) -> Result<(), String> {
    let placement =
        state.get(catalog::of::<Placement>(), &call.key()).filter(|placement| placement.host() == Some(host));
    let is_ours = placement
        .is_some_and(|placement| placement.value()["spec"]["machineUid"] == machine["metadata"]["uid"]);
    let subnet = state
        .table(catalog::of::<Host>())
        .get(&Key::new("", host))
        .and_then(|host| host.parsed::<Host>()?.spec.subnet);
    let status = serde::Deserialize::deserialize(machine)
        .ok()
        .and_then(|machine: Machine| machine.status)
        .unwrap_or_default();
    match status.address {
        _ if !is_ours || status.host.is_some_and(|named| named != host) => {
            Err(format!("it is not placed on {host}"))
        }
        Some(address) if !subnet.is_some_and(|subnet| subnet.contains(&address)) => {
            Err(format!("{address} is not in the subnet of {host}"))
        }
        _ => Ok(()),
    }
}

/// Forks run what a Snapshot's `source` says, and their hosts get the Secrets that it names.
fn is_true_snapshot(
    state: &State,
    host: &str,
    call: &Call,
    before: &Value,
    snapshot: &Value,
) -> Result<(), String> {
    let status = &snapshot["status"];
    if before["host"] != host
        || ["host", "machineUid", "source", "bytes"]
            .iter()
            .any(|field| !before[field].is_null() && before[field] != status[field])
    {
        return Err("what it has said of a Snapshot cannot change".into());
    }
    if status["source"] == before["source"] {
        return Ok(());
    }
    let key = Key::new(&call.namespace, snapshot["spec"]["machine"].as_str().unwrap_or_default());
    let placement = state
        .get(catalog::of::<Placement>(), &key)
        .filter(|placement| placement.host() == Some(host))
        .map(|placement| placement.value());
    let names = ["env", "envFrom", "files", "imagePullSecret", "imageRef", "snapshotRef", "volumes"];
    let is_its_own = |field: &&str| {
        status["source"][field].is_null()
            || placement
                .as_ref()
                .is_some_and(|placement| placement["spec"]["machine"][field] == status["source"][field])
    };
    names
        .iter()
        .all(is_its_own)
        .then_some(())
        .ok_or_else(|| "its source names what its Machine does not".into())
}
