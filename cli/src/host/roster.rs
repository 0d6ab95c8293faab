//! The list of a cluster's servers, from which nodes, gateways and the CLI learn where else they can go.

use std::path::Path;

use anyhow::{Context, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, future};
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_server::{Keys, write_private};
use hearth_types::fleet::SERVERS;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch};
use kube::runtime::watcher::Config;
use kube::{Api, Client};

/// Made once for each data folder.
pub fn own_id(folder: &Path) -> Result<String> {
    let path = folder.join("server-id");
    if !path.exists() {
        let computer = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        write_private(&path, &format!("{computer}-{:08x}\n", fastrand::u32(..)))?;
    }
    let id = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!id.trim().is_empty(), "{} is empty; remove it, and a new one is made", path.display());
    Ok(id.trim().into())
}

/// The servers' URLs, each time that they change.
pub fn follow(client: Client) -> BoxStream<'static, Vec<String>> {
    let lists = changes::<ConfigMap>(
        Api::namespaced(client, HOST_LEASE_NAMESPACE),
        Config::default().fields(&format!("metadata.name={SERVERS}")),
    );
    let urls = |change| match change {
        Change::Reset(found) => Vec::into_iter(found).next(),
        Change::Put(list) => Some(list),
        Change::Gone(_) => None,
    };
    lists
        .map(urls)
        .filter_map(|list: Option<ConfigMap>| {
            future::ready(list.and_then(|list| list.data).map(|data| data.into_values().collect()))
        })
        .boxed()
}

pub struct Roster {
    pub client: Client,
    pub keys: Keys,
    /// Where this computer reaches its own server.
    pub local_url: String,
}

impl Roster {
    pub async fn enter(&self, id: &str, url: &str) -> Result<()> {
        let api = Api::<ConfigMap>::namespaced(self.client.clone(), HOST_LEASE_NAMESPACE);
        let entry = ConfigMap {
            metadata: ObjectMeta { name: Some(SERVERS.into()), ..Default::default() },
            data: Some([(id.into(), url.into())].into()),
            ..Default::default()
        };
        match api.create(&Default::default(), &entry).await {
            Err(error) if write::is_conflict(&error) => {
                api.patch(SERVERS, &Default::default(), &Patch::Merge(&entry)).await
            }
            created => created,
        }
        .map(drop)
        .context("cannot list this server among the cluster's")
    }

    /// Runs without end.
    pub async fn keep_kubeconfig(self) {
        let mut lists = follow(self.client.clone());
        while let Some(urls) = lists.next().await {
            if let Err(error) =
                self.keys.write_kubeconfig(&self.local_url, if urls.len() > 1 { &urls } else { &[] })
            {
                tracing::warn!("{error:#}");
            }
        }
    }
}
