//! The version of what the store holds, which is checked before anything else is read or written.

use crate::{Commit, Result, Store, StoreError, Txn};

/// The key that holds the version, as decimal text.
pub const FORMAT_KEY: &str = "format";
/// Raising this takes a migration from every earlier version.
pub const FORMAT_VERSION: u32 = 1;

/// In place of the version, until a restore has written all that it has.
pub const RESTORING: &str = "restoring";

/// Marks a new store with our format, and refuses one that has another.
pub async fn ensure_format(store: &dyn Store) -> Result<()> {
    let ours = FORMAT_VERSION.to_string();
    loop {
        match store.get(FORMAT_KEY).await? {
            Some(entry) if entry.value == ours => return Ok(()),
            Some(entry) if entry.value == RESTORING => return Err(StoreError::HalfRestored),
            Some(entry) => return Err(StoreError::Format { found: entry.value.escape_ascii().to_string() }),
            None => {
                let mark = Txn::default().check(FORMAT_KEY, None).put(FORMAT_KEY, ours.clone());
                if let Commit::Done(_) = store.commit(mark).await? {
                    return Ok(());
                }
            }
        }
    }
}
