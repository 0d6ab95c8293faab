//! The forms in which Snapshots are stored, this host's cache of them, and how their data is fetched.

mod archive;
pub mod arrival;
pub mod arriving;
mod cache;
mod download;
mod fetch;
pub mod pack;
mod plan;
mod remainder;
pub mod table;
pub mod upload;

use std::fs::File;
use std::io::{BufReader, Seek};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use hearth_sandbox::pipe;
use hearth_types::placement::Origin;

pub use self::cache::SnapshotCache;
use self::remainder::Source;
use crate::disk::generation::{Generation, MEMORY};
use crate::disk::room::WhileRoom;
use crate::{Node, files, threads};

/// A microVM's Snapshot in this host's cache, whose memory may still be arriving. `None` if it has been deleted.
pub async fn cached(node: &Node, namespace: &str, origin: &Origin) -> Result<Option<Generation>> {
    let place = node.snapshots.place_of(&origin.uid)?;
    let _alone = node.snapshots.fetching.lock(origin.uid.clone()).await;
    if node.arrivals.of(&place.file(MEMORY)).is_some_and(|arrival| arrival.require_intact().is_err()) {
        node.snapshots.remove(&origin.uid).await?;
    }
    // Its time says when it was last used, which keeps it from being evicted.
    if files::touch(&place.0) {
        return Ok(Some(place));
    }
    let Some(data) = download(node, namespace, origin).await? else { return Ok(None) };
    let mut first = [0];
    data.read_exact_at(&mut first, 0)?;
    if first == *b"{" {
        let root = serde_json::from_reader(BufReader::new(data)).context("its data is damaged")?;
        let source = Source { namespace: namespace.into(), name: origin.name.clone() };
        fetch::fetch(&node.arrivals, source, root, &place).await?;
    } else {
        let place = place.clone();
        threads::blocking(move || archive::unpack(data, &place)).await?;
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
