//! Our end of a pipe or a terminal, which never blocks the daemon's one thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Descriptor(AsyncFd<OwnedFd>);

impl Descriptor {
    pub fn new(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        let descriptor = descriptor.into();
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        // SAFETY: an `OwnedFd` keeps the same descriptor open for as long as it lives.
        Ok(Self(unsafe { AsyncFd::register(descriptor) }?))
    }

    /// Waits until `read` does something other than fail with `WouldBlock`.
    pub async fn when_readable<T>(&self, mut read: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        self.0.async_io(Interest::READABLE, |_| read()).await
    }

    /// Up to `most` bytes, and none at the end.
    pub fn try_read(&self, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most];
        match rustix::io::read(self, &mut bytes[..]) {
            Ok(count) => bytes.truncate(count),
            // That is how a terminal says that nobody has its other end.
            Err(rustix::io::Errno::IO) => bytes.clear(),
            Err(error) => return Err(error.into()),
        }
        Ok(bytes)
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            let mut readiness = self.0.writable().await?;
            // A terminal that has hung up stays "ready" for ever, and still takes nothing.
            let is_closed = readiness.ready().is_write_closed();
            match readiness.try_io(|descriptor| Ok(rustix::io::write(descriptor, bytes)?)) {
                Ok(result) => return result,
                Err(_) if is_closed => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(_) => {}
            }
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
