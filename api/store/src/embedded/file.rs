//! The embedded store's file: a redb database with a table of entries and the current revision.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::{Bytes, BytesMut};
use hearth_disk::reserve;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::{Batch, Commit, Entry, PIECE_ENTRIES, Result, Revision, StoreError, Txn};

/// Each key's revision and value.
const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
const REVISION: TableDefinition<(), u64> = TableDefinition::new("revision");

/// The server caches every object itself.
const PAGE_CACHE_BYTES: usize = 2 << 20;

/// Set aside after the end of the file, so that deletes and reports go through while something else keeps the disk full.
const ROOM_BYTES: u64 = 4 << 20;

/// The values of a scan share blocks of this size, since there may be a million of them.
const BLOCK_BYTES: usize = 64 << 10;

type Attempt<T> = Result<T, redb::Error>;

pub struct File {
    path: PathBuf,
    /// After an I/O error, such as a full disk, redb refuses all work until it is opened again.
    database: Option<Database>,
    /// How long the file was when room was last set aside for it.
    length_with_room: Option<u64>,
}

impl File {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), database: None, length_with_room: None }
    }

    pub fn revision(&mut self) -> Result<Revision> {
        self.with(|database| current(&database.begin_read()?.open_table(REVISION)?))
    }

    pub fn get(&mut self, key: &str) -> Result<Option<Entry>> {
        self.with(|database| {
            let entries = database.begin_read()?.open_table(ENTRIES)?;
            let Some(row) = entries.get(key)? else { return Ok(None) };
            let (revision, value) = row.value();
            Ok(Some(Entry {
                key: key.into(),
                value: Bytes::copy_from_slice(value),
                revision: Revision(revision),
            }))
        })
    }

    pub fn scan(&mut self, mut take: impl FnMut(Vec<Entry>)) -> Result<Revision> {
        self.with(|database| {
            let read = database.begin_read()?;
            let table = read.open_table(ENTRIES)?;
            let mut entries = Vec::new();
            let mut block = BytesMut::new();
            for row in table.iter()? {
                let (key, row) = row?;
                let (revision, value) = row.value();
                if block.capacity() < value.len() {
                    block = BytesMut::with_capacity(BLOCK_BYTES.max(value.len()));
                }
                block.extend_from_slice(value);
                let value = block.split().freeze();
                entries.push(Entry { key: key.value().into(), value, revision: Revision(revision) });
                if entries.len() == PIECE_ENTRIES {
                    take(std::mem::take(&mut entries));
                }
            }
            take(entries);
            current(&read.open_table(REVISION)?)
        })
    }

    /// Runs the transactions in order, and syncs once. Returns each one's outcome, and what changed.
    pub fn commit(&mut self, txns: &[Txn]) -> Result<(Vec<Commit>, Vec<Batch>)> {
        let mut started_at = None;
        let committed = self.with(|database| {
            let write = database.begin_write()?;
            let mut entries = write.open_table(ENTRIES)?;
            let mut counter = write.open_table(REVISION)?;
            let mut revision = current(&counter)?;
            // An attempt that ran out of room may have reached the disk all the same, and must not be made twice.
            if *started_at.get_or_insert(revision) != revision {
                return Err(std::io::Error::other("the disk filled up during a commit").into());
            }
            let mut outcomes = Vec::new();
            let mut batches = Vec::new();
            for txn in txns {
                if !holds(&entries, txn)? {
                    outcomes.push(Commit::Conflict(revision));
                    continue;
                }
                let mut batch = Batch { revision: Revision(revision.0 + 1), changes: Vec::new() };
                for change in &txn.changes {
                    match &change.value {
                        Some(value) => drop(entries.insert(&*change.key, (batch.revision.0, &value[..]))?),
                        None if entries.remove(&*change.key)?.is_some() => {}
                        None => continue,
                    }
                    batch.changes.push(change.clone());
                }
                if !batch.changes.is_empty() {
                    revision = batch.revision;
                    batches.push(batch);
                }
                outcomes.push(Commit::Done(revision));
            }
            counter.insert((), revision.0)?;
            drop((entries, counter));
            if batches.is_empty() {
                write.abort()?
            } else {
                write.commit()?
            }
            Ok((outcomes, batches))
        })?;
        self.keep_room();
        Ok(committed)
    }

    fn keep_room(&mut self) {
        let length = self.path.metadata().ok().map(|file| file.len());
        // A filesystem that cannot do this is not asked again. The data folder's reserve has to do there.
        if length != self.length_with_room && reserve::set_aside_for(&self.path, ROOM_BYTES).unwrap_or(true) {
            self.length_with_room = length;
        }
    }

    fn with<T>(&mut self, mut work: impl FnMut(&Database) -> Attempt<T>) -> Result<T> {
        loop {
            match self.attempt(&mut work) {
                Ok(result) => return Ok(result),
                Err(redb::Error::Io(error))
                    if reserve::is_out_of_room(&error) && reserve::make_room(&self.path) => {}
                Err(error) => {
                    return Err(StoreError::Unavailable(format!("{}: {error}", self.path.display())));
                }
            }
        }
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&Database) -> Attempt<T>) -> Attempt<T> {
        let database = self.database.take().map_or_else(|| open(&self.path), Ok)?;
        let result = work(&database)?;
        self.database = Some(database);
        Ok(result)
    }
}

fn open(path: &Path) -> Attempt<Database> {
    // redb would create it readable by everyone.
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let database = Database::builder().set_cache_size(PAGE_CACHE_BYTES).create(path)?;
    if database.begin_read()?.list_tables()?.next().is_none() {
        let write = database.begin_write()?;
        drop((write.open_table(ENTRIES)?, write.open_table(REVISION)?));
        write.commit()?;
        // The file's name must be as durable as what it holds.
        std::fs::File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()?;
    }
    Ok(database)
}

fn current(counter: &impl ReadableTable<(), u64>) -> Attempt<Revision> {
    Ok(Revision(counter.get(())?.map_or(1, |revision| revision.value())))
}

fn holds(entries: &impl ReadableTable<&'static str, (u64, &'static [u8])>, txn: &Txn) -> Attempt<bool> {
    for (key, expected) in &txn.checks {
        if entries.get(&**key)?.map(|row| Revision(row.value().0)) != *expected {
            return Ok(false);
        }
    }
    for (key, expected) in &txn.value_checks {
        if entries.get(&**key)?.is_none_or(|row| row.value().1 != expected) {
            return Ok(false);
        }
    }
    Ok(true)
}
