//! The size of a disk or Volume that is a plain folder. Beside such a folder NAME, the file `NAME.size` has the most that it may take.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hearth_types::Quantity;

use super::{Storage, with_leeway};
use crate::files::{self, Survives};
use crate::threads;

fn limit_file(storage: &Storage) -> PathBuf {
    storage.folder().with_extension("size")
}

/// `None` for one that is a filesystem, or whose container an earlier release has started.
pub fn limit_of(storage: &Storage) -> Option<u64> {
    fs::read_to_string(limit_file(storage)).ok().filter(|_| !storage.has_limit())?.parse().ok()
}

/// Before a container gets the folder. One that was over its size before it was ever measured may stay so.
pub(super) async fn admit(storage: &Storage, size: u64) -> Result<()> {
    let used = files::measure(&storage.folder()).await?;
    let earlier = limit_of(storage);
    let limit = size.max(earlier.unwrap_or(with_leeway(used)));
    let [held, allowed] = [used, limit].map(|bytes| Quantity::from_bytes(bytes >> 20 << 20));
    ensure!(
        used <= limit,
        "it holds {held}, and may hold {allowed}; raise a Volume's size, or delete the Machine"
    );
    if earlier == Some(limit) {
        return Ok(());
    }
    let file = limit_file(storage);
    threads::blocking(move || files::replace(&file, limit.to_string().as_bytes(), 0o600, Survives::Kill))
        .await
}
