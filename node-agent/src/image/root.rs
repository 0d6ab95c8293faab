//! The root of a thread that unpacks a layer. No path or link in the archive can lead out of it.
//!
//! At first that is the new layer's own folder, so the layers of an image can be unpacked side by side. If the archive turns
//! out to depend on those below, the root becomes the image as it is so far. The archive then sees their links and folders as a
//! container would, and the kernel turns its deletions into whiteouts.

use std::fs::File;
use std::io;
use std::path::Path;

use futures::future::BoxFuture;
use hearth_guest::container::{Overlay, enter_private_mounts};
use rustix::mount::{UnmountFlags, unmount};
use tokio::runtime::Handle;

use crate::rootless::is_rootless;

/// The layers under a new one, which may still be on their way.
pub struct Below {
    /// Lowest first.
    pub layers: Vec<String>,
    /// Whether all of them have arrived.
    pub arrival: BoxFuture<'static, bool>,
    pub runtime: Handle,
}

pub struct Root<'a> {
    layers: &'a Path,
    /// The new layer's folder, within `layers`.
    upper: &'a str,
    outside: File,
    /// `None` once they are in sight, or if there are none.
    unseen: Option<Below>,
    mounted: Option<Overlay>,
}

impl<'a> Root<'a> {
    /// Runs `work` with this thread confined. The thread must end afterwards.
    pub fn confine(
        layers: &'a Path,
        upper: &'a str,
        below: Option<Below>,
        work: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        enter_private_mounts()?;
        let unseen = below.filter(|below| !below.layers.is_empty());
        let mut root = Self { layers, upper, outside: File::open("/")?, unseen, mounted: None };
        enter(&layers.join(upper))?;
        let result = work(&mut root);
        root.leave()?;
        if let Some(overlay) = root.mounted {
            unmount(&overlay.target, UnmountFlags::DETACH)?;
        }
        result
    }

    /// Whether there are lower layers that it does not show.
    pub fn is_partial(&self) -> bool {
        self.unseen.is_some()
    }

    /// Waits for the lower layers, and shows them. After an error the thread is not confined.
    pub fn show_all(&mut self) -> io::Result<()> {
        let Some(below) = self.unseen.take() else { return Ok(()) };
        if !below.runtime.block_on(below.arrival) {
            return Err(io::Error::other("a layer under it has not arrived"));
        }
        self.leave()?;
        let upper = self.upper;
        let overlay = Overlay {
            lower: below.layers,
            upper: upper.into(),
            work: format!("{upper}-work"),
            target: format!("{upper}-merged").into(),
            is_rootless: is_rootless(),
        };
        overlay.mount()?;
        enter(&self.mounted.insert(overlay).target)
    }

    /// Afterwards paths are relative to the folder of layers.
    fn leave(&self) -> io::Result<()> {
        rustix::process::fchdir(&self.outside)?;
        rustix::process::chroot(".")?;
        std::env::set_current_dir(self.layers)
    }
}

fn enter(folder: &Path) -> io::Result<()> {
    rustix::process::chroot(folder)?;
    std::env::set_current_dir("/")
}
