//! Ties a blob store to one store of objects. A server collects the blobs that its objects do not name, so it claims only a
//! place that is empty.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::{TryStreamExt, future};
use hearth_store::{BASE_KEY, Store};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::{Location, shape};
use crate::layout;

/// The key in both. It is in no backup, so a restored store is another store.
pub const KEY: &str = "store-id";

/// The ID of the store that these blobs belong to.
pub async fn of(blobs: &dyn ObjectStore) -> Result<Option<Bytes>> {
    match blobs.get(&Path::from(KEY)).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(Bytes::copy_from_slice(found?.bytes().await?.trim_ascii()))),
    }
}

/// A store's own ID, which it gets when it is first asked.
pub async fn id_of(store: &dyn Store) -> Result<Bytes> {
    Ok(layout::get_or_put(store, KEY, &uuid::Uuid::new_v4().to_string()).await?)
}

/// The key of some file that `counts`. Another server may be claiming the place just now, so the mark never does.
pub async fn any_file(blobs: &dyn ObjectStore, counts: impl Fn(&str) -> bool) -> Result<Option<Path>> {
    let keys = blobs.list(None).map_ok(|file| file.location);
    Ok(keys.try_filter(|key| future::ready(key.as_ref() != KEY && counts(key.as_ref()))).try_next().await?)
}

pub async fn mark(blobs: &dyn ObjectStore, id: Bytes) -> Result<()> {
    blobs.put(&Path::from(KEY), id.into()).await?;
    Ok(())
}

/// Gives the store's ID.
pub async fn claim(place: &Location, blobs: &dyn ObjectStore, store: &dyn Store) -> Result<Bytes> {
    // The first release left the blobs of a restore for the next server to claim.
    let is_just_restored = store.get(BASE_KEY).await?.is_some() && store.get(KEY).await?.is_none();
    let ours = id_of(store).await?;
    if let Some(theirs) = of(blobs).await? {
        ensure!(
            theirs == ours,
            "the blobs belong to another store of objects, so check --etcd and --blobs; a new store needs an empty place, and {place} is not one"
        );
        return Ok(ours);
    }
    if let Some(file) = any_file(blobs, |key| !is_just_restored || !shape::is_ours(key)).await? {
        bail!(
            "{place} is not empty: it holds {file}, and Hearth has not claimed it. Give --blobs an empty bucket or prefix. \
             If these are this cluster's blobs and only their file `{KEY}` is gone, write {} in that",
            ours.escape_ascii()
        );
    }
    mark(blobs, ours.clone()).await?;
    Ok(ours)
}
