//! Checks a backup, and restores it into an empty store.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hearth_sandbox::pipe::CHUNK_BYTES;
use hearth_store::{BASE_KEY, Commit, FORMAT_KEY, FORMAT_VERSION, RESTORING, Store, Txn};
use k8s_openapi::jiff::Timestamp;
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use super::{END, KEY_FILES, MANIFEST, Manifest};
use crate::blobs::{Location, owner, shape};
use crate::config::Backend;
use crate::keys;
use crate::restored;

/// Within what etcd takes in one transaction by default.
const BATCH_KEYS: usize = 100;
const BATCH_BYTES: usize = 1 << 20;
const STORE_IN_USE: &str =
    "the store already holds a cluster; restore into an empty one, and keep this one until that works";

#[derive(Default, Serialize)]
pub struct Summary {
    pub revision: u64,
    pub objects: usize,
    pub blobs: usize,
    #[serde(skip)]
    keys: Vec<(&'static str, String)>,
}

impl Summary {
    pub(super) fn key(&self, file: &str) -> Option<&str> {
        self.keys.iter().find(|(name, _)| *name == file).map(|(_, text)| text.as_str())
    }
}

/// Where a backup is restored to.
pub(super) struct Target<'a> {
    pub folder: &'a Path,
    pub backend: &'a Backend,
    pub place: &'a Location,
    pub takes_blobs_over: bool,
}

/// Visits each key of the store, and its value.
pub(super) fn each_entry(file: &Path, mut visit: impl FnMut(&str, Vec<u8>)) -> Result<()> {
    each_member(file, |name, member| {
        if name.starts_with("store/") {
            let (key, value) = entry(member)?;
            visit(&key, value);
        }
        Ok(())
    })
}

fn each_member(file: &Path, mut visit: impl FnMut(&str, &mut dyn Read) -> Result<()>) -> Result<()> {
    let mut archive = tar::Archive::new(zstd::Decoder::new(File::open(file)?)?);
    for member in archive.entries()? {
        let mut member = member?;
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        visit(&name, &mut member)?;
    }
    // The checksum comes last.
    Ok(io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)?)
}

/// Reads all of it, and fails unless it is whole and of a format that this release has.
pub fn verify(file: &Path) -> Result<Summary> {
    let mut summary = Summary::default();
    let mut format = None;
    let mut has_end = false;
    let read = each_member(file, |name, member| {
        match name.split_once('/').unwrap_or((name, "")) {
            (MANIFEST, _) => {
                let manifest: Manifest = serde_json::from_reader(member)?;
                summary.revision = manifest.revision;
                format = Some(manifest.format);
            }
            ("keys", name) => summary.keys.extend(
                KEY_FILES.into_iter().find(|known| *known == name).zip(Some(io::read_to_string(member)?)),
            ),
            ("blobs", key) => summary.blobs += usize::from(shape::is_ours(key)),
            ("store", _) => summary.objects += usize::from(entry(member)?.0.starts_with("objects/")),
            _ => has_end = name == END,
        }
        Ok(())
    });
    if let Some(format) = format.filter(|format| *format != FORMAT_VERSION) {
        bail!(
            "{} has format {format}, and this release reads format {FORMAT_VERSION}; run a newer Hearth",
            file.display()
        );
    }
    read.with_context(|| format!("{} is not a whole backup", file.display()))?;
    ensure!(
        format.is_some() && has_end && summary.keys.len() == KEY_FILES.len(),
        "{} is not a whole backup",
        file.display()
    );
    Ok(summary)
}

fn entry(member: &mut dyn Read) -> Result<(String, Vec<u8>)> {
    let mut key = Vec::new();
    member.read_to_end(&mut key)?;
    let value = key.split_off(key.iter().position(|byte| *byte == b'\n').context("an entry has no key")? + 1);
    key.pop();
    Ok((String::from_utf8(key)?, value))
}

/// It blocks, and does its I/O on `runtime`. If it is cut short, no server opens the store, and it can be run again.
pub fn restore(
    runtime: &Handle,
    file: &Path,
    folder: &Path,
    backend: &Backend,
    place: &Location,
    takes_blobs_over: bool,
) -> Result<Summary> {
    restore_with(runtime, file, &Target { folder, backend, place, takes_blobs_over }, |_, value| Some(value))
}

