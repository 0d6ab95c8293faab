//! Unpacks an archive beneath one folder. The kernel does the confining: every path is opened with
//! `openat2`, beneath that folder and through no link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, chownat, fchmod, linkat, mkdirat, openat2,
    renameat, statat, symlinkat, unlinkat,
};
use rustix::io::Errno;
use tar::{Entry, EntryType};

use super::batch::Batch;
use super::staged::{Policy, Staged, under_free_name};
use super::{broken, for_each_member};

/// No set-user-ID bit, and nothing that others may write.
const MODE_MASK: u32 = 0o755;

/// What to do with a symbolic link that points outside the folder. It is never followed either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    Refuse,
    Keep,
}

/// Unpacks into the folder `root`. Owners and extended attributes in the archive are ignored. After an
/// error the earlier members are there, and no file is half written. Nor is one after a power cut.
pub fn extract(archive: &mut dyn Read, root: &Path, links: Links, policy: Policy) -> io::Result<()> {
    let root = File::open(root)?;
    let mut extraction =
        Extraction { root: root.as_fd(), links, policy, folders: Vec::new(), batch: Batch::default() };
    let result = for_each_member(archive, |entry| {
        let path = entry.path()?.into_owned();
        // A member may replace an earlier one, or be refused because of it.
        let is_in_the_way = |path: &Path| extraction.batch.hidden_name(path).is_some();
        if extraction.batch.is_full() || inside(&path).is_ok_and(|path| path.ancestors().any(is_in_the_way)) {
            extraction.commit()?;
        }
        extraction.add(&path, entry).map_err(|error| about(&path, &error))
    });
    let result = result.and(extraction.commit());
    // Last, and deepest first, so that a folder that may not be entered does not stop what lies in it.
    let mut folders = std::mem::take(&mut extraction.folders);
    folders.sort_by_key(|(path, _)| std::cmp::Reverse(path.components().count()));
    result.and(
        folders
            .iter()
            .try_for_each(|(path, mode)| Ok(fchmod(extraction.open(path)?, Mode::from_raw_mode(*mode))?)),
    )
}

struct Extraction<'a> {
    root: BorrowedFd<'a>,
    links: Links,
    policy: Policy,
    folders: Vec<(PathBuf, u32)>,
    batch: Batch,
}

impl Extraction<'_> {
    fn add(&mut self, path: &Path, entry: &mut Entry<'_, impl Read>) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let path = inside(path)?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let mode = entry.header().mode().map_err(|_| broken("its mode is not a number"))? & MODE_MASK;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => {
                self.ensure_folder(&path)?;
                self.folders.push((path, mode));
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let folder = self.ensure_folder(parent)?;
                let size = entry.size();
                let mut staged = Staged::new(folder.as_fd(), mode, self.policy)?;
                staged.fill(entry, Some(size))?;
                if let Some(time) = entry
                    .header()
                    .mtime()
                    .ok()
                    .and_then(|time| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(time)))
                {
                    staged.file.set_modified(time)?;
                }
                let (hidden_name, file) = staged.keep()?;
                self.batch.add_file(path, hidden_name, file)?;
            }
            EntryType::Symlink => {
                if self.links == Links::Refuse && !stays_inside(parent, &target) {
                    return Err(broken(format!(
                        "it links to {}, which may be outside the folder",
                        target.display()
                    )));
                }
                let folder = self.ensure_folder(parent)?;
                clear(&folder, name)?;
                symlinkat(&target, &folder, name)?;
                self.give(&folder, name)?;
            }
            EntryType::Link => self.hard_link(&inside(&target)?, &path)?,
            _ => return Err(broken("it is a device or a FIFO")),
        }
        Ok(())
    }

    /// Gives the files of the batch their names. One that cannot have its name is removed.
    fn commit(&mut self) -> io::Result<()> {
        let batch = std::mem::take(&mut self.batch);
        let mut result = batch.sync();
        let is_on_disk = result.is_ok();
        for (path, hidden_name) in batch.into_names() {
            let named = self.open(path.parent().unwrap_or(&path)).and_then(|folder| {
                let mut renamed = Ok(());
                if is_on_disk {
                    renamed = renameat(&folder, &hidden_name, &folder, path.file_name().unwrap_or_default());
                }
                // A rename onto another name of the same file leaves both.
                clear(&folder, hidden_name.as_ref())?;
                Ok(renamed?)
            });
            result = result.and(named.map_err(|error| about(&path, &error)));
        }
        result
    }

    fn hard_link(&mut self, source: &Path, path: &Path) -> io::Result<()> {
        let missing = || {
            broken(format!("it is a hard link to {}, which is not a file in the folder", source.display()))
        };
        let from = self.open(source.parent().ok_or_else(missing)?).map_err(|_| missing())?;
        let from_name =
            self.batch.hidden_name(source).map(OsStr::new).or(source.file_name()).ok_or_else(missing)?;
        // A second name for a symbolic link would point somewhere else from its new place.
        let found = statat(&from, from_name, AtFlags::SYMLINK_NOFOLLOW).map_err(|_| missing())?;
        if FileType::from_raw_mode(found.st_mode) != FileType::RegularFile {
            return Err(missing());
        }
        if source != path {
            let folder = self.ensure_folder(path.parent().ok_or_else(missing)?)?;
            let (hidden_name, ()) =
                under_free_name(|name| linkat(&from, from_name, &folder, name, AtFlags::empty()))?;
            self.batch.add_link(path.into(), hidden_name);
        }
        Ok(())
    }

    fn open(&self, folder: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        openat2(self.root, Path::new(".").join(folder), flags, Mode::empty(), confined).map_err(|error| {
            match error {
                Errno::LOOP | Errno::NOTDIR => broken("a link or a file is where its path needs a folder"),
                other => other.into(),
            }
        })
    }

    fn ensure_folder(&self, path: &Path) -> io::Result<OwnedFd> {
        let mut missing = Vec::new();
        for ancestor in path.ancestors() {
            match self.open(ancestor) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => missing.push(ancestor),
                opened => {
                    return missing.into_iter().rev().try_fold(opened?, |parent, folder| {
                        let name = folder.file_name().unwrap_or_default();
                        mkdirat(&parent, name, Mode::from_raw_mode(MODE_MASK))?;
                        self.give(&parent, name)?;
                        self.open(folder)
                    });
                }
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }

    fn give(&self, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let Some((uid, gid)) = self.policy.owner else { return Ok(()) };
        Ok(chownat(
            folder,
            name,
            Some(Uid::from_raw(uid)),
            Some(Gid::from_raw(gid)),
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }
}

fn about(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn clear(folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        cleared => Ok(cleared?),
    }
}

/// A member's path as plain names. The kernel would stop the others too, but this can say what is wrong.
fn inside(path: &Path) -> io::Result<PathBuf> {
    let name = |component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::CurDir => None,
        _ => Some(Err(broken(format!("{} leads outside the folder", path.display())))),
    };
    path.components().filter_map(name).collect()
}

/// A link may climb only at its start. After a name, which may be a link itself, `..` could lead anywhere.
fn stays_inside(parent: &Path, target: &Path) -> bool {
    let mut steps = target.components().filter(|step| *step != Component::CurDir).peekable();
    let climbs = std::iter::from_fn(|| steps.next_if_eq(&Component::ParentDir)).count();
    climbs <= parent.components().count() && steps.all(|step| matches!(step, Component::Normal(_)))
}
