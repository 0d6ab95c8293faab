//! Containers' disks and Volumes, each held to its size. Later releases must read both of their forms.
//!
//! One called NAME is the folder NAME in the filesystem `NAME.ext4`. Where the host cannot mount such a file it is a plain folder
//! NAME, which is measured ([`meter`]). A folder is moved into a filesystem when it is next used on a host that can.

pub mod cap;
pub mod device;
pub mod ext4;
pub mod filesystem;
pub mod generation;
pub mod layered;
pub mod meter;
pub mod room;
pub mod shift;
pub mod sparse;
pub mod survey;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use hearth_guest::container::Source;
use parking_lot::Mutex;

use self::filesystem::{BYTES_PER_INODE, Mount};
use self::survey::Survey;
use crate::programs::is_on_path;
use crate::rootless::is_rootless;
use crate::{files, threads};

/// The name of a container's disk.
pub const DISK: &str = "disk";
/// Beside that: what lasts only for one run.
pub const RUN: &str = "run";
const EXTENSION: &str = "ext4";
/// How many sizes of disk have a blank and spares at a time.
const KEPT_SIZES: usize = 4;
/// Of each. A chart or a rollout starts a few containers together.
const SPARES: usize = 3;
/// The start that has taken a spare gets the disk and the processors to itself for this long.
const RESTOCK_PAUSE: std::time::Duration = std::time::Duration::from_millis(20);
/// Files that are over their size when they are moved get a tenth more than they take, and at most this.
const MOST_LEEWAY: u64 = 1 << 30;

/// Where one disk or Volume is, in either form.
#[derive(Clone)]
pub struct Storage {
    pub home: PathBuf,
    pub name: &'static str,
}

/// A [`Storage`] whose files are in reach.
pub struct Opened {
    storage: Storage,
    mount: Option<Mount>,
}

impl Storage {
    pub fn folder(&self) -> PathBuf {
        self.home.join(self.name)
    }

    pub fn file(&self) -> PathBuf {
        self.folder().with_extension(EXTENSION)
    }

    pub fn has_limit(&self) -> bool {
        self.file().try_exists().unwrap_or(true)
    }

    pub fn exists(&self) -> bool {
        self.has_limit() || self.folder().try_exists().unwrap_or(true)
    }

    /// What a person has to look for.
    pub fn path(&self) -> PathBuf {
        if self.has_limit() { self.file() } else { self.folder() }
    }

    /// It blocks, and so does dropping the result.
    pub fn open(&self) -> Result<Opened> {
        self.open_with_size(0)
    }

    fn open_with_size(&self, size: u64) -> Result<Opened> {
        let mount = self.has_limit().then(|| Mount::open(&self.file(), size)).transpose()?;
        Ok(Opened { storage: self.clone(), mount })
    }

    pub async fn erase(&self) -> Result<()> {
        if self.has_limit() {
            files::remove_tree(&self.file()).await?;
        }
        files::remove_tree(&self.folder()).await
    }
}

impl Opened {
    /// The folder that has [`Opened::files`] in it.
    pub fn home(&self) -> PathBuf {
        self.mount.as_ref().map_or_else(|| self.storage.home.clone(), Mount::path)
    }

    pub fn files(&self) -> PathBuf {
        self.home().join(self.storage.name)
    }

    pub fn source(&self) -> Source {
        match &self.mount {
            Some(mount) => Source::Device(mount.device.path()),
            None => Source::Folder(self.storage.home.clone()),
        }
    }
}

/// Why this host cannot give containers filesystems of their own, if it cannot.
pub fn check_support() -> Result<()> {
    ensure!(!is_rootless() && rustix::process::geteuid().is_root(), "that takes root");
    device::check_support().context("this host has no loop devices")?;
    ensure!(filesystem::PROGRAMS.into_iter().all(is_on_path), "e2fsprogs is not installed");
    Ok(())
}

/// What makes the next disk of one size quick to get.
struct Stock {
    size: u64,
    /// To be copied.
    blank: Arc<tempfile::TempPath>,
    /// Copies that are mounted already.
    spares: Vec<(tempfile::TempPath, Mount)>,
}

pub struct Disks {
    pub agent_folder: PathBuf,
    pub has_limits: bool,
    /// The size that was asked for last is first.
    stocks: Mutex<VecDeque<Stock>>,
    /// No filesystem of this agent's is larger.
    pub largest: AtomicU64,
    /// False if every container's files are known to be in filesystems.
    pub may_have_folders: AtomicBool,
}

impl Disks {
    pub async fn open(agent_folder: &Path) -> Result<Arc<Self>> {
        let has_limits = check_support().is_ok();
        let disks = Self {
            agent_folder: agent_folder.canonicalize()?,
            has_limits,
            may_have_folders: AtomicBool::new(true),
            stocks: Mutex::default(),
            largest: AtomicU64::new(u64::MAX),
        };
        files::remove_tree(&disks.scratch()).await?;
        Ok(disks.into())
    }

    /// On the filesystem of the machines' folders. Whatever is here at the start was cut short.
    pub fn scratch(&self) -> PathBuf {
        self.agent_folder.join("machines/.scratch")
    }

    fn scratch_path(&self) -> Result<tempfile::TempPath> {
        files::private_folder(&self.scratch())?;
        Ok(tempfile::TempPath::try_from_path(self.scratch().join(crate::random::token()?))?)
    }

