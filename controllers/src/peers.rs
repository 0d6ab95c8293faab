//! Keeps the list by which hosts reach each other's subnets. With it, no host has to watch the others' Hosts.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures::StreamExt;
use hearth_client::retry::Backoff;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::Host;
use hearth_types::fleet::{KEY_SUFFIX, PEERS};
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt, Result};

type Data = BTreeMap<String, String>;

pub async fn run(client: Client) {
    let mut hosts = changes::<Host>(Api::all(client.clone()), Config::default());
    let named = Config::default().fields(&format!("metadata.name={PEERS}"));
    let mut edits = changes::<ConfigMap>(Api::namespaced(client.clone(), HOST_LEASE_NAMESPACE), named);
    let (mut known, mut written, mut backoff) = (None::<BTreeMap<String, _>>, None, Backoff::default());
    loop {
        tokio::select! {
            Some(change) = hosts.next() => match change {
                Change::Reset(all) => known = Some(all.iter().map(|host| (host.name_any(), entry(host))).collect()),
                Change::Put(host) => drop(known.get_or_insert_default().insert(host.name_any(), entry(&host))),
                Change::Gone(host) => drop(known.get_or_insert_default().remove(&host.name_any())),
            },
            Some(_) = edits.next() => written = None,
        }
        let Some(known) = &known else { continue };
        let entries = Vec::from_iter(known.values().flatten());
        let wanted: Data =
            if entries.len() < 2 { Data::new() } else { entries.into_iter().flat_map(Data::clone).collect() };
        while written.as_ref() != Some(&wanted) {
            match publish(&Api::namespaced(client.clone(), HOST_LEASE_NAMESPACE), &wanted).await {
                Ok(()) => (written, _) = (Some(wanted.clone()), backoff.reset()),
                Err(error) => {
                    tracing::warn!(
                        "cannot write the list of hosts: {}; trying again",
                        write::explain(&error)
                    );
                    backoff.wait().await;
                }
            }
        }
    }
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