/// `adjust` gives what to store under a key, if anything.
pub(super) fn restore_with(
    runtime: &Handle,
    file: &Path,
    target: &Target<'_>,
    adjust: impl Fn(&str, Vec<u8>) -> Option<Vec<u8>>,
) -> Result<Summary> {
    let Target { folder, backend, place, takes_blobs_over } = *target;
    let summary = verify(file)?;
    for (name, text) in summary.keys.iter().filter(|(name, _)| name.ends_with(".key")) {
        let is_other = std::fs::read_to_string(folder.join(name)).is_ok_and(|found| found != *text);
        ensure!(
            !is_other,
            "{} has the keys of another cluster; restore into a new --data-dir",
            folder.display()
        );
    }
    let store = backend.open()?;
    let blobs = Arc::<dyn ObjectStore>::from(runtime.block_on(place.open())?);
    runtime.block_on(async {
        let format = store.get(FORMAT_KEY).await?;
        ensure!(format.is_none_or(|format| format.value == RESTORING), STORE_IN_USE);
        if !takes_blobs_over {
            require_free(place, &*blobs, &*store).await?;
        }
        begin(&*store).await?;
        owner::mark(&*blobs, owner::id_of(&*store).await?).await
    })?;
    for (name, text) in &summary.keys {
        keys::write_private(&folder.join(name), text)?;
    }

    let now = Timestamp::now();
    let mut batch = Txn::default();
    let mut keys = 0;
    let mut bytes = 0;
    each_member(file, |name, member| {
        match name.split_once('/') {
            // A backup may hold other people's files from the same bucket, which are not ours to put back.
            Some(("blobs", key)) if shape::is_ours(key) => runtime.block_on(put(
                BufWriter::new(blobs.clone(), object_store::path::Path::parse(key)?),
                member,
            ))?,
            Some(("store", _)) => {
                let (key, value) = entry(member)?;
                let Some(value) = adjust(&key, value) else { return Ok(()) };
                let value = restored::marked(&key, &value, now).unwrap_or(value);
                if keys == BATCH_KEYS || (keys > 0 && bytes + value.len() > BATCH_BYTES) {
                    runtime.block_on(store.commit(std::mem::take(&mut batch)))?;
                    keys = 0;
                    bytes = 0;
                }
                keys += 1;
                bytes += value.len();
                batch = std::mem::take(&mut batch).put(key, value);
            }
            _ => {}
        }
        Ok(())
    })?;
    let base = restored::base_after(summary.revision);
    runtime.block_on(
        store.commit(batch.put(BASE_KEY, base.to_string()).put(FORMAT_KEY, FORMAT_VERSION.to_string())),
    )?;
    Ok(summary)
}

/// Fails unless the place is empty, or is that of a restore into this store which was cut short.
async fn require_free(place: &Location, blobs: &dyn ObjectStore, store: &dyn Store) -> Result<()> {
    if let Some(theirs) = owner::of(blobs).await? {
        ensure!(
            store.get(owner::KEY).await?.is_some_and(|ours| ours.value == theirs),
            "the blobs belong to another store; restore to other --blobs, or say --replace-blobs, and lose those that are newer than the backup"
        );
    } else if let Some(file) = owner::any_file(blobs, |_| true).await? {
        bail!(
            "{place} is not empty: it holds {file}; restore to an empty bucket or prefix, or say --replace-blobs"
        );
    }
    Ok(())
}

/// Claims an empty store, or empties one that an earlier restore left half done.
async fn begin(store: &dyn Store) -> Result<()> {
    let Some(format) = store.get(FORMAT_KEY).await? else {
        ensure!(
            matches!(
                store.commit(Txn::default().check(FORMAT_KEY, None).put(FORMAT_KEY, RESTORING)).await?,
                Commit::Done(_)
            ),
            STORE_IN_USE
        );
        return Ok(());
    };
    ensure!(format.value == RESTORING, STORE_IN_USE);
    for entries in store.snapshot().await?.entries.chunks(BATCH_KEYS) {
        let left = entries.iter().filter(|entry| entry.key != FORMAT_KEY && entry.key != owner::KEY);
        store.commit(left.fold(Txn::default(), |txn, entry| txn.delete(&entry.key))).await?;
    }
    Ok(())
}

async fn put(mut blob: BufWriter, from: &mut dyn Read) -> Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let count @ 1.. = from.read(&mut buffer)? {
        blob.write_all(&buffer[..count]).await?;
    }
    Ok(blob.shutdown().await?)
}
