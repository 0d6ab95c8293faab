//! Files that a VMM takes for plain ones, and that a process of ours serves through FUSE: a fork's layered disk, and memory
//! that is still arriving.
//!
//! Each is a filesystem whose root is the one file. It is mounted only in the VMM's own mount namespace, so it goes with the VMM,
//! and its server then ends by itself.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite, Request, Session, SessionACL, WriteFlags,
};
use hearth_guest::mounts::NO_PRIVILEGES;
use parking_lot::Mutex;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen,
};

use crate::disk::layered::Layered;
use crate::snapshot::arriving::Arriving;

/// Nothing about such a file changes while it is served.
const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

enum Content {
    Disk(Mutex<Layered>),
    Memory(Arriving),
}

pub struct Served {
    content: Content,
    length: u64,
    inode: u64,
}

/// Whether this host lets us serve files.
pub fn is_possible() -> bool {
    static IS_POSSIBLE: OnceLock<bool> = OnceLock::new();
    *IS_POSSIBLE.get_or_init(|| new_mount().inspect_err(|error| tracing::debug!("FUSE: {error}")).is_ok())
}

/// Whether a machine in `folder` can be served `source`, which it needs a hard link to.
pub fn can_serve(source: &Path, folder: &Path) -> io::Result<bool> {
    let can_link = source.metadata()?.dev() == folder.metadata()?.dev();
    Ok(can_link && is_possible())
}

/// Gives a mount that is nowhere yet, and the device from which its requests are read.
pub fn new_mount() -> io::Result<(OwnedFd, OwnedFd)> {
    let device = File::options().read(true).write(true).open("/dev/fuse")?;
    let filesystem = fsopen("fuse", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&filesystem, "fd", device.as_raw_fd().to_string())?;
    fsconfig_set_string(&filesystem, "rootmode", format!("{:o}", libc::S_IFREG))?;
    fsconfig_set_string(&filesystem, "user_id", "0")?;
    fsconfig_set_string(&filesystem, "group_id", "0")?;
    // The VMM's user. Nobody else has a way to it.
    fsconfig_set_flag(&filesystem, "allow_other")?;
    fsconfig_create(&filesystem)?;
    Ok((fsmount(&filesystem, FsMountFlags::FSMOUNT_CLOEXEC, NO_PRIVILEGES)?, device.into()))
}

impl Served {
    pub fn disk(disk: Layered) -> Self {
        Self { length: disk.length, inode: INodeNo::ROOT.0, content: Content::Disk(Mutex::new(disk)) }
    }

    pub fn memory(arriving: Arriving) -> io::Result<Self> {
        // A save finds it among QEMU's mappings by the inode of the real file.
        let real = arriving.memory.metadata()?;
        Ok(Self { length: real.len(), inode: real.ino(), content: Content::Memory(arriving) })
    }

    /// Until its mount is gone.
    pub fn serve(self, device: OwnedFd) -> io::Result<()> {
        Session::from_fd(self, device, SessionACL::All, Config::default())?.run()
    }
}

impl Filesystem for Served {
    fn getattr(&self, _: &Request, _: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino: INodeNo(self.inode),
            size: self.length,
            blocks: self.length.div_ceil(512),
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: FileType::RegularFile,
            perm: 0o666,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        };
        reply.attr(&FOR_EVER, &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let flags = match self.content {
            // The host caches the files beneath it, and all forks share what it has of the base.
            Content::Disk(_) => FopenFlags::FOPEN_DIRECT_IO,
            Content::Memory(_) => FopenFlags::FOPEN_KEEP_CACHE,
        };
        reply.opened(FileHandle(0), flags);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let offset = offset.min(self.length);
        let mut buffer = vec![0; u64::from(size).min(self.length - offset) as usize];
        let read = match &self.content {
            Content::Disk(disk) => disk.lock().read(&mut buffer, offset),
            Content::Memory(memory) => memory.read(&mut buffer, offset),
        };
        match read {
            Ok(()) => reply.data(&buffer),
            Err(error) => reply.error(error.into()),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let Content::Disk(disk) = &self.content else { return reply.error(Errno::EROFS) };
        match disk.lock().write(bytes, offset) {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(error) => reply.error(error.into()),
        }
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let Content::Disk(disk) = &self.content else { return reply.ok() };
        match disk.lock().flush() {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
    }

    fn destroy(&self) {
        if let Content::Disk(disk) = &self.content {
            // The guest was promised nothing of what it had not flushed.
            let _ = disk.lock().flush();
        }
    }
}
