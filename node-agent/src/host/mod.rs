//! This host, as the cluster knows it.

mod facts;
mod registration;

use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use hearth_client::retry::Backoff;
use hearth_client::write::explain;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};

pub use self::facts::{Facts, default_name};
pub use self::registration::Registration;
use crate::Config;
use crate::files::{self, Survives};

const CLUSTER_FILE: &str = "cluster-id";
const NAME_FILE: &str = "name";

/// Refuses a server of another cluster than the one that this agent first joined, and another name than
/// the one it joined under. Either would know none of our machines, and all would be stopped.
pub async fn check_cluster(client: &Client, config: &Config) -> Result<()> {
    let mut backoff = Backoff::default();
    // This namespace is made with the cluster and cannot be deleted, so its UID serves as the cluster's.
    let cluster = loop {
        match Api::<Namespace>::all(client.clone()).get(HOST_LEASE_NAMESPACE).await {
            Ok(namespace) => break namespace.uid().unwrap_or_default(),
            Err(error) => tracing::warn!("cannot reach the API server: {}; trying again", explain(&error)),
        }
        backoff.wait().await;
    };
    ensure!(
        remember(config, CLUSTER_FILE, &cluster)? == cluster,
        "the machines in {} belong to another cluster; use the store that it had, or another --data-dir",
        config.folder.display()
    );
    let name = remember(config, NAME_FILE, &config.name)?;
    ensure!(
        name == config.name,
        "this data folder belongs to the Host {name}; use --name {name}, or another --data-dir"
    );
    Ok(())
}

/// What the file holds, after `first` has been put in it if it is new.
fn remember(config: &Config, file: &str, first: &str) -> Result<String> {
    let path = config.folder.join(file);
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            files::replace(&path, format!("{first}\n").as_bytes(), 0o600, Survives::PowerLoss)
                .map(|()| first.into())
        }
        read => Ok(read.with_context(|| format!("cannot read {}", path.display()))?.trim().into()),
    }
}
