//! Keeps the certificates that stand in for bad ones across a restart, since the cluster has them no more.
//!
//! They are a list of Secrets in one file that only its owner can read. It exists only while there are any.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Secret;
use tempfile::NamedTempFile;
use tokio::sync::watch;

const FILE: &str = "last-good-certificates.json";

pub async fn load(folder: &Path) -> Vec<Secret> {
    let path = folder.join(FILE);
    match tokio::fs::read(&path).await.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
        Ok(secrets) => secrets,
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => {
            tracing::warn!("cannot read {}: {error}", path.display());
            Vec::new()
        }
    }
}

/// A task of its own, so that a slow disk holds up no request.
pub async fn keep_saved(folder: PathBuf, mut stand_ins: watch::Receiver<Vec<Secret>>) {
    while stand_ins.changed().await.is_ok() {
        let secrets = stand_ins.borrow_and_update().clone();
        let folder = folder.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || save(&folder, &secrets)).await {
            tracing::warn!("cannot update {FILE}: {error}");
        }
    }
}

fn save(folder: &Path, secrets: &[Secret]) -> io::Result<()> {
    if secrets.is_empty() {
        return std::fs::remove_file(folder.join(FILE));
    }
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(secrets)?)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE))?;
    Ok(())
}
