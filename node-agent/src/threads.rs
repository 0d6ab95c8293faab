//! Work that cannot be done on the runtime's own threads.

use std::io;
use std::path::Path;

use anyhow::Result;

/// Runs blocking work off the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Runs work on a thread that ends with it, so that it may change its namespaces or its root.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // Untouched stack costs nothing, and clearing a folder of an image recurses.
    const STACK_BYTES: usize = 64 << 20;
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || drop(sender.send(work())))?;
    result.await?
}

/// Makes `folder` the root of the calling thread, which must be one from [`on_own_thread`].
pub fn confine_thread(folder: &Path) -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS) }?;
    rustix::process::chroot(folder)?;
    std::env::set_current_dir("/")
}
