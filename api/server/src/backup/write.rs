//! Takes a backup while the cluster goes on working.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use hearth_sandbox::pipe;
use hearth_store::{BASE_KEY, Entry, FORMAT_KEY, FORMAT_VERSION};
use hearth_types::Snapshot;
use kube::ResourceExt;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde_json::json;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{END, KEY_FILES, MANIFEST, Manifest};
use crate::api::Api;
use crate::blobs;
use crate::error::Result;

pub(crate) async fn stream(api: Arc<Api>) -> Result<Body> {
    // The objects first: a blob exists before any object names it.
    let started = Instant::now();
    let snapshot = api.store.snapshot().await?;
    Ok(archive(api, snapshot, Some(started)))
}

/// It has the blobs too if `started` says when the snapshot was asked for.
pub(super) fn archive(api: Arc<Api>, snapshot: hearth_store::Snapshot, started: Option<Instant>) -> Body {
    let runtime = Handle::current();
    Body::from_stream(pipe::produce(move |out| {
        let mut compressed = zstd::Encoder::new(out, 1)?;
        compressed.include_checksum(true)?;
        let mut archive = tar::Builder::new(compressed);
        add(
            &mut archive,
            MANIFEST,
            json!(Manifest { format: FORMAT_VERSION, revision: snapshot.revision.0 }).to_string().as_bytes(),
        )?;
        for file in KEY_FILES {
            add(&mut archive, &format!("keys/{file}"), &std::fs::read(api.keys.folder().join(file))?)?;
        }
        let copied = started.map(|started| copy_blobs(&api, &runtime, started, &mut archive)).transpose()?;
        let is_kept = |entry: &&Entry| {
            ![FORMAT_KEY, BASE_KEY, blobs::owner::KEY].contains(&entry.key.as_str())
                && !copied.as_ref().is_some_and(|copied| has_lost_its_data(entry, copied))
        };
        for (number, Entry { key, value, .. }) in snapshot.entries.iter().filter(is_kept).enumerate() {
            add(&mut archive, &format!("store/{number}"), &[key.as_bytes(), b"\n", value].concat())?;
        }
        add(&mut archive, END, &[])?;
        archive.into_inner()?.finish().map(drop)
    }))
}

fn copy_blobs(
    api: &Api,
    runtime: &Handle,
    started: Instant,
    archive: &mut tar::Builder<impl Write>,
) -> io::Result<HashSet<String>> {
    let store = api.blobs.store();
    let mut copied = HashSet::new();
    for ObjectMeta { location, .. } in runtime.block_on(api.blobs.all()).map_err(io::Error::other)? {
        let blob = match runtime.block_on(store.get(&location)) {
            // No object of this backup needs content that has been unused since before it began.
            Err(object_store::Error::NotFound { .. })
                if !location.as_ref().contains("/content/")
                    || started.elapsed() < api.blobs.retention().content =>
            {
                continue;
            }
            blob => blob?,
        };
        let size = blob.meta.size;
        let bytes = SyncIoBridge::new_with_handle(StreamReader::new(blob.into_stream()), runtime.clone());
        add_from(archive, &format!("blobs/{location}"), size, bytes)?;
        copied.insert(location.to_string());
    }
    Ok(copied)
}

/// A Snapshot's data goes as soon as it is deleted, which may be while the backup runs.
fn has_lost_its_data(entry: &Entry, copied: &HashSet<String>) -> bool {
    let snapshot = entry
        .key
        .starts_with("objects/snapshots.hearth.dev/")
        .then(|| serde_json::from_slice::<Snapshot>(&entry.value).ok())
        .flatten();
    let key = |snapshot: Snapshot| {
        blobs::snapshot_key(&snapshot.namespace().unwrap_or_default(), &snapshot.uid().unwrap_or_default())
    };
    snapshot.filter(Snapshot::is_stored).is_some_and(|snapshot| !copied.contains(key(snapshot).as_ref()))
}

fn add(archive: &mut tar::Builder<impl Write>, name: &str, bytes: &[u8]) -> io::Result<()> {
    add_from(archive, name, bytes.len() as u64, bytes)
}

fn add_from(
    archive: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    bytes: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    archive.append_data(&mut header, name, bytes)
}
