//! `--recover`, which brings a cluster back from its blob store before a server starts.

use std::path::Path;

use anyhow::Result;
use hearth_server::backup::{self, Recovered};
use tokio::runtime::Handle;

use super::data::agent_folder;
use super::storage::Storage;
use crate::output::{notice, say};

pub async fn run(key: &Path, folder: &Path, storage: &Storage) -> Result<()> {
    let backend = storage.backend(folder)?;
    let blobs = storage.blobs(folder);
    let has_machines = hearth_agent::has_joined(&agent_folder(folder));
    let waiting = notice(format_args!("Recovering the cluster from {blobs}"));
    let recovered = tokio::task::block_in_place(|| {
        backup::recover(&Handle::current(), key, folder, &backend, &blobs, has_machines)
    })?;
    drop(waiting);
    match recovered {
        Some(Recovered { objects, time }) => say(format_args!(
            "Recovered {objects} objects, as they were at {time:.0}. `hearth get volumes -A -o wide` shows how far the Volumes are.\n"
        ))?,
        None => say("The store has this cluster already, so there is nothing to recover.\n")?,
    }
    Ok(())
}
