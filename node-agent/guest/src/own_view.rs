//! Makes a container sandbox look like a computer of its own size, to `free`, `nproc` and all that size their work by those.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::mount::mount_bind;
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

const MEMORY: &str = "/dev/.hearth/meminfo";
const BOOT_ID: &str = "/dev/.hearth/boot_id";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Size {
    pub memory_bytes: u64,
    /// With none, it may use all of its host's.
    pub cores: Option<usize>,
}

impl Size {
    /// For the container's first process, inside its root.
    pub fn show(self) -> io::Result<()> {
        fs::write(MEMORY, memory_text(self.memory_bytes, 0, 0))?;
        fs::write(BOOT_ID, fs::read("/proc/sys/kernel/random/uuid")?)?;
        for (file, target) in [(MEMORY, "/proc/meminfo"), (BOOT_ID, "/proc/sys/kernel/random/boot_id")] {
            mount_bind(file, target)?;
            // A mount point cannot be removed.
            mount_bind(file, file)?;
        }
        self.cores.map_or(Ok(()), keep_to)
    }
}

/// The first is chosen by chance, so that sandboxes spread over the host's cores.
fn keep_to(count: usize) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
    let mut random = [0; 2];
    getrandom(&mut random, GetRandomFlags::INSECURE)?;
    let first = usize::from(u16::from_ne_bytes(random)) % cores.len();
    let mut chosen = CpuSet::new();
    for core in cores.iter().cycle().skip(first).take(count.min(cores.len())) {
        chosen.set(*core);
    }
    Ok(sched_setaffinity(None, &chosen)?)
}

pub fn has_memory() -> bool {
    Path::new(MEMORY).exists()
}

/// The text always has the same length, and is written over, so that no reader finds it empty.
pub fn show_memory(used: u64, cache: u64) -> io::Result<()> {
    let file: File = crate::state::open_plain(Path::new(MEMORY), File::options().read(true).write(true))?;
    let mut first_line = [0; 32];
    file.read_exact_at(&mut first_line, 0)?;
    let text = String::from_utf8_lossy(&first_line);
    let total: Option<u64> = text.split_whitespace().nth(1).and_then(|total| total.parse().ok());
    let total = total.ok_or(io::ErrorKind::InvalidData)?.saturating_mul(1024);
    file.write_all_at(memory_text(total, used, cache).as_bytes(), 0)
}

fn memory_text(total: u64, used: u64, cache: u64) -> String {
    let available = total.saturating_sub(used);
    let lines = [
        ("MemTotal:", total),
        ("MemFree:", available.saturating_sub(cache)),
        ("MemAvailable:", available),
        ("Buffers:", 0),
        ("Cached:", cache),
        ("SwapCached:", 0),
        ("Active:", used),
        ("Inactive:", cache),
        ("SwapTotal:", 0),
        ("SwapFree:", 0),
        ("Shmem:", 0),
        ("SReclaimable:", 0),
    ];
    let mut text = String::new();
    for (name, bytes) in lines {
        text += &format!("{name:<16}{:>12} kB\n", bytes >> 10);
    }
    text
}
