//! `hearth backup` and `hearth restore`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hearth_server::backup;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::host::data::{DataFolder, Lock};
use crate::host::storage::Storage;
use crate::objects::Connection;
use crate::output::{self, say};

#[derive(clap::Args)]
pub struct Backup {
    /// Where to write it. It holds every key and Secret of the cluster
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

impl Backup {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let unwritable = || format!("cannot write {}", self.file.display());
        // An earlier backup of the same name stays until this one is known to be whole.
        let folder =
            self.file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
        let mut chunks = cluster.hearth.backup().await?;
        let spinner = output::spinner("Backing up");
        let mut bytes = 0;
        while let Some(chunk) =
            chunks.try_next().await.context("the backup broke off; the server's log may say why")?
        {
            file.write_all(&chunk).with_context(unwritable)?;
            bytes += chunk.len() as u64;
            spinner.set_message(format!("Backing up: {}", indicatif::HumanBytes(bytes)));
        }
        file.as_file().sync_all().with_context(unwritable)?;
        let summary = backup::verify(file.path())?;
        file.persist(&self.file).with_context(unwritable)?;
        std::fs::File::open(folder)?.sync_all()?;
        drop(spinner);
        say(format_args!(
            "{} has {} objects, {} blobs and the cluster's keys. The data of Volumes is not in it; `hearth volume backup` saves that.",
            self.file.display(),
            summary.objects,
            summary.blobs
        ))?;
        Ok(json!(summary))
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `hearth backup` wrote
    file: PathBuf,
    #[command(flatten)]
    data: DataFolder,
    #[command(flatten)]
    storage: Storage,
    /// Take over a place for blobs that is not empty. Hearth's blobs there that are newer than the backup are then deleted
    #[arg(long)]
    replace_blobs: bool,
}

impl Restore {
    pub async fn run(self) -> Result<Value> {
        let folder = self.data.ensure()?;
        let runtime = Handle::current();
        let spinner = output::spinner("Restoring");
        Lock::hold_until_exit(&folder)?;
        let backend = self.storage.backend(&folder)?;
        let blobs = self.storage.blobs(&folder);
        let summary = tokio::task::spawn_blocking(move || {
            backup::restore(&runtime, &self.file, &folder, &backend, &blobs, self.replace_blobs)
        })
        .await??;
        drop(spinner);
        say(format_args!(
            "{} objects and {} blobs are in {}. Start a server with the same flags.",
            summary.objects,
            summary.blobs,
            self.storage.name()
        ))?;
        Ok(json!(summary))
    }
}
