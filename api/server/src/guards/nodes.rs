//! What several kinds ask when they judge a node agent. It may look after its own Host, and reach what its Placements name.

use hearth_client::inputs::{Kind, Need};
use hearth_types::image::ImageRef;
use hearth_types::kubernetes::Pod;
use hearth_types::{Digest, Placement};
use serde_json::Value;

use crate::auth::Identity;
use crate::cache::State;
use crate::names::{Key, Names};
use crate::registry::{NodeRequest, NodeVerdict, Write};
use crate::verb::Verb;

/// A list or a watch of only those objects that have its Host's name in this field.
pub fn if_selects(request: &NodeRequest<'_>, field: &str) -> NodeVerdict {
    NodeVerdict::only_if(request.access.field_selector == format!("{field}={}", request.host))
}

/// For a kind that every host needs all of.
pub fn if_follows_all(request: &NodeRequest<'_>) -> NodeVerdict {
    NodeVerdict::only_if(matches!(request.verb, Verb::List | Verb::Watch))
}

/// The Placement of the Machine with this key, if that is on this host.
pub fn placement_on(state: &State, host: &str, key: &Key) -> Option<Value> {
    let placement = state.get(&Names::of::<Placement>(), key)?;
    (placement.host() == Some(host)).then(|| placement.value())
}

pub fn is_placed_here(state: &State, request: &NodeRequest<'_>) -> bool {
    let placement = state.table(&Names::of::<Placement>()).get(&request.key);
    placement.is_some_and(|placement| placement.host() == Some(request.host))
}

/// Whether the object that it asks for has its Host's name at this JSON pointer.
pub fn names_host(state: &State, kind: &Names, request: &NodeRequest<'_>, pointer: &str) -> bool {
    state
        .get(kind, &request.key)
        .is_some_and(|object| object.value().pointer(pointer).is_some_and(|host| host == request.host))
}

/// Those of its host, in the namespace of the request.
pub fn placements<'a>(
    state: &'a State,
    request: &'a NodeRequest<'_>,
) -> impl Iterator<Item = Placement> + use<'a> {
    let table = state.table(&Names::of::<Placement>());
    table.on_host(request.host, request.key.namespace()).filter_map(|placement| placement.typed().ok())
}

/// The Pods of its host, in the namespace of the request.
pub fn pods<'a>(state: &'a State, request: &'a NodeRequest<'_>) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let placements = state.table(&Names::of::<Placement>()).on_host(request.host, request.key.namespace());
    let pods = placements.filter_map(|placement| state.table(&Names::of::<Pod>()).get(&placement.key));
    let pods = pods.filter(|pod| !pod.is_listed_twice).filter_map(|pod| pod.parsed::<Pod>());
    pods.filter(|pod| pod.spec.node_name.as_deref() == Some(request.host))
}

/// The builds that those run.
pub fn builds(state: &State, request: &NodeRequest<'_>) -> Vec<Digest> {
    let digest = |placement: Placement| placement.spec.machine.image_ref?.parse::<ImageRef>().ok()?.digest;
    let containers = pods(state, request).flat_map(|pod| pod.spec.all_containers());
    let of_pods = containers.filter_map(|container| container.built_image()?.digest);
    placements(state, request).filter_map(digest).chain(of_pods).collect()
}

/// Whether a Machine reads the Secret or ConfigMap of this name.
pub fn reads(placement: &Placement, kind: Kind, name: &str) -> bool {
    let spec = &placement.spec.machine;
    Need::all(spec).chain(Need::of_headers(spec)).any(|need| need.source.0 == kind && need.source.1 == name)
}

/// The name of its Host, if the writer is a node agent.
pub fn host_of<'a>(write: &Write<'a>) -> Option<&'a str> {
    if let Identity::Node(host) = write.identity { Some(host) } else { None }
}

pub fn require_own_name(write: &Write<'_>, host: &str) -> Result<(), String> {
    if write.object["metadata"]["name"] == host {
        Ok(())
    } else {
        Err(format!("the node {host} writes only under its own name"))
    }
}

/// A node must not be able to widen its own rights. `is_own` is judged again here, since our copy may be newer than the one that
/// the request was authorised on.
pub fn changes_only(write: &Write<'_>, is_own: bool, pointers: &[&str]) -> Result<(), String> {
    let rest = |object: &Value| {
        let mut rest = object.clone();
        for (parent, field) in pointers.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
            if let Some(fields) = rest.pointer_mut(parent).and_then(Value::as_object_mut) {
                fields.remove(field);
            }
        }
        rest
    };
    match write.stored {
        Some(stored) if !is_own || rest(stored) != rest(write.object) => {
            Err(format!("a node changes only {} of its own", pointers.join(", ")))
        }
        _ => Ok(()),
    }
}
