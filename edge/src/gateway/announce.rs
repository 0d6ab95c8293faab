//! Tells the cluster where this gateway listens, so that hosts let their machines call the names that it serves.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use hearth_client::Client;
use hearth_types::fleet::GATEWAYS;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use serde_json::json;

/// This computer's addresses may change.
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);

/// Runs without end. A gateway that has only ever been on loopback writes nothing.
pub async fn keep(client: Client, host: String, listeners: Vec<SocketAddr>) {
    let mut announced = None;
    loop {
        let addresses = addresses_of(&listeners);
        if announced.as_ref() != Some(&addresses) {
            if let Err(error) = announce(&client, &host, &addresses).await {
                tracing::debug!("cannot say where the gateway listens: {error}");
                tokio::time::sleep(RETRY).await;
                continue;
            }
            announced = Some(addresses);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// With spaces between.
fn addresses_of(listeners: &[SocketAddr]) -> String {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    // Hearth's own links come and go with the machines.
    interfaces
        .retain(|interface| !interface.name.starts_with("hth") && !interface.name.starts_with("hearth"));
    let mut found = BTreeSet::new();
    for listener in listeners {
        let addresses = if listener.ip().is_unspecified() {
            interfaces.iter().map(|interface| interface.ip()).collect()
        } else {
            vec![listener.ip()]
        };
        for address in addresses {
            if let IpAddr::V4(address) = address
                && !address.is_loopback()
            {
                found.insert(SocketAddrV4::new(address, listener.port()).to_string());
            }
        }
    }
    Vec::from_iter(found).join(" ")
}

async fn announce(client: &Client, host: &str, addresses: &str) -> kube::Result<()> {
    let api = client.api::<ConfigMap>(HOST_LEASE_NAMESPACE);
    let stored = api.get_opt(GATEWAYS).await?.and_then(|map| map.data?.remove(host));
    if stored.unwrap_or_default() == addresses {
        return Ok(());
    }
    let entry = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": GATEWAYS}, "data": {host: addresses}});
    api.patch(GATEWAYS, &PatchParams::apply(host).force(), &Patch::Apply(entry)).await.map(drop)
}
