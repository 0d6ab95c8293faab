//! Follows Services, their EndpointSlices and the names of Apps, and has the kernel send each new connection to one of the endpoints.

mod flows;
mod host_ports;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use hearth_client::watch::{Change, changes, mirror};
use hearth_types::ServiceName;
use hearth_types::kubernetes::{EndpointSlice, Service};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};

use self::host_ports::HostPorts;
pub use self::rules::Rules;
use crate::{Node, threads};

const RETRY: Duration = Duration::from_secs(1);

/// By namespace and name.
pub type Objects<K> = BTreeMap<(String, String), K>;

enum News {
    Service(Box<Change<Service>>),
    Slice(Box<Change<EndpointSlice>>),
    App(Box<Change<ServiceName>>),
}

fn keyed<K: ResourceExt>(object: K) -> ((String, String), K) {
    ((object.namespace().unwrap_or_default(), object.name_any()), object)
}

fn news(node: &Node) -> BoxStream<'static, News> {
    let client = node.client.kube();
    let services =
        changes(Api::all(client.clone()), Config::default()).map(|change| News::Service(change.into()));
    let slices =
        changes(Api::all(client.clone()), Config::default()).map(|change| News::Slice(change.into()));
    let apps = changes(Api::all(client), Config::default()).map(|change| News::App(change.into()));
    stream::select_all([services.boxed(), slices.boxed(), apps.boxed()]).boxed()
}

/// Runs without end. Until all kinds have been listed, the rules of the last agent stay.
pub async fn follow(node: Arc<Node>) {
    let mut news = news(&node);
    let mut slices = None;
    let mut apps = None;
    let mut host_ports = HostPorts::new(node.outside.clone());
    // The Apps that have had a replica, by their lasting addresses.
    let mut started: BTreeSet<Ipv4Addr> = BTreeSet::new();
    let mut is_settled = true;
    loop {
        let mut next = tokio::select! {
            next = news.next() => next,
            () = tokio::time::sleep(RETRY), if !is_settled => None,
        };
        // A burst of changes costs one run of `nft`.
        while let Some(item) = next {
            match item {
                News::Service(change) => mirror(&mut node.network.services.lock(), *change, keyed),
                News::Slice(change) => mirror(&mut slices, *change, keyed),
                News::App(change) => mirror(&mut apps, *change, keyed),
            }
            next = news.next().now_or_never().flatten();
        }
        let (routes, whole, apps) = match (&*node.network.services.lock(), &slices, &apps) {
            (Some(services), Some(slices), Some(apps)) => {
                (rules::routes(services, slices, &node.name), rules::whole_addresses(services, slices), apps)
            }
            _ => continue,
        };
        let refusals = host_ports.hold(&routes).await;
        is_settled = refusals.is_empty();
        for (service, why) in refusals {
            node.events.warning(service, "PortTaken", format!("{}: {why}", node.name));
        }
        let mut rules = Rules::of(&routes, |port| host_ports.has(port));
        for (address, endpoints) in whole {
            rules.add_app(address, &endpoints);
        }
        let had_started = std::mem::take(&mut started);
        for app in apps.values().map(|name| &name.spec) {
            if let Some(address) =
                app.cluster_ip.filter(|address| !app.addresses.is_empty() || had_started.contains(address))
            {
                started.insert(address);
                rules.add_app(address, &app.addresses);
            }
        }
        if let Err(error) = put_in_force(&node, rules).await {
            tracing::error!("cannot put Services in force: {error:#}");
            is_settled = false;
        }
    }
}

async fn put_in_force(node: &Node, rules: Rules) -> anyhow::Result<()> {
    let gone = node.network.firewall.balance(rules).await?;
    if gone.is_empty() {
        return Ok(());
    }
    threads::blocking(move || Ok(flows::forget(&gone)?)).await
}
