//! A guest as it was at one moment, in a folder. Templates, suspended machines and Snapshots are all this.
//!
//! Its files never change, so they are shared by hard links, and last as long as anyone has one. Only the memory of a Snapshot
//! from another host may still be filling (`snapshot/arrival.rs`). It is only right together with the disk of that moment.
//! Later releases must read this form.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::sparse;
use crate::files;

/// Byte for byte, with holes.
pub const MEMORY: &str = "memory";
/// The processors and devices, in the VMM's own form.
pub const STATE: &str = "state";
/// The very disk of the image whose blocks the memory has cached. Another build of it would differ.
pub const IMAGE: &str = "image";
pub const MANIFEST: &str = "manifest.json";
/// The writable disk, where it is kept in the same folder.
pub const DISK: &str = "data";
pub const FILES: [&str; 4] = [MEMORY, STATE, IMAGE, MANIFEST];

/// It holds a token, and so has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Only a host with the same one can restore it.
    pub platform: String,
    /// The token that the guest knows. It is empty in a template.
    pub token: String,
}

#[derive(Clone)]
pub struct Generation(pub PathBuf);

impl Generation {
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Its folder appears and goes in one step, so this holds whatever has become of its files.
    pub fn exists(&self) -> bool {
        self.0.try_exists().unwrap_or(true)
    }

    /// `None` if it holds no memory.
    pub fn manifest(&self) -> Result<Option<Manifest>> {
        let path = self.file(MANIFEST);
        let read = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.with_context(|| format!("cannot read {}", path.display()))
    }

    /// Takes its files back from the VMM that wrote them, and lets every VMM read them.
    pub fn seal(&self) -> io::Result<()> {
        [MEMORY, STATE, IMAGE].into_iter().try_for_each(|name| {
            chown(self.file(name), Some(0), Some(0))?;
            fs::set_permissions(self.file(name), PermissionsExt::from_mode(0o444))
        })
    }

    /// Gives `folder` all that this has but the disk.
    pub fn share_with(&self, folder: &Path) -> io::Result<()> {
        FILES.into_iter().try_for_each(|name| sparse::link_or_copy(&self.file(name), &folder.join(name)))
    }

    /// Makes this folder from what `fill` puts in another. It appears whole and on disk, or not at all.
    pub fn create(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let partial = self.begin()?;
        fill(partial.path())?;
        self.commit(partial)
    }

    /// The folder to fill, for [`Generation::commit`].
    pub fn begin(&self) -> Result<TempDir> {
        files::private_folder(self.parent())?;
        Ok(tempfile::Builder::new().prefix(PARTIAL).tempdir_in(self.parent())?)
    }

    pub fn commit(&self, partial: TempDir) -> Result<()> {
        for entry in fs::read_dir(&partial)? {
            File::open(entry?.path())?.sync_all()?;
        }
        File::open(&partial)?.sync_all()?;
        fs::rename(&partial, &self.0)?;
        Ok(File::open(self.parent())?.sync_all()?)
    }

    fn parent(&self) -> &Path {
        self.0.parent().unwrap_or(&self.0)
    }

    /// Makes it cease to exist at once and for good, and gives what is left to remove.
    pub fn retire(&self) -> Result<TempDir> {
        let remains = tempfile::Builder::new().prefix(PARTIAL).tempdir_in(self.parent())?;
        fs::rename(&self.0, &remains)?;
        File::open(self.parent())?.sync_all()?;
        Ok(remains)
    }
}

/// How the name of a folder starts that is not whole.
const PARTIAL: &str = ".partial";

/// Removes what a crash has left half made in `parent`. Nothing may be in the making there.
pub async fn sweep(parent: &Path) -> Result<()> {
    files::remove_entries(parent, |name| name.starts_with(PARTIAL)).await
}
