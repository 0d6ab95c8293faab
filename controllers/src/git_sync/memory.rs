//! A GitSync's last good commit outlasts a restart, and an edit that leaves its source as it is.
//!
//! The status says which commit that is. Its objects are in a file of the server that applied it, named by the GitSync's
//! UID, so the remote need not be there. That file is only a copy: a server that lacks it fetches the commit by its ID.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use hearth_manifests::Origin;
use hearth_types::GitSync;
use hearth_types::git_sync::Commit;
use hearth_types::image::Git;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::Shared;
use super::revision::Revision;
use super::source::{self, Fetched};

#[derive(Serialize, Deserialize)]
struct Remembered {
    source: Git,
    commit: Commit,
    documents: Vec<Document>,
}

#[derive(Serialize, Deserialize)]
struct Document {
    file: String,
    line: usize,
    object: Value,
}

/// What decides which objects a commit has.
pub fn source_of(sync: &GitSync) -> Git {
    Git { secret_ref: None, ..sync.spec.git() }
}

/// A disk that is full does not keep a commit from being applied.
pub async fn remember(folder: &Path, sync: &GitSync, revision: &Revision) {
    let mut documents = Vec::new();
    for wanted in revision.objects.values() {
        let Origin { file, line } = wanted.declared.origin.clone();
        documents.push(Document { file, line, object: wanted.declared.object.clone() });
    }
    let remembered = Remembered { source: source_of(sync), commit: revision.commit.clone(), documents };
    let path = folder.join(sync.uid().unwrap_or_default());
    let folder = folder.to_owned();
    let write = move || -> io::Result<NamedTempFile> {
        fs::create_dir_all(&folder)?;
        // Only its owner can read it, as it may hold Secrets.
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(&serde_json::to_vec(&remembered)?)?;
        file.as_file().sync_all()?;
        Ok(file)
    };
    let Ok(written) = spawn_blocking(write).await else { return };
    // Here and not on that thread, which goes on when a deleted GitSync's worker is cut off.
    if let Err(error) = written.and_then(|file| Ok(file.persist(path)?)) {
        tracing::warn!("GitSync {}: cannot keep a copy of its commit: {error}", sync.name_any());
    }
}

/// The commit `id`, if it is to be had. `unmerged` is as in [`source::fetch`].
pub async fn recall(
    shared: Arc<Shared>,
    sync: Arc<GitSync>,
    id: String,
    unmerged: Option<String>,
) -> Option<Fetched> {
    let path = shared.settings.memory.join(sync.uid()?);
    let read = move || serde_json::from_slice::<Remembered>(&fs::read(path).ok()?).ok();
    if let Ok(Some(Remembered { source, commit, documents })) = spawn_blocking(read).await
        && commit.id == id
        && source == source_of(&sync)
    {
        let located = |Document { file, line, object }| (Origin { file, line }, object);
        let documents = Ok(documents.into_iter().map(located).collect());
        return Some(Fetched { listing: Vec::new(), commit, documents });
    }
    let mut at_commit = GitSync::clone(&sync);
    at_commit.spec.reference = Some(id);
    source::fetch(shared, at_commit.into(), None, HashSet::new(), unmerged).await.ok()?
}

pub async fn forget_all_but(folder: &Path, uids: HashSet<String>) {
    let Ok(mut entries) = tokio::fs::read_dir(folder).await else { return };
    while let Ok(Some(entry)) = entries.next_entry().await {
        if !uids.contains(&*entry.file_name().to_string_lossy()) {
            let _ = tokio::fs::remove_file(entry.path()).await;
        }
    }
}
