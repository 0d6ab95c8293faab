//! The folder of unpacked layers. A layer gets its name only once it is whole, verified and on disk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use hearth_guest::container::{Overlay, enter_private_mounts};
use hearth_sandbox::build_job::STAGED_FOLDER;
use hearth_sandbox::limits::TRANSFER_BYTES;
use hearth_types::image::SOURCE_FOLDER;
use hearth_types::image::contents::Form;
use rustix::mount::{UnmountFlags, unmount};
use tokio::runtime::Handle;

use super::ImageError;
use super::root::{Below, Root};
use super::unpack::{self, Dialect};
use super::verifier::Verifier;
use crate::compression::{self, Rest};
use crate::disk::ext4;
use crate::disk::room::WhileRoom;
use crate::rootless::is_rootless;
use crate::{files, threads};

/// Work in progress. Whatever is here at the start was cut short.
pub const SCRATCH: &str = "scratch";
/// A decompressor is much slower when it is asked for one header at a time.
const BUFFER_BYTES: usize = 128 << 10;
const DISK: &str = "image.ext4";
const DISK_PREFIX: &str = "disk-";

/// A name that only this stack of layers has.
pub fn stack_name(stack: &[String]) -> String {
    files::digest_name(&[stack.join(":").as_bytes()])
}

pub struct Layers {
    root: PathBuf,
    next_scratch: AtomicU64,
    /// Exclusive while a layer is being taken away.
    evicting: parking_lot::RwLock<()>,
}

