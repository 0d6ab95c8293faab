//! The forms in which Snapshots are stored, this host's cache of them, and how their data is fetched.

pub mod cache;
pub mod pack;

use std::fs::File;
use std::io::Seek;

use anyhow::Result;
use hearth_sandbox::pipe;
use hearth_types::placement::Origin;

pub use self::cache::SnapshotCache;
use crate::disk::generation::Generation;
use crate::disk::room::WhileRoom;
use crate::{Node, files, threads};

/// A microVM's Snapshot in this host's cache. `None` if it has been deleted.
pub async fn cached(node: &Node, namespace: &str, origin: &Origin) -> Result<Option<Generation>> {
    let place = node.snapshots.place_of(&origin.uid)?;
    let _alone = if place.0.exists() { None } else { Some(node.snapshots.fetching.lock().await) };
    // Its time says when it was last used, which keeps it from being evicted.
    if !files::touch(&place.0) {
        let Some(data) = download(node, namespace, origin).await? else { return Ok(None) };
        let place = place.clone();
        threads::blocking(move || cache::unpack(data, &place)).await?;
    }
    Ok(Some(place))
}

/// A Snapshot's data from the blob store. `None` if it has been deleted.
pub async fn download(node: &Node, namespace: &str, origin: &Origin) -> Result<Option<File>> {
    let data = match node.client.get_snapshot(namespace, &origin.name, &origin.uid).await {
        Err(error) if error.code() == "not_found" => return Ok(None),
        data => data?,
    };
    let mut file = node.images.scratch_file()?;
    Ok(Some(
        pipe::consume(data, move |from| {
            pipe::copy(&mut WhileRoom::new(from, file.try_clone()?), &mut file)
                .and_then(|_| file.rewind())
                .map(|()| file)
        })
        .await?,
    ))
}
