//! Makes a new Volume's data from an archive. It appears whole and on disk, or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use hearth_guest::container::VOLUME_FILES;
use hearth_types::Quantity;
use hearth_types::backup::DISK_MEMBER;
use hearth_types::machine::Isolation;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::archive::unpack::{Contents, unpack};
use super::store::{DISK, whole_blocks};
use crate::disk::generation::Generation;
use crate::disk::room::{self, WhileRoom};
use crate::disk::survey::Survey;
use crate::disk::{Storage, ext4, filesystem};
use crate::uid::Uid;
use crate::{Node, files, threads};

const CHUNKS_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy)]
pub struct Form {
    pub isolation: Isolation,
    pub size: u64,
    /// Of its top folder, unless the archive has that.
    pub mode: u32,
}

/// Gives what it takes of the host's disk.
pub async fn fill(
    node: &Node,
    volume: &Uid,
    form: Form,
    archive: impl Stream<Item = io::Result<Bytes>>,
) -> Result<u64> {
    let place = Generation(node.volumes.folder(volume));
    ensure!(!place.exists(), "{} exists already", place.0.display());
    let has_limits = node.disks.has_limits;
    let disk = File::open(node.volumes.root())?;
    // The feeding ends with this future, which the reader takes for an error.
    let (sender, mut receiver) = tokio::sync::mpsc::channel(CHUNKS_IN_FLIGHT);
    let received = stream::poll_fn(move |context| {
        receiver
            .poll_recv(context)
            .map(|chunk| chunk.unwrap_or(Some(Err(io::Error::other("the copy broke off")))))
    });
    let input = WhileRoom::new(SyncIoBridge::new(StreamReader::new(received.fuse())), disk);
    let filling = threads::on_own_thread(move || {
        place.create(|folder| match form.isolation {
            Isolation::Container => for_containers(folder, form, has_limits, input),
            Isolation::MicroVM => for_microvms(folder, form, input),
        })
    });
    let feeding = async move {
        let mut chunks = pin!(archive.map(Some).chain(stream::iter([None])));
        while let Some(chunk) = chunks.next().await {
            let is_last = !matches!(chunk, Some(Ok(_)));
            if sender.send(chunk).await.is_err() || is_last {
                break;
            }
        }
        drop(sender);
        std::future::pending().await
    };
    tokio::select! {
        filled = filling => filled?,
        () = feeding => {}
    }
    node.volumes.measure(volume).await
}

fn for_containers(folder: &Path, form: Form, has_limit: bool, input: impl Read + Send) -> Result<()> {
    let storage = Storage { home: folder.into(), name: VOLUME_FILES };
    if has_limit {
        filesystem::create(&storage.file(), form.size)?;
    }
    let opened = storage.open()?;
    let contents = unpack_into(&opened.files(), form, input)?;
    ensure!(contents == Contents::Files, "the archive holds a microVM's disk, which containers cannot use");
    if !has_limit && Survey::of(&opened.files())?.bytes > form.size + form.size / 10 {
        return Err(too_small(form));
    }
    Ok(())
}

fn for_microvms(folder: &Path, form: Form, input: impl Read + Send) -> Result<()> {
    let root = folder.join("unpacked");
    // Where a guest looks for a Volume's files.
    let unpacked = root.join(VOLUME_FILES);
    let disk = folder.join(DISK);
    match unpack_into(&unpacked, form, input)? {
        Contents::Disk => {
            let found = unpacked.join(DISK_MEMBER).symlink_metadata()?;
            ensure!(found.is_file(), "{DISK_MEMBER} in the archive is not a file");
            if found.len() > form.size {
                return Err(too_small(form));
            }
            fs::rename(unpacked.join(DISK_MEMBER), &disk)?;
            // The archive has no say in these.
            std::os::unix::fs::chown(&disk, Some(0), Some(0))?;
            fs::set_permissions(&disk, Permissions::from_mode(0o600))?;
        }
        Contents::Files => {
            let bytes = Survey::of(&unpacked)?.bytes;
            if bytes > form.size {
                return Err(too_small(form));
            }
            room::require(folder, bytes)?;
            let mut command = ext4::mke2fs()?;
            command
                .args([
                    "-i",
                    "8192",
                    "-O",
                    "^resize_inode",
                    "-E",
                    "lazy_itable_init=1,lazy_journal_init=1",
                    "-d",
                ])
                .arg(&root);
            ext4::make(&disk, whole_blocks(form.size), &mut command)?;
        }
    }
    Ok(fs::remove_dir_all(root)?)
}

/// On a thread whose root is `top`, so that no link in the archive can lead out of that.
fn unpack_into(top: &Path, form: Form, input: impl Read + Send) -> Result<Contents> {
    files::open_folder(top)?;
    fs::set_permissions(top, Permissions::from_mode(form.mode))?;
    let unpacking = || {
        threads::confine_thread(top)?;
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let contents = unpack(input, "/".as_ref())?;
        rustix::fs::syncfs(File::open("/")?)?;
        io::Result::Ok(contents)
    };
    match std::thread::scope(|scope| scope.spawn(unpacking).join()) {
        Ok(Err(error)) if error.kind() == ErrorKind::StorageFull => {
            Err(error).context("there is no room for it, in the Volume's size or on its host")
        }
        Ok(unpacked) => Ok(unpacked?),
        Err(_) => bail!("unpacking the archive has failed"),
    }
}

fn too_small(form: Form) -> anyhow::Error {
    anyhow!("there is no room for it in the Volume's size of {}", Quantity::from_bytes(form.size))
}