impl Layers {
    pub async fn open(root: PathBuf) -> Result<Self> {
        files::remove_tree(&root.join(SCRATCH)).await?;
        files::private_folder(&root.join(SCRATCH))?;
        Ok(Self { root, next_scratch: AtomicU64::new(0), evicting: Default::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Asking counts as using it, so a layer that is here stays for a while.
    pub fn has(&self, name: &str) -> bool {
        let _stays = self.evicting.read();
        files::touch(&self.root.join(name))
    }

    /// Every layer and disk, with when it was last used.
    pub fn list(&self) -> Vec<(SystemTime, String)> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let listed = entries.filter_map(|entry| {
            Some((entry.metadata().ok()?.modified().ok()?, entry.file_name().into_string().ok()?))
        });
        listed.filter(|(_, name)| name != SCRATCH).collect()
    }

    /// Removes a layer, unless it has been used since `used`.
    pub async fn evict(&self, name: &str, used: SystemTime) -> Result<()> {
        let layer = self.root.join(name);
        let remains = self.root.join(self.new_scratch());
        {
            let _alone = self.evicting.write();
            if layer.metadata()?.modified()? > used {
                return Ok(());
            }
            fs::rename(layer, &remains)?;
        }
        // Or after a power loss it could be back under its name, with half of its files.
        File::open(&self.root)?.sync_all()?;
        files::remove_tree(&remains).await
    }

    fn new_scratch(&self) -> String {
        format!("{SCRATCH}/{}", self.next_scratch.fetch_add(1, Ordering::Relaxed))
    }

    /// A file with no name, for a download.
    pub fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(self.root.join(SCRATCH)).context("cannot make a file for the download")
    }

    /// Makes the layer `name` from what `fill` puts in the folder that it is given. `fill` runs on a thread
    /// of its own, and that folder's path is relative to [`Layers::root`].
    pub async fn build(
        &self,
        name: &str,
        fill: impl FnOnce(&Path, &str) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let scratch = self.new_scratch();
        let root = self.root.clone();
        let target = self.root.join(name);
        let upper = format!("{scratch}/layer");
        let built = threads::on_own_thread(move || {
            let built = root.join(&upper);
            files::open_folder(&built)?;
            fill(&root, &upper)?;
            files::touch(&built);
            rustix::fs::syncfs(File::open(&built)?)?;
            match fs::rename(built, target) {
                // Another image that has this layer got there first.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
                renamed => Ok(renamed?),
            }
        })
        .await;
        built.and(files::remove_tree(&self.root.join(scratch)).await)
    }

    /// A read-only disk with all that `stack` shows. It is kept like a layer.
    pub async fn disk(&self, stack: &[String]) -> Result<PathBuf> {
        let name = format!("{DISK_PREFIX}{}", stack_name(stack));
        self.make_disk(&name, vec![(String::new(), stack.to_vec())]).await?;
        Ok(self.as_disk(&name))
    }

    /// The same with each stack in a folder that has its [`stack_name`]. Gives the disk's name among the layers.
    pub async fn disk_of_several(&self, stacks: BTreeSet<Vec<String>>) -> Result<String> {
        let folders = Vec::from_iter(stacks.into_iter().map(|stack| (stack_name(&stack), stack)));
        let names = Vec::from_iter(folders.iter().map(|(name, _)| name.clone()));
        let name = format!("{DISK_PREFIX}of-{}", stack_name(&names));
        self.make_disk(&name, folders).await?;
        Ok(name)
    }

    async fn make_disk(&self, name: &str, folders: Vec<(String, Vec<String>)>) -> Result<()> {
        if self.has(name) {
            return Ok(());
        }
        self.build(name, move |root, built| {
            enter_private_mounts()?;
            std::env::set_current_dir(root)?;
            let tree = PathBuf::from(format!("{built}-merged"));
            for (folder, lower) in folders.clone() {
                let [upper, work] = ["upper", "work"].map(|part| format!("{built}-{part}{folder}"));
                Overlay { lower, upper, work, target: tree.join(folder), is_rootless: is_rootless() }
                    .mount()?;
            }
            let made = ext4::copy_of(&tree, &Path::new(built).join(DISK));
            for (folder, _) in folders {
                unmount(tree.join(folder), UnmountFlags::DETACH)?;
            }
            made
        })
        .await
    }

    /// The filesystem that a layer of the form [`Form::Ext4`] is.
    pub fn as_disk(&self, name: &str) -> PathBuf {
        self.root.join(name).join(DISK)
    }

    /// Unpacks an archive as the last of `stack`. `arrival` says whether its other layers are here, once that is known. With a
    /// `diff_id`, that must be the digest of the decompressed archive.
    pub async fn add(
        &self,
        stack: &[String],
        arrival: BoxFuture<'static, bool>,
        archive: File,
        form: Form,
        diff_id: Option<String>,
    ) -> Result<()> {
        let Some((name, below)) = stack.split_last() else { return Ok(()) };
        let below = Below { layers: below.to_vec(), arrival, runtime: Handle::current() };
        self.build(name, move |root, upper| {
            let hash = diff_id.as_deref().map(Verifier::new).transpose()?;
            let inner = Box::new(WhileRoom::new(decompressed(archive)?, File::open(root)?));
            let mut archive = Verified { inner, hash };
            match form {
                Form::Oci => {
                    Root::confine(root, upper, Some(below), |root| unpack::apply_layer(&mut archive, root))?
                }
                Form::Changes => {
                    Root::confine(root, upper, None, |_| unpack::apply(&mut archive, Dialect::Disk))?
                }
                Form::Source | Form::Staged => {
                    let place = if form == Form::Source { SOURCE_FOLDER } else { STAGED_FOLDER };
                    let folder = format!("{upper}{place}");
                    files::open_folder(&root.join(&folder))?;
                    Root::confine(root, &folder, None, |_| unpack::apply(&mut archive, Dialect::Source))?;
                }
                Form::Ext4 => {
                    let disk = File::create_new(root.join(upper).join(DISK))?;
                    if unpack::write_sparsely(&mut archive.by_ref().take(TRANSFER_BYTES), &disk)?
                        == TRANSFER_BYTES
                    {
                        return Err(
                            ImageError::Invalid("its filesystem is past the limit of 64 GiB".into()).into()
                        );
                    }
                    disk.set_permissions(PermissionsExt::from_mode(0o444))?;
                }
            }
            Ok(archive.hash.map_or(Ok(()), Verifier::finish)?)
        })
        .await
    }
}

fn decompressed(mut file: File) -> io::Result<Box<dyn Read>> {
    file.rewind()?;
    let plain = compression::decompress(BufReader::with_capacity(BUFFER_BYTES, file), Rest::MoreStreams)?;
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, plain)))
}

struct Verified {
    inner: Box<dyn Read>,
    hash: Option<Verifier>,
}

impl Read for Verified {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if let Some(hash) = &mut self.hash {
            hash.update(&buffer[..count]);
        }
        Ok(count)
    }
}
