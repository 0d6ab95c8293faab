//! Follows Services and their EndpointSlices, and has the kernel send each new connection to one of the endpoints.

mod host_ports;
mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use hearth_client::watch::{Change, changes};
use hearth_types::kubernetes::{EndpointSlice, Service};
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};

use self::host_ports::HostPorts;
pub use self::rules::Rules;
use crate::Node;

const RETRY: Duration = Duration::from_secs(1);

/// By namespace and name.
pub type Objects<K> = BTreeMap<(String, String), K>;

/// Applies a change. The collection is `None` until it has been listed.
fn mirror<K: Resource>(objects: &mut Option<Objects<K>>, change: Change<K>) {
    let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    match change {
        Change::Reset(all) => *objects = Some(all.into_iter().map(|object| (key(&object), object)).collect()),
        Change::Put(object) => drop(objects.get_or_insert_default().insert(key(&object), object)),
        Change::Gone(object) => drop(objects.get_or_insert_default().remove(&key(&object))),
    }
}

/// Runs without end. Until both kinds have been listed, the rules of the last agent stay.
pub async fn follow(node: Arc<Node>) {
    let mut service_changes = changes::<Service>(Api::all(node.client.kube()), Config::default());
    let mut slice_changes = changes::<EndpointSlice>(Api::all(node.client.kube()), Config::default());
    let mut slices = None;
    let mut host_ports = HostPorts::new(node.outside.clone());
    let mut is_settled = true;
    loop {
        tokio::select! {
            Some(change) = service_changes.next() => mirror(&mut node.network.services.lock(), change),
            Some(change) = slice_changes.next() => mirror(&mut slices, change),
            () = tokio::time::sleep(RETRY), if !is_settled => {}
        }
        // A burst of changes costs one run of `nft`.
        while let Some(Some(change)) = service_changes.next().now_or_never() {
            mirror(&mut node.network.services.lock(), change);
        }
        while let Some(Some(change)) = slice_changes.next().now_or_never() {
            mirror(&mut slices, change);
        }
        let routes = match (&*node.network.services.lock(), &slices) {
            (Some(services), Some(slices)) => rules::routes(services, slices, &node.name),
            _ => continue,
        };
        let refusals = host_ports.hold(&routes).await;
        is_settled = refusals.is_empty();
        for (service, why) in refusals {
            node.events.warning(service, "PortTaken", format!("{}: {why}", node.name));
        }
        if let Err(error) =
            node.network.firewall.balance(Rules::of(&routes, |port| host_ports.has(port))).await
        {
            tracing::error!("cannot put Services in force: {error:#}");
            is_settled = false;
        }
    }
}
