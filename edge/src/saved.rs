//! A table on disk, from which an edge starts if no API server answers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hearth_disk::Survives;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long a new edge waits for the API server before it goes by what was saved.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// An older table is not used, since its addresses may be other machines' by now.
const GOOD_FOR: Duration = Duration::from_secs(600);
const RENEWAL: Duration = Duration::from_secs(120);
/// Between two writes.
const PAUSE: Duration = Duration::from_secs(1);

pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let age = path.metadata().ok()?.modified().ok()?.elapsed().ok()?;
    serde_json::from_slice(&std::fs::read(path).ok()?).ok().filter(|_| age < GOOD_FOR)
}

/// Runs without end. `table` gives `None` while there is nothing complete to save. It may hold tokens and keys.
pub async fn keep<T: Serialize>(
    path: PathBuf,
    mut changes: watch::Receiver<()>,
    table: impl Fn() -> Option<T>,
) {
    let mut written = None;
    loop {
        let is_renewal = timeout(RENEWAL, changes.changed()).await.is_err();
        let Some(bytes) = table().and_then(|table| serde_json::to_vec(&table).ok()) else { continue };
        let digest = Some(hearth_types::Digest::of(&bytes));
        if is_renewal || digest != written {
            let path = path.clone();
            // A slow disk holds up no request. What cannot be brought up to date must not be started from.
            let write = move || {
                hearth_disk::replace(&path, &bytes, 0o600, Survives::Kill)
                    .inspect_err(|_| drop(std::fs::remove_file(&path)))
            };
            written = digest;
            if !matches!(tokio::task::spawn_blocking(write).await, Ok(Ok(()))) {
                written = None;
            }
        }
        sleep(PAUSE).await;
    }
}
