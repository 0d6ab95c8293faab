//! What a container shares with the others of its Pod, and the mounts through which it does.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, openat2};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::process::{Resource, Rlimit, setrlimit, umask};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::{Processes, Source};
use crate::failure::doing;
use crate::folder;
use crate::mounts::{NO_PRIVILEGES, attach, copy_of, make_read_only};

#[derive(Clone, Serialize, Deserialize)]
pub struct Sharing {
    /// The Pod's IPC namespace, unless that is the launcher's own.
    pub ipc: Option<PathBuf>,
    /// With none, it sees only its own.
    pub processes: Option<Processes>,
    pub binds: Vec<Bind>,
    /// It is made before the root becomes read-only.
    pub work_folder: String,
    /// The folders that its image calls volumes. They stay writable.
    pub image_volumes: Vec<String>,
    pub has_read_only_root: bool,
    /// It may lock any amount of its memory. The capability IPC_LOCK would say that, but counts only outside user namespaces.
    pub may_lock_memory: bool,
}

/// A file or a folder of the Pod, in one container.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bind {
    pub source: Source,
    /// The volume's top, in that source.
    pub name: String,
    /// Its files are stored with the IDs that the container sees, and not with the host's.
    pub is_mapped: bool,
    /// Under that top. The workload may have made any part of it a link.
    pub sub_path: String,
    pub path: String,
    pub is_read_only: bool,
}

impl Sharing {
    pub(super) fn join(&self) -> io::Result<()> {
        if let Some(ipc) = &self.ipc {
            let ipc = doing("open its Pod's IPC namespace", File::open(ipc))?;
            move_into_link_name_space(ipc.as_fd(), Some(LinkNameSpaceType::InterProcessCommunication))?;
        }
        if self.may_lock_memory {
            let lifted = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
            doing("give it IPC_LOCK", lifted)?;
        }
        Ok(())
    }

    /// Each bind as a mount that is nowhere yet, with those that are nearest to the root first.
    pub(super) fn open(
        &self,
        run: &Path,
        users: Option<BorrowedFd<'_>>,
    ) -> io::Result<Vec<(&Bind, OwnedFd)>> {
        let mut mounts = Vec::new();
        for (index, bind) in self.binds.iter().enumerate() {
            let place = run.join(format!("bind-{index}"));
            mounts.push((
                bind,
                doing(format_args!("open the volume for {}", bind.path), bind.open(&place, users))?,
            ));
        }
        mounts.sort_by_key(|(bind, _)| Path::new(&bind.path).components().count());
        Ok(mounts)
    }

    /// The caller must be inside the container's root, where no link of the image can lead out.
    pub(super) fn furnish(&self, mounts: Vec<(&Bind, OwnedFd)>) -> io::Result<()> {
        for path in &self.image_volumes {
            // An image that names what cannot be a folder runs all the same.
            if ensure_place(Path::new(path), true).is_ok() && self.has_read_only_root {
                attach(copy_of(path, MountAttrFlags::empty())?, path)?;
            }
        }
        for (bind, mount) in &mounts {
            let is_folder = FileType::from_raw_mode(fstat(mount)?.st_mode).is_dir();
            let attached = ensure_place(Path::new(&bind.path), is_folder)
                .and_then(|()| attach(mount.try_clone()?, &bind.path));
            doing(format_args!("put a volume at {}", bind.path), attached)?;
        }
        doing("make its working folder", folder::ensure(Path::new(&self.work_folder)))?;
        // Only now, since a mount point may have to be made in any of them.
        for (_, mount) in mounts.iter().filter(|(bind, _)| bind.is_read_only) {
            make_read_only(mount)?;
        }
        if self.has_read_only_root {
            make_read_only(&File::open("/")?.into())?;
        }
        Ok(())
    }
}

impl Bind {
    fn open(&self, place: &Path, users: Option<BorrowedFd<'_>>) -> io::Result<OwnedFd> {
        let whole = self.source.open(place, &self.name, NO_PRIVILEGES, users.filter(|_| self.is_mapped))?;
        if self.sub_path.is_empty() {
            return Ok(whole);
        }
        // Only a mount that is somewhere can be copied from.
        folder::ensure(place)?;
        attach(whole, place)?;
        let part = open_beneath(File::open(place)?.as_fd(), Path::new(&self.sub_path));
        let part = part.map_err(|error| match error {
            Errno::XDEV => io::Error::other("its subPath leads out of the volume"),
            other => other.into(),
        })?;
        copy_of(format!("/proc/self/fd/{}", part.as_raw_fd()), MountAttrFlags::empty())
    }
}

/// It makes the folders that are missing, with the mode of `top`.
fn open_beneath(top: BorrowedFd<'_>, path: &Path) -> Result<OwnedFd, Errno> {
    let open = |path: &Path| {
        openat2(
            top,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS,
        )
    };
    let mut walked = PathBuf::from(".");
    let mut found = open(&walked)?;
    for step in path.components().filter(|step| *step != Component::CurDir) {
        walked.push(step);
        found = match open(&walked) {
            Err(Errno::NOENT) => {
                // A chmod afterwards would follow a link that another container had put in its place.
                let usual = umask(Mode::empty());
                let made = mkdirat(&found, step.as_os_str(), Mode::from_raw_mode(fstat(top)?.st_mode));
                umask(usual);
                made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
                open(&walked)?
            }
            opened => opened?,
        };
    }
    Ok(found)
}

fn ensure_place(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        folder::ensure(path)?;
    } else if fs::metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        folder::ensure(path.parent().unwrap_or(path))?;
        // Images often have a link there that leads nowhere.
        let _ = fs::remove_file(path);
        File::create_new(path)?;
    }
    let real = fs::canonicalize(path)?;
    let is_ours = ["/proc", "/sys", "/dev/.hearth"].iter().any(|ours| real.starts_with(ours));
    if is_ours || ["/", "/dev"].iter().any(|whole| real == Path::new(whole)) {
        return Err(io::Error::other(format!(
            "a link of the image turns it into {}, which cannot be covered",
            real.display()
        )));
    }
    Ok(())
}
