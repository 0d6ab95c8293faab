//! Tells the hosts where this server, its etcd and its bucket are, so that they keep machines from them.

use hearth_client::write;
use hearth_types::fleet::SERVICES;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use http::Uri;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch};

use crate::config::{Backend, Config};

/// On which etcd's members speak to each other, unless told otherwise.
const ETCD_PEER_PORT: u16 = 2380;

/// `None` for one on loopback, which no machine can reach.
fn host_and_port(url: &str) -> Option<(String, u16)> {
    let url: Uri = url.parse().ok()?;
    let host =
        url.host().filter(|host| !host.starts_with("127.") && !["localhost", "[::1]"].contains(host))?;
    Some((host.into(), url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 })))
}

/// Each as `HOST:PORT`.
pub fn of(config: &Config) -> Vec<String> {
    let mut services = Vec::from_iter(host_and_port(&config.url));
    services.extend(config.blobs.endpoint().as_deref().and_then(host_and_port));
    if let Backend::Etcd(urls, _) = &config.backend {
        for (host, port) in urls.iter().filter_map(|url| host_and_port(url)) {
            services.extend([(host.clone(), port), (host, ETCD_PEER_PORT)]);
        }
    }
    services.into_iter().map(|(host, port)| format!("{host}:{port}")).collect()
}

/// `server` tells this server from the others.
pub async fn publish(client: kube::Client, server: &str, services: &[String]) -> kube::Result<()> {
    if services.is_empty() {
        return Ok(());
    }
    let api = kube::Api::<ConfigMap>::namespaced(client, HOST_LEASE_NAMESPACE);
    let entry = ConfigMap {
        metadata: ObjectMeta { name: Some(SERVICES.into()), ..Default::default() },
        data: Some([(server.into(), services.join(" "))].into()),
        ..Default::default()
    };
    match api.create(&Default::default(), &entry).await {
        Err(error) if write::is_conflict(&error) => {
            api.patch(SERVICES, &Default::default(), &Patch::Merge(&entry)).await.map(drop)
        }
        created => created.map(drop),
    }
}
