//! Loop devices, which make a file look like a disk.
//!
//! Two devices on one file would ruin its filesystem. So a file is locked as it is attached, and the kernel keeps that lock until
//! the device goes, which it does by itself when nothing has it open or mounted.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, LOOP_GET_STATUS64,
    loop_config, loop_info64,
};
use parking_lot::Mutex;

pub const BLOCK_BYTES: u64 = 4096;

const CONTROL: &str = "/dev/loop-control";
/// For a device that is on its way out. The kernel gives no word when it has gone.
const DEPARTURE_PAUSE: Duration = Duration::from_millis(5);
const DEPARTURE_DEADLINE: Duration = Duration::from_secs(120);
/// Another program can take a free device before we do.
const ATTEMPTS: usize = 100;

/// An open loop device. It keeps its file for as long as this lives.
pub struct Device {
    /// Such as `loop3`.
    pub name: String,
    _open: File,
}

/// A filesystem's file, or the device that already has it.
pub enum Claim {
    Free(File),
    Attached(Device),
}

pub fn check_support() -> io::Result<()> {
    File::open(CONTROL).map(drop)
}

/// Each device that has a file, by its name, with the path of that file.
pub fn attached() -> Vec<(String, PathBuf)> {
    let mut devices = Vec::new();
    for entry in fs::read_dir("/sys/block").into_iter().flatten().flatten() {
        if let Ok(file) = fs::read_to_string(entry.path().join("loop/backing_file")) {
            devices.push((entry.file_name().to_string_lossy().into(), file.trim_end_matches('\n').into()));
        }
    }
    devices
}

pub fn claim(path: &Path) -> Result<Claim> {
    let file = File::options().read(true).write(true).open(path)?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Claim::Free(file)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        let mut candidates =
            attached().into_iter().filter(|(_, backing)| backing.file_name() == path.file_name());
        if let Some(device) = candidates.find_map(|(name, _)| Device::open_if_on(name, path)) {
            return Ok(Claim::Attached(device));
        }
        ensure!(start.elapsed() < DEPARTURE_DEADLINE, "another program has locked it");
        std::thread::sleep(DEPARTURE_PAUSE);
    }
}

impl Device {
    /// `file` is from [`claim`].
    pub fn attach(file: &File) -> Result<Self> {
        // Or all our threads would be offered the same device.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let control = File::open(CONTROL).with_context(|| format!("cannot open {CONTROL}"))?;
        // SAFETY: all zeros is a valid value of this plain C structure.
        let mut config: loop_config = unsafe { std::mem::zeroed() };
        config.fd = file.as_raw_fd() as u32;
        config.block_size = BLOCK_BYTES as u32;
        // Past the host's cache, where the filesystem allows it, so that nothing is cached twice.
        config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | LO_FLAGS_DIRECT_IO as u32;
        for _ in 0..ATTEMPTS {
            // SAFETY: this request takes no argument.
            let number = checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) })?;
            let name = format!("loop{number}");
            let open = File::options().read(true).write(true).open(node(&name))?;
            // SAFETY: this request only reads one `loop_config`.
            match checked(unsafe { libc::ioctl(open.as_raw_fd(), LOOP_CONFIGURE as _, &raw const config) }) {
                Ok(_) => return Ok(Self { name, _open: open }),
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    std::thread::sleep(DEPARTURE_PAUSE)
                }
                Err(error) => return Err(error.into()),
            }
        }
        anyhow::bail!("other programs take every free loop device")
    }

    /// `None` unless that very file is behind it.
    pub fn open_if_on(name: String, file: &Path) -> Option<Self> {
        let wanted = file.metadata().ok()?;
        let open = File::open(node(&name)).ok()?;
        // SAFETY: all zeros is a valid value of this plain C structure.
        let mut info: loop_info64 = unsafe { std::mem::zeroed() };
        // SAFETY: this request writes one `loop_info64`.
        checked(unsafe { libc::ioctl(open.as_raw_fd(), LOOP_GET_STATUS64 as _, &raw mut info) }).ok()?;
        (info.lo_device == wanted.dev() && info.lo_inode == wanted.ino())
            .then_some(Self { name, _open: open })
    }

    pub fn path(&self) -> PathBuf {
        node(&self.name)
    }
}

fn node(name: &str) -> PathBuf {
    Path::new("/dev").join(name)
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