    /// Opens a machine's disk or a Volume for a container. It is made if it is not there, and grown if it is too small.
    pub async fn open_for_use(self: &Arc<Self>, storage: &Storage, size: u64) -> Result<Opened> {
        let disks = self.clone();
        let storage = storage.clone();
        let opened = threads::blocking(move || {
            let opened = if disks.has_limits && !storage.exists() {
                disks.create(&storage, size)?
            } else {
                storage.open_with_size(size)?
            };
            files::open_folder(&opened.files())?;
            if let Some(mount) = &opened.mount {
                disks.largest.fetch_max(storage.file().metadata()?.len(), Ordering::Relaxed);
                cap::set_for_new(&storage.home, mount)?;
            }
            Ok(opened)
        })
        .await?;
        if opened.mount.is_none() {
            meter::admit(&opened.storage, size).await?;
            self.may_have_folders.store(true, Ordering::Relaxed);
        }
        Ok(opened)
    }

    /// It is on disk once its home has been synced.
    fn create(&self, storage: &Storage, size: u64) -> Result<Opened> {
        let ready = self
            .stocks
            .lock()
            .iter_mut()
            .find(|stock| stock.size == size)
            .and_then(|stock| stock.spares.pop());
        let (file, mount) = match ready {
            Some(spare) if spare.0.exists() => spare,
            _ => self.make_spare(size)?,
        };
        file.persist(storage.file()).map_err(|failure| failure.error)?;
        Ok(Opened { storage: storage.clone(), mount: Some(mount) })
    }

    fn make_spare(&self, size: u64) -> Result<(tempfile::TempPath, Mount)> {
        let file = self.scratch_path()?;
        sparse::copy(&self.blank(size)?, &file).context("cannot make its disk")?;
        // Mounting it syncs it.
        let mount = Mount::open(&file, 0)?;
        Ok((file, mount))
    }

    fn blank(&self, size: u64) -> Result<Arc<tempfile::TempPath>> {
        // Many first machines at once wait for one filesystem to be made.
        static MAKING: Mutex<()> = Mutex::new(());
        let _turn = MAKING.lock();
        // Someone who needs room may have removed them.
        self.stocks.lock().retain(|stock| stock.blank.exists());
        if let Some(stock) = self.stocks.lock().iter().find(|stock| stock.size == size) {
            return Ok(stock.blank.clone());
        }
        let blank = Arc::new(self.scratch_path()?);
        filesystem::create(&blank, size)?;
        let mut stocks = self.stocks.lock();
        stocks.push_front(Stock { size, blank: blank.clone(), spares: Vec::new() });
        let oldest = if stocks.len() > KEPT_SIZES { stocks.pop_back() } else { None };
        drop(stocks);
        drop(oldest);
        Ok(blank)
    }

    /// Gets the next disks of this size ready, in the background.
    pub fn restock(self: &Arc<Self>, size: u64) {
        static RESTOCKING: Mutex<()> = Mutex::new(());
        let disks = self.clone();
        tokio::task::spawn_blocking(move || {
            let Some(_turn) = RESTOCKING.try_lock() else { return };
            std::thread::sleep(RESTOCK_PAUSE);
            let lacks_spare = |stock: &Stock| stock.size == size && stock.spares.len() < SPARES;
            while disks.stocks.lock().iter().any(lacks_spare) {
                // After an error, the next start makes its own, and says what is wrong.
                let Ok(spare) = disks.make_spare(size) else { return };
                // The first folders of a filesystem take a millisecond each. A start makes any that are missing.
                for name in [DISK, RUN] {
                    let _ = files::open_folder(&spare.1.path().join(name));
                }
                if let Some(stock) = disks.stocks.lock().iter_mut().find(|stock| lacks_spare(stock)) {
                    stock.spares.push(spare);
                }
            }
        });
    }

    /// Whether it is a folder that [`Disks::limit`] would move.
    pub fn can_limit(&self, storage: &Storage) -> bool {
        self.has_limits && storage.folder().is_dir()
    }

    /// Moves a folder into a filesystem with room for all of it. Nothing may write to it meanwhile. After an error the folder
    /// is as it was.
    pub async fn limit(&self, storage: &Storage, size: u64) -> Result<()> {
        if !storage.has_limit() {
            let storage = storage.clone();
            threads::blocking(move || copy_into_filesystem(&storage, size)).await?;
        }
        files::remove_tree(&storage.folder()).await
    }
}

fn with_leeway(bytes: u64) -> u64 {
    bytes + (bytes / 10).min(MOST_LEEWAY)
}

fn copy_into_filesystem(storage: &Storage, size: u64) -> Result<()> {
    let survey = Survey::of(&storage.folder())?;
    room::require(&storage.home, survey.bytes)?;
    let needed = survey.bytes.max(survey.files * BYTES_PER_INODE);
    let partial = tempfile::TempPath::try_from_path(storage.file().with_extension("partial"))?;
    // After a crash, the last one may still be on its way out of the kernel.
    let _ = fs::remove_file(&partial);
    filesystem::create(&partial, size.max(with_leeway(needed)))?;
    let mount = Mount::open(&partial, 0)?;
    files::copy_tree(&storage.folder(), &mount.path().join(storage.name))?;
    rustix::fs::syncfs(File::open(mount.path())?)?;
    partial.persist(storage.file()).map_err(|failure| failure.error)?;
    Ok(File::open(&storage.home)?.sync_all()?)
}
