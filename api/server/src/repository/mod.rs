//! The backups of one Volume: a repository of restic's format in the blob store, kept by rustic. Later releases must read it.
//!
//! A snapshot has one file, the Volume's archive, and its description is a [`Subject`]. The repository's key is derived from the
//! cluster's key and the repository's place, and is stored nowhere. So no other cluster or namespace can read it.
//!
//! Several servers may work on one repository with no lock: data that is no longer needed is marked, and goes a day later.

mod backend;
mod source;
#[cfg(test)]
mod tests;
mod turns;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use hearth_sandbox::pipe;
use hearth_types::backup::{Backup, Keep, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use object_store::ObjectStoreExt;
use rustic_core::jiff::Zoned;
use rustic_core::jiff::tz::TimeZone;
use rustic_core::repofile::{MasterKey, SnapshotFile, SnapshotId};
use rustic_core::{
    BackupOptions, ConfigOptions, Credentials, KeepOptions, KeyOptions, OpenStatus, PruneOptions,
    RepositoryBackends, RepositoryOptions, RusticError,
};
use tokio::task::spawn_blocking;

use self::backend::Backend;
use self::source::{ARCHIVE, Source};
pub use self::turns::{Turn, Turns};
use crate::blobs::{Blobs, Space};
use crate::keys::Seal;

const ID_CHARS: usize = 12;
/// An upload that is older was left behind by its client.
const IMPORT_LIFETIME: Duration = Duration::from_secs(24 * 3600);

type Opened = rustic_core::Repository<OpenStatus>;

#[derive(Clone)]
pub struct Repository {
    backend: Backend,
    key: MasterKey,
}

impl Repository {
    /// It does no I/O.
    pub fn of(blobs: &Blobs, seal: &Seal, space: &Space, volume: &str) -> Self {
        let place = space.backups(volume);
        let bytes = seal.repository_key(place.as_ref());
        let mut key = MasterKey::new();
        key.encrypt = bytes[..32].into();
        key.mac.k = bytes[32..48].into();
        key.mac.r = bytes[48..].into();
        Self { backend: Backend::new(blobs.clone(), place), key }
    }

    /// The oldest is first.
    pub async fn list(&self) -> Result<Vec<Backup>> {
        let this = self.clone();
        spawn_blocking(move || {
            let Some(opened) = this.open(this.backend.clone())? else { return Ok(Vec::new()) };
            Ok(snapshots(&opened)?.into_iter().map(|(_, backup)| backup).collect())
        })
        .await?
    }

    /// No backup appears unless `archive` has come to its end, and all of it is stored.
    pub async fn add(
        &self,
        subject: Subject,
        archive: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Backup> {
        let (source, feeding) = Source::fed_by(archive);
        let this = self.clone();
        let mut storing = spawn_blocking(move || this.store(&subject, &source));
        tokio::select! {
            stored = &mut storing => stored?,
            () = feeding => storing.await?,
        }
    }

    fn store(&self, subject: &Subject, source: &Source) -> Result<Backup> {
        let backend = self.backend.for_backup(source.verdict());
        let opened = match self.open(backend.clone())? {
            Some(opened) => opened,
            None => self.create(backend)?,
        };
        let snapshot = SnapshotFile {
            time: now(),
            description: Some(serde_json::to_string(subject)?),
            ..Default::default()
        };
        let mut options = BackupOptions::default();
        // The archive has no time or size by which it could be found unchanged.
        options.parent_opts.force = true;
        let indexed = opened.to_indexed_ids().map_err(explain)?;
        let stored = indexed.archive(&options, source, snapshot, &[ARCHIVE.into()]);
        if let Some(why) = source.verdict().failure() {
            return Err(anyhow!(why));
        }
        describe(&stored.map_err(explain)?).context("the backup has no summary")
    }

    /// The archive of one backup. Each part of it is checked before it is given. `turn` is held meanwhile.
    pub fn read(&self, id: String, turn: Turn) -> impl Stream<Item = io::Result<Bytes>> + Send + use<> {
        let this = self.clone();
        pipe::produce(move |mut out| {
            let _turn = turn;
            let mut dump = || {
                let opened = this.open(this.backend.clone())?.context("it has no backups")?;
                let tree = find(&opened, &id)?.tree;
                let indexed = opened.to_indexed().map_err(explain)?;
                let archive = indexed.node_from_path(tree, Path::new(ARCHIVE)).map_err(explain)?;
                indexed.dump(&archive, &mut out).map_err(explain)
            };
            dump().map_err(|error| io::Error::other(format!("cannot read the backup {id}: {error:#}")))
        })
    }

    /// Forgets the backups that `keep` does not want. Without it, all are wanted.
    pub async fn thin_out(&self, keep: Option<Keep>) -> Result<()> {
        self.forget_some(move |opened| unwanted(snapshots(opened)?, keep, &now())).await
    }

    pub async fn forget(&self, id: String) -> Result<()> {
        self.forget_some(move |opened| Ok(vec![find(opened, &id)?.id])).await
    }

    async fn forget_some(
        &self,
        choose: impl FnOnce(&Opened) -> Result<Vec<SnapshotId>> + Send + 'static,
    ) -> Result<()> {
        let this = self.clone();
        spawn_blocking(move || {
            let Some(opened) = this.open(this.backend.clone())? else { return Ok(()) };
            opened.delete_snapshots(&choose(&opened)?).map_err(explain)?;
            let options = PruneOptions::default();
            let plan = opened.prune_plan(&options).map_err(explain)?;
            opened.prune(&options, plan).map_err(explain)
        })
        .await?
    }

    /// Removes every file of it. If that is cut short, no backup is left that lacks its data.
    pub async fn erase(&self) -> Result<()> {
        let Backend { blobs, place, .. } = &self.backend;
        for part in ["snapshots", "index", "data"] {
            let files: Vec<_> = blobs.store().list(Some(&place.clone().join(part))).try_collect().await?;
            for file in files {
                blobs.store().delete(&file.location).await?;
            }
        }
        match blobs.store().delete(&place.clone().join("config")).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => Ok(deleted?),
        }
    }

    /// `None` if it has not been made.
    fn open(&self, backend: Backend) -> Result<Option<Opened>> {
        let closed = closed(backend)?;
        if closed.config_id().map_err(explain)?.is_none() {
            return Ok(None);
        }
        closed.open(&Credentials::Masterkey(self.key.clone())).map(Some).map_err(explain)
    }

    fn create(&self, backend: Backend) -> Result<Opened> {
        let mut options = ConfigOptions::default();
        // The server holds a few packs in memory for each backup that it takes.
        options.set_datapack_size = Some("16MiB".parse().map_err(anyhow::Error::msg)?);
        options.set_datapack_growfactor = Some(0);
        let credentials = Credentials::Masterkey(self.key.clone());
        closed(backend)?.init(&credentials, &KeyOptions::default(), &options).map_err(explain)
    }
}

fn closed(backend: Backend) -> Result<rustic_core::Repository<()>> {
    let options = RepositoryOptions::default().no_cache(true);
    rustic_core::Repository::new(&options, &RepositoryBackends::new(Arc::new(backend), None)).map_err(explain)
}

fn now() -> Zoned {
    rustic_core::jiff::Timestamp::now().to_zoned(TimeZone::UTC)
}

/// In one line. Its own text takes a page.
fn explain(error: impl AsRef<RusticError>) -> anyhow::Error {
    let line = error.as_ref().display_log();
    anyhow!("{}", line.trim_start_matches("Error: ").replace(" (kind: related to the backend)", ""))
}

/// `None` for a snapshot that someone else has put there.
fn describe(snapshot: &SnapshotFile) -> Option<Backup> {
    let summary = snapshot.summary.as_ref()?;
    Some(Backup {
        id: snapshot.id.to_hex().as_str()[..ID_CHARS].into(),
        time: Time(Timestamp::from_second(snapshot.time.timestamp().as_second()).ok()?),
        bytes: summary.total_bytes_processed,
        added_bytes: summary.data_added_packed,
        subject: serde_json::from_str(snapshot.description.as_ref()?).ok()?,
    })
}

/// The oldest is first.
fn snapshots(opened: &Opened) -> Result<Vec<(SnapshotFile, Backup)>> {
    let mut all = opened.get_all_snapshots().map_err(explain)?;
    all.sort();
    Ok(all.into_iter().filter_map(|snapshot| describe(&snapshot).map(|backup| (snapshot, backup))).collect())
}

fn find(opened: &Opened, id: &str) -> Result<SnapshotFile> {
    let mut found = snapshots(opened)?;
    found.retain(|(_, backup)| backup.id == id);
    ensure!(found.len() == 1, "there is no backup {id}");
    Ok(found.remove(0).0)
}

/// An import takes no backup's place.
fn unwanted(all: Vec<(SnapshotFile, Backup)>, keep: Option<Keep>, now: &Zoned) -> Result<Vec<SnapshotId>> {
    let mut unwanted = Vec::new();
    let mut backups = Vec::new();
    for (snapshot, backup) in all {
        if !backup.subject.is_import {
            backups.push(snapshot);
        } else if snapshot.time.timestamp() + IMPORT_LIFETIME < now.timestamp() {
            unwanted.push(snapshot.id);
        }
    }
    let Some(keep) = keep else { return Ok(unwanted) };
    let mut options = KeepOptions::default();
    options.keep_last = Some(keep.last.max(1).into());
    options.keep_hourly = Some(keep.hourly.into());
    options.keep_daily = Some(keep.daily.into());
    options.keep_weekly = Some(keep.weekly.into());
    options.keep_monthly = Some(keep.monthly.into());
    let judged = options.apply(backups, now).map_err(explain)?;
    unwanted.extend(judged.into_iter().filter(|judged| !judged.keep).map(|judged| judged.snapshot.id));
    Ok(unwanted)
}
