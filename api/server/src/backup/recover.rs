//! Brings a cluster back from its blob store alone, after the loss of its server's data folder.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use hearth_store::{FORMAT_KEY, RESTORING};
use hearth_types::backup::LATEST;
use hearth_types::fleet::Role;
use hearth_types::transfer::{Request, Transfer};
use hearth_types::{Host, Volume};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use object_store::path::Path as Key;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::runtime::Handle;

use super::read::{self, Summary, Target};
use crate::blobs::{Blobs, Location, Retention};
use crate::config::Backend;
use crate::keys::{SECRETS_KEY, Seal};

const HOSTS: &str = "objects/hosts.hearth.dev/";
const VOLUMES: &str = "objects/volumes.hearth.dev/";

pub struct Recovered {
    pub objects: usize,
    /// When they were saved.
    pub time: Timestamp,
}

/// It blocks, and does its I/O on `runtime`. `None` if the store has this cluster already.
///
/// `key_file` is a copy of the cluster's `pki/secrets.key`. `has_machines` says whether `folder` still has its host's part.
pub fn recover(
    runtime: &Handle,
    key_file: &Path,
    folder: &Path,
    backend: &Backend,
    place: &Location,
    has_machines: bool,
) -> Result<Option<Recovered>> {
    let key = std::fs::read_to_string(key_file);
    if holds_a_cluster(runtime, backend)? {
        // `hearth restart` gives the flag again, when the copy may have been removed.
        let own = std::fs::read_to_string(folder.join(SECRETS_KEY)).unwrap_or_default();
        let is_other = key.is_ok_and(|key| key.trim() != own.trim());
        ensure!(!is_other, "the store holds another cluster; recover into a new --data-dir");
        return Ok(None);
    }
    let key = key.with_context(|| format!("cannot read {}", key_file.display()))?;
    let seal =
        Seal::new(&key).with_context(|| format!("{} is no copy of {SECRETS_KEY}", key_file.display()))?;
    let retention = Retention { content: Duration::MAX, logs: Duration::MAX };
    let blobs = Blobs::new(runtime.block_on(place.open())?, place, retention, seal);
    let copies = runtime.block_on(blobs.cluster_backups())?;
    ensure!(
        !copies.is_empty(),
        "{place} has no backup of a cluster; check --blobs. One is kept there from the first backup of a Volume on"
    );

    let mut first_error = None;
    for copy in copies {
        let file = match runtime.block_on(download(&blobs, &copy.location, folder, &key)) {
            Ok(file) => file,
            Err(error) => {
                first_error.get_or_insert(error);
                continue;
            }
        };
        if let Some(error) = first_error {
            tracing::warn!("the newest backup of the cluster is passed over: {error:#}");
        }
        let lost = if has_machines { HashSet::new() } else { hosts_of_servers(file.path())? };
        let target = Target { folder, backend, place, takes_blobs_over: true };
        let summary =
            read::restore_with(runtime, file.path(), &target, |key, value| without(&lost, key, value))?;
        let time = Timestamp::try_from(SystemTime::from(copy.last_modified))?;
        return Ok(Some(Recovered { objects: summary.objects, time }));
    }
    let why = first_error.map(|error| format!("{error:#}")).unwrap_or_default();
    bail!("no backup of a cluster in {place} opens with the key in {}: {why}", key_file.display())
}

fn holds_a_cluster(runtime: &Handle, backend: &Backend) -> Result<bool> {
    // Opening would make the file.
    if backend.file().is_some_and(|file| !file.exists()) {
        return Ok(false);
    }
    let format = runtime.block_on(backend.open()?.get(FORMAT_KEY))?;
    Ok(format.is_some_and(|format| format.value != RESTORING))
}

async fn download(blobs: &Blobs, blob: &Key, folder: &Path, key: &str) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    let mut chunks = blobs.get(blob).await?.into_data_stream();
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk)?;
    }
    // A blob that is not encrypted is read as it is, and anyone who can write to the bucket could have made it.
    let summary: Summary = read::verify(file.path())?;
    ensure!(summary.key(SECRETS_KEY).map(str::trim) == Some(key.trim()), "it is another cluster's");
    Ok(file)
}

/// Those that ran in a server's process, and so had their disks in its data folder. A node that has joined may well be alive.
fn hosts_of_servers(file: &Path) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    read::each_entry(file, |key, value| {
        if key.starts_with(HOSTS)
            && let Ok(host) = serde_json::from_slice::<Host>(&value)
            && !host.annotations().contains_key(&Role::Node.key_annotation())
        {
            names.insert(host.name_any());
        }
    })?;
    Ok(names)
}

/// What to store under `key` in a cluster that has `lost` these Hosts. They go, so that their replicas are replaced, and each of
/// their Volumes is to be restored.
fn without(lost: &HashSet<String>, key: &str, value: Vec<u8>) -> Option<Vec<u8>> {
    if key.starts_with(HOSTS) && key.rsplit('/').next().is_some_and(|name| lost.contains(name)) {
        return None;
    }
    let restoring = if key.starts_with(VOLUMES) { to_be_restored(lost, &value) } else { None };
    Some(restoring.unwrap_or(value))
}

fn to_be_restored(lost: &HashSet<String>, stored: &[u8]) -> Option<Vec<u8>> {
    let volume: Volume = serde_json::from_slice(stored).ok()?;
    let mut object: Value = serde_json::from_slice(stored).ok()?;
    let is_lost = |host: Option<&str>| host.is_some_and(|host| lost.contains(host));
    if is_lost(volume.host()) && volume.was_made() {
        object["status"]["missing"] = true.into();
        object["status"]["transfer"] = json!(Transfer {
            id: uuid::Uuid::new_v4().to_string(),
            request: Request { id: LATEST.into(), ..Default::default() },
            isolation: volume.status?.isolation.unwrap_or_default(),
            ..Default::default()
        });
    } else if is_lost(volume.host()) {
        // No Machine had got as far as to write to it.
        object["status"].as_object_mut()?.remove("host");
    } else if is_lost(volume.transfer()?.request.host.as_deref()) {
        object["status"].as_object_mut()?.remove("transfer");
    }
    Some(object.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_host_goes_and_only_its_volumes_are_restored() {
        let lost = HashSet::from(["a".to_owned()]);
        assert_eq!(without(&lost, &format!("{HOSTS}/a"), Vec::new()), None);
        assert!(without(&lost, &format!("{HOSTS}/b"), Vec::new()).is_some());
        let after = |status: Value| {
            let volume = json!({"metadata": {"name": "data"}, "spec": {"size": "1Gi"}, "status": status});
            let stored = without(&lost, &format!("{VOLUMES}shop/data"), volume.to_string().into()).unwrap();
            serde_json::from_slice::<Volume>(&stored).unwrap()
        };
        let restored = after(json!({"host": "a", "used": "1Mi"}));
        assert_eq!(restored.transfer().unwrap().request.id, LATEST);
        assert!(restored.withheld().is_some());
        assert_eq!(after(json!({"host": "a"})).host(), None);
        assert_eq!(after(json!({"host": "b", "used": "1Mi"})).withheld(), None);
        let moving =
            json!({"request": {"source": "Move", "host": "a"}, "filled": {"uid": "x", "used": "1Mi"}});
        assert_eq!(after(json!({"host": "b", "used": "1Mi", "transfer": moving})).transfer(), None);
    }
}
