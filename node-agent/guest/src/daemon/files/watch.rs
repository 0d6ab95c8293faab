//! Watches of folders. The kernel queues their events, and they are read only when a client asks.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path as Route, Query, State};
use hearth_sandbox::archive::STAGED_PREFIX;
use hearth_sandbox::files::{Change, ChangeKind, Changes, Watch};
use hearth_sandbox::limits::{WATCH_WAIT, WATCHES};
use http::StatusCode;
use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use serde::Deserialize;
use tokio::io::unix::AsyncFd;

use super::describe::entry;
use super::{Asked, on_path, read_request};
use crate::daemon::Shared;
use crate::daemon::refusal::{Answer, Refused};
use crate::daemon::user::Names;

/// The kernel is left to hold any more.
const MOST_PENDING: usize = 1000;
const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ONLYDIR);

#[derive(Default)]
pub struct Watches(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// With when each was last read.
    by_id: HashMap<u64, (Arc<Open>, Instant)>,
    last_id: u64,
}

struct Open {
    readiness: AsyncFd<OwnedFd>,
    watcher: Mutex<Watcher>,
}

struct Watcher {
    inotify: OwnedFd,
    root: PathBuf,
    is_recursive: bool,
    has_entries: bool,
    /// The folder of each of the kernel's watches, from the root.
    folders: HashMap<i32, PathBuf>,
    /// What ties the two halves of the rename with which an upload ends.
    upload_cookie: Option<u32>,
    /// Those that the client may not have had yet, and how many came before them.
    pending: VecDeque<Change>,
    offset: u64,
    has_overflowed: bool,
}

impl Watcher {
    fn open(root: &Path, is_recursive: bool, has_entries: bool) -> io::Result<Self> {
        let mut watcher = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            root: root.into(),
            is_recursive,
            has_entries,
            folders: HashMap::new(),
            upload_cookie: None,
            pending: VecDeque::new(),
            offset: 0,
            has_overflowed: false,
        };
        watcher.add_tree(PathBuf::new(), false)?;
        Ok(watcher)
    }

    /// What a folder that `is_new` has already was written before it could be watched, and is reported now.
    fn add_tree(&mut self, top: PathBuf, is_new: bool) -> io::Result<()> {
        let mut folders = vec![top];
        while let Some(folder) = folders.pop() {
            let path = self.root.join(&folder);
            let is_root = folder.as_os_str().is_empty();
            let id = match inotify::add_watch(&self.inotify, &path, EVENTS) {
                Err(Errno::NOENT | Errno::NOTDIR) if !is_root => continue,
                Err(Errno::NOSPC) => return Err(io::Error::other("it has more folders than can be watched")),
                added => added?,
            };
            self.folders.insert(id, folder.clone());
            if !self.is_recursive {
                break;
            }
            for child in fs::read_dir(&path).into_iter().flatten().flatten() {
                let name = folder.join(child.file_name());
                let is_folder = child.file_type().is_ok_and(|kind| kind.is_dir());
                if is_new && !is_staged(&child.file_name()) {
                    let kinds: &[ChangeKind] = if is_folder {
                        &[ChangeKind::Create]
                    } else {
                        &[ChangeKind::Create, ChangeKind::Write]
                    };
                    self.note(&name, kinds);
                }
                if is_folder {
                    folders.push(name);
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, name: &Path, kinds: &[ChangeKind]) {
        let path = self.root.join(name);
        for kind in kinds {
            let wants_entry = self.has_entries && !matches!(kind, ChangeKind::Remove | ChangeKind::Rename);
            let metadata = if wants_entry { path.symlink_metadata().ok() } else { None };
            let entry = metadata.map(|metadata| entry(&path, &metadata, &Names::read()));
            self.pending.push_back(Change { name: name.to_string_lossy().into(), kind: *kind, entry });
        }
    }

    fn see(&mut self, id: i32, flags: ReadFlags, cookie: u32, name: &OsStr) -> io::Result<()> {
        self.has_overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
        if flags.contains(ReadFlags::IGNORED) {
            self.folders.remove(&id);
        }
        let Some(folder) = self.folders.get(&id).filter(|_| !name.is_empty()) else { return Ok(()) };
        let path = folder.join(name);
        if is_staged(name) {
            if flags.contains(ReadFlags::MOVED_FROM) {
                self.upload_cookie = Some(cookie);
            }
        } else if flags.contains(ReadFlags::MOVED_TO) && self.upload_cookie == Some(cookie) {
            self.note(&path, &[ChangeKind::Create, ChangeKind::Chmod, ChangeKind::Write]);
        } else if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.note(&path, &[ChangeKind::Create]);
            if self.is_recursive && flags.contains(ReadFlags::ISDIR) {
                self.add_tree(path, flags.contains(ReadFlags::CREATE))?;
            }
        } else if flags.contains(ReadFlags::MOVED_FROM) {
            self.note(&path, &[ChangeKind::Rename]);
            if flags.contains(ReadFlags::ISDIR) {
                // If it is still beneath the root, the other half of the rename adds it again.
                self.folders.retain(|_, folder| !folder.starts_with(&path));
            }
        } else if flags.contains(ReadFlags::DELETE) {
            self.note(&path, &[ChangeKind::Remove]);
        } else if flags.contains(ReadFlags::MODIFY) {
            self.note(&path, &[ChangeKind::Write]);
        } else if flags.contains(ReadFlags::ATTRIB) {
            self.note(&path, &[ChangeKind::Chmod]);
        }
        Ok(())
    }

    /// With `offset`, they are kept until a later one shows that the client has them.
    fn take(&mut self, offset: Option<u64>) -> io::Result<Changes> {
        let had = offset.unwrap_or(0).saturating_sub(self.offset).min(self.pending.len() as u64);
        self.pending.drain(..had as usize);
        self.offset += had;

        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(self.inotify.try_clone()?, &mut buffer);
        while self.pending.len() < MOST_PENDING || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(Errno::AGAIN) => break,
                event => event?,
            };
            let name = OsStr::from_bytes(event.file_name().map_or(&[], std::ffi::CStr::to_bytes));
            self.see(event.wd(), event.events(), event.cookie(), name)?;
        }
        let end = self.offset + self.pending.len() as u64;
        let changes = self.pending.iter().cloned().collect();
        if offset.is_none() {
            self.pending.clear();
            self.offset = end;
        }
        Ok(Changes { changes, offset: end, has_lost_some: std::mem::take(&mut self.has_overflowed) })
    }
}

