//! Keeps the list by which hosts reach each other's subnets. With it, no host has to watch the others' Hosts.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use hearth_types::Host;
use hearth_types::fleet::{KEY_SUFFIX, PEERS};
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PartialObjectMeta;
use kube::{Api, Result};
use parking_lot::Mutex;

use crate::framework::{Controller, Index, Key, Manager, Next, Pass};

type Data = BTreeMap<String, String>;

struct Peers {
    hosts: Arc<Index<Host>>,
    config_maps: Api<ConfigMap>,
    /// What the list is known to hold. Most changes of a Host leave it as it is.
    published: Mutex<Option<Data>>,
}

pub fn add(manager: &mut Manager) {
    let config_maps = manager.client("peers").api(HOST_LEASE_NAMESPACE);
    let peers = Peers { hosts: manager.index(), config_maps, published: Mutex::default() };
    manager.add("peers", peers).at_start(()).on::<Host>(|_, _| vec![()]).on::<PartialObjectMeta<ConfigMap>>(
        |this, edited| {
            if Key::of(&edited.metadata) != Key::new(HOST_LEASE_NAMESPACE, PEERS) {
                return Vec::new();
            }
            *this.published.lock() = None;
            vec![()]
        },
    );
}

impl Controller for Peers {
    type Key = ();

    async fn reconcile(self: Arc<Self>, (): ()) -> Pass {
        let wanted = plan(&self.hosts.all());
        // Before the write, so that an edit during it is not forgotten.
        if self.published.lock().replace(wanted.clone()).as_ref() != Some(&wanted) {
            publish(&self.config_maps, &wanted).await.inspect_err(|_| *self.published.lock() = None)?;
        }
        Ok(Next::OnChange)
    }
}

fn plan(hosts: &[Arc<Host>]) -> Data {
    let entries: Vec<Data> = hosts.iter().filter_map(|host| entry(host)).collect();
    if entries.len() < 2 { Data::new() } else { entries.into_iter().flatten().collect() }
}

/// Its address, and its key if it has one.
fn entry(host: &Host) -> Option<Data> {
    let status = host.status.as_ref()?;
    let address =
        status.address.filter(|address| matches!(address, IpAddr::V4(address) if !address.is_loopback()))?;
    let first = host.spec.subnet?.network();
    let key = status.tunnel_key.clone().map(|key| (format!("{first}{KEY_SUFFIX}"), key));
    Some(key.into_iter().chain([(first.to_string(), address.to_string())]).collect())
}

async fn publish(api: &Api<ConfigMap>, wanted: &Data) -> Result<()> {
    let data = Some(wanted.clone()).filter(|data| !data.is_empty());
    match api.get_opt(PEERS).await? {
        Some(stored) if stored.data != data => {
            api.replace(PEERS, &Default::default(), &ConfigMap { data, ..stored }).await.map(drop)
        }
        None if data.is_some() => {
            let metadata = kube::api::ObjectMeta { name: Some(PEERS.into()), ..Default::default() };
            api.create(&Default::default(), &ConfigMap { metadata, data, ..Default::default() })
                .await
                .map(drop)
        }
        _ => Ok(()),
    }
}
