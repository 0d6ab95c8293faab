//! Fetches a microVM's Snapshot from its packs. All but its memory is here before a machine starts from it.

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::arrival::Arrivals;
use super::download::{download, fill};
use super::remainder::Source;
use super::table::{CHUNK_BYTES, PACKS_AT_ONCE, Root, TABLE, Table};
use crate::disk::generation::{Generation, MEMORY};
use crate::disk::room;
use crate::threads;

/// Makes `place`. If it holds memory, that goes on arriving afterwards.
pub async fn fetch(arrivals: &Arc<Arrivals>, source: Source, root: Root, place: &Generation) -> Result<()> {
    let blobs = arrivals.blobs(&source);
    let encoded = download(&blobs, &root.table).await?;
    let partial = place.begin()?;
    let fetched = Generation(partial.path().into());
    let table_file = fetched.file(TABLE);
    let table = threads::blocking(move || {
        std::fs::write(table_file, &encoded)?;
        Table::decode(&encoded)
    })
    .await?;
    let chunk_count: usize = table.files.values().map(|layout| layout.chunks.len()).sum();
    room::require(partial.path(), (chunk_count * CHUNK_BYTES) as u64)?;

    let mut fills = Vec::new();
    for (name, layout) in &table.files {
        let file = Arc::new(File::create(fetched.file(name))?);
        file.set_len(layout.length)?;
        if name != MEMORY {
            for (pack, chunks) in layout.by_pack() {
                fills.push(fill(&blobs, file.clone(), &table.packs[pack], chunks));
            }
        }
    }
    stream::iter(fills).buffer_unordered(PACKS_AT_ONCE).try_collect::<()>().await?;

    let arrivals = arrivals.clone();
    let place = place.clone();
    threads::blocking(move || {
        if fetched.manifest()?.is_some() {
            fetched.seal()?;
            // First, so that no crash leaves memory that passes for whole.
            arrivals.add(source, &fetched, table)?;
        }
        place.commit(partial)
    })
    .await
}
