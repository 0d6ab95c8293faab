//! `RUN --mount`. A container may mount nothing, so what is at the target is packed away, and put back afterwards.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hearth_sandbox::build_job::{Content, Mount};

use super::archives::{self, Archives, Shape};
use super::pick::{pack_file, pack_folder};
use super::unpack::{self, Overrides, make_folder};
use crate::folder::KERNELS;
use crate::upper::Purpose;

pub struct Mounted<'a> {
    content: &'a Content,
    target: PathBuf,
    /// The name of the archive with what was there.
    hidden: String,
    /// The folders above it that were made for it, deepest first.
    made: Vec<PathBuf>,
}

impl<'a> Mounted<'a> {
    pub fn new(mount: &'a Mount, index: usize, staged: &Path, picked: &Archives) -> io::Result<Self> {
        let target = fs::canonicalize(&mount.target).unwrap_or_else(|_| mount.target.clone().into());
        if target.iter().nth(1).is_none_or(|top| KERNELS.iter().any(|name| top == *name)) {
            return Err(io::Error::other(format!("{} cannot be covered", target.display())));
        }
        let above = target.ancestors().skip(1);
        let made = above.take_while(|folder| folder.symlink_metadata().is_err()).map(PathBuf::from).collect();
        let hidden = format!("hidden-{index}");
        take(&target, &hidden, picked)?;
        match &mount.content {
            Content::Empty => make_empty(&target, (0, 0), 0o1777)?,
            Content::Picked(name) => put(staged, name, &target)?,
            Content::Cache { name, uid, gid, mode } => {
                put(staged, name, &target)?;
                make_empty(&target, (*uid, *gid), *mode)?;
            }
        }
        Ok(Self { content: &mount.content, target, hidden, made })
    }

    pub fn undo(self, picked: &Archives) -> io::Result<()> {
        match self.content {
            Content::Cache { name, .. } => take(&self.target, name, picked)?,
            Content::Empty | Content::Picked(_) => remove(&self.target)?,
        }
        put(&picked.path, &self.hidden, &self.target)?;
        for (archive, _) in archives::find(&picked.path, &self.hidden)? {
            fs::remove_file(archive)?;
        }
        for folder in &self.made {
            // The command may have put something else there.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// Unless it is there.
fn make_empty(folder: &Path, owner: unpack::Owner, mode: u32) -> io::Result<()> {
    if folder.exists() {
        return Ok(());
    }
    make_folder(folder, Some(owner))?;
    fs::set_permissions(folder, Permissions::from_mode(mode))
}

/// Moves what is at `path` into an archive.
fn take(path: &Path, name: &str, to: &Archives) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            pack_folder(path, to.add(name, 0, Shape::Folder)?, Purpose::Snapshot, &|_| false, &|_| false)?
        }
        Ok(_) => pack_file(path, Path::new("file"), to.add(name, 0, Shape::File)?, Purpose::Snapshot)?,
        Err(_) => {}
    }
    remove(path)
}

fn put(from: &Path, name: &str, path: &Path) -> io::Result<()> {
    for (archive, shape) in archives::find(from, name)? {
        match shape {
            Shape::File => unpack::file(&archive, path, Overrides::default())?,
            Shape::Folder => unpack::folder(&archive, path, Overrides::default())?,
        }
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
