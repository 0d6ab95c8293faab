//! This host, as the cluster knows it.

mod facts;
mod pressure;
mod registration;

use std::io::ErrorKind;
use std::path::Path;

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

/// Whether an agent has run in this folder.
pub fn has_joined(agent_folder: &Path) -> bool {
    agent_folder.join(CLUSTER_FILE).exists()
}

/// Refuses a server of another cluster than the one that this agent first joined, and another name than
/// the one it joined under. Either would know none of our machines, and all would be stopped.
pub async fn check_cluster(client: &Client, config: &Config, has_machines: bool) -> Result<()> {
    let mut backoff = Backoff::default();
    // This namespace is made with the cluster and cannot be deleted, so its UID serves as the cluster's.
    let cluster = loop {
        match Api::<Namespace>::all(client.clone()).get(HOST_LEASE_NAMESPACE).await {
            Ok(namespace) => break namespace.uid().unwrap_or_default(),
            Err(error) if backoff.is_reset() => {
                tracing::warn!("cannot reach the API server: {}; trying until it answers", explain(&error));
            }
            Err(_) => {}
        }
        backoff.wait().await;
    };
    ensure!(
        remember(config, CLUSTER_FILE, &cluster, has_machines)? == cluster,
        "the machines in {} belong to another cluster; use the store that it had, or another --data-dir",
        config.folder.display()
    );
    let name = remember(config, NAME_FILE, &config.name, has_machines)?;
    ensure!(
        name == config.name,
        "this data folder belongs to the Host {name}; use --name {name}, or another --data-dir"
    );
    Ok(())
}

/// What the file holds, after `first` has been put in it if it had nothing. Beside machines it is never made anew, since they
/// might be another's.
fn remember(config: &Config, file: &str, first: &str, has_machines: bool) -> Result<String> {
    let path = config.folder.join(file);
    let known = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?.trim().into(),
    };
    if !known.is_empty() {
        return Ok(known);
    }
    ensure!(
        !has_machines,
        "{} is missing or empty, so it is not known whose machines these are; if they are this cluster's and the Host {}'s, write {first} in it",
        path.display(),
        config.name
    );
    files::replace(&path, format!("{first}\n").as_bytes(), 0o600, Survives::PowerLoss)?;
    Ok(first.into())
}
