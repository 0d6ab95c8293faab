//! Ties a blob store to one store of objects. A server collects the blobs that its objects do not name, so with another
//! store's blobs it would delete them all.

use anyhow::{Result, ensure};
use hearth_store::{Store, Txn};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

/// The key in both. It is in no backup, so a restored store is another store.
pub const KEY: &str = "store-id";

/// The ID of the store that these blobs belong to.
pub async fn of(blobs: &dyn ObjectStore) -> Result<Option<bytes::Bytes>> {
    match blobs.get(&Path::from(KEY)).await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(found?.bytes().await?)),
    }
}

pub async fn claim(blobs: &dyn ObjectStore, store: &dyn Store) -> Result<()> {
    let ours = loop {
        match store.get(KEY).await? {
            Some(entry) => break entry.value,
            None => drop(
                store
                    .commit(Txn::default().check(KEY, None).put(KEY, uuid::Uuid::new_v4().to_string()))
                    .await?,
            ),
        }
    };
    match of(blobs).await? {
        None => drop(blobs.put(&Path::from(KEY), ours.into()).await?),
        Some(theirs) => ensure!(
            theirs == ours,
            "the blobs belong to another store of objects, so check --etcd and --blobs; if that store is gone for good, remove `{KEY}` from among the blobs, and those that nothing names will be deleted"
        ),
    }
    Ok(())
}