fn is_staged(name: &OsStr) -> bool {
    name.as_bytes().starts_with(STAGED_PREFIX.as_bytes())
}

/// At the limit, the one that was read longest ago gives way.
pub async fn create(State(daemon): Shared, asked: Asked) -> Answer<Json<Watch>> {
    let (path, parameters) = read_request(&daemon, asked).await?;
    let watcher =
        on_path(&path, move |path| Watcher::open(path, parameters.recursive, parameters.entries)).await?;
    // SAFETY: an `OwnedFd` keeps the same descriptor open for as long as it lives.
    let readiness = watcher.inotify.try_clone().and_then(|copy| Ok(unsafe { AsyncFd::register(copy) }?));
    let readiness = readiness.map_err(|error| Refused::io(path.display(), &error))?;
    let mut table = daemon.watches.0.lock();
    if table.by_id.len() >= WATCHES
        && let Some(oldest) = table.by_id.iter().min_by_key(|(_, (_, read))| *read).map(|(id, _)| *id)
    {
        table.by_id.remove(&oldest);
    }
    table.last_id += 1;
    let id = table.last_id;
    table.by_id.insert(id, (Arc::new(Open { readiness, watcher: watcher.into() }), Instant::now()));
    Ok(Json(Watch { id }))
}

#[derive(Deserialize)]
pub struct Reading {
    offset: Option<u64>,
    #[serde(default)]
    wait: bool,
}

fn unknown(id: u64) -> Refused {
    Refused::io(format_args!("the watch {id}"), &ErrorKind::NotFound.into())
}

pub async fn read(
    State(daemon): Shared,
    Route(id): Route<u64>,
    query: Result<Query<Reading>, QueryRejection>,
) -> Answer<Json<Changes>> {
    let Query(Reading { offset, wait }) = query?;
    let open = {
        let mut table = daemon.watches.0.lock();
        let (open, read) = table.by_id.get_mut(&id).ok_or_else(|| unknown(id))?;
        *read = Instant::now();
        open.clone()
    };
    let deadline = tokio::time::Instant::now() + if wait { WATCH_WAIT } else { Duration::ZERO };
    loop {
        let shared = open.clone();
        let found = on_path(Path::new("the watch"), move |_| shared.watcher.lock().take(offset)).await?;
        if !wait || found.has_lost_some || !found.changes.is_empty() {
            return Ok(Json(found));
        }
        match tokio::time::timeout_at(deadline, open.readiness.readable()).await {
            Ok(Ok(mut ready)) => ready.clear_ready(),
            _ => return Ok(Json(found)),
        }
    }
}

pub async fn remove(State(daemon): Shared, Route(id): Route<u64>) -> Answer<StatusCode> {
    daemon.watches.0.lock().by_id.remove(&id).ok_or_else(|| unknown(id))?;
    Ok(StatusCode::NO_CONTENT)
}
