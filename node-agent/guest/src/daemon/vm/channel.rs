//! The private channel to the host: a serial port under QEMU, and vsock under Firecracker.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType, listen, socket_with};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::super::descriptor::Descriptor;
use super::super::listener::Connection;
use crate::failure::doing;
use crate::mux;
use crate::protocol::VSOCK_PORT;

const CONSOLE_DEVICE: &str = "0x0003\n";
/// The host announces a port, and then that it is open, some time after the driver has loaded.
const PORT_PAUSE: Duration = Duration::from_millis(2);

/// Passes on each connection from the host. It ends only with an error.
pub async fn serve(connections: mpsc::UnboundedSender<Connection>) -> io::Result<()> {
    let devices = doing("list virtio devices", fs::read_dir("/sys/bus/virtio/devices"))?;
    let is_serial = |device: fs::DirEntry| {
        fs::read_to_string(device.path().join("device")).is_ok_and(|id| id == CONSOLE_DEVICE)
    };
    if devices.flatten().any(is_serial) {
        let port = doing("open a virtio_console port", open_port().await)?;
        return mux::accept(port, |connection| _ = connections.send(Box::new(connection))).await;
    }
    let listener = Descriptor::new(doing("listen on virtio vsock", listen_on_vsock())?)?;
    loop {
        match listener.when_readable(|| accept_from_host(&listener)).await {
            Ok(connection) => _ = connections.send(Box::new(connection)),
            // Out of descriptors, or not from the host.
            Err(_) => tokio::time::sleep(PORT_PAUSE).await,
        }
    }
}

fn vsock_address(host: u32, port: u32) -> libc::sockaddr_vm {
    libc::sockaddr_vm {
        svm_family: libc::AF_VSOCK as libc::sa_family_t,
        svm_reserved1: 0,
        svm_port: port,
        svm_cid: host,
        svm_zero: [0; 4],
    }
}

fn listen_on_vsock() -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::VSOCK, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    let address = vsock_address(libc::VMADDR_CID_ANY, VSOCK_PORT);
    // SAFETY: the pointer and the length are those of `address`.
    if unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32) }
        != 0
    {
        return Err(io::Error::last_os_error());
    }
    listen(&socket, libc::SOMAXCONN)?;
    Ok(socket)
}

/// The workload can connect too, where the kernel has vsock loopback.
fn accept_from_host(listener: &impl std::os::fd::AsFd) -> io::Result<UnixStream> {
    let mut peer = vsock_address(0, 0);
    let mut length = size_of_val(&peer) as u32;
    let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the pointer and the length are those of `peer`, and a new descriptor has no other owner.
    let socket = unsafe {
        match libc::accept4(listener.as_fd().as_raw_fd(), (&raw mut peer).cast(), &mut length, flags) {
            ..0 => return Err(io::Error::last_os_error()),
            descriptor => OwnedFd::from_raw_fd(descriptor),
        }
    };
    if peer.svm_cid != libc::VMADDR_CID_HOST {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    // All that is done with it is the same for any stream socket.
    UnixStream::from_std(socket.into())
}

async fn open_port() -> io::Result<Port> {
    let file = loop {
        let name = fs::read_dir("/sys/class/virtio-ports")?.flatten().next().map(|port| port.file_name());
        match name
            .and_then(|name| File::options().read(true).write(true).open(Path::new("/dev").join(name)).ok())
        {
            Some(file) => break file,
            None => tokio::time::sleep(PORT_PAUSE).await,
        }
    };
    // Tokio would take the hang-up of a port that is not open yet as final.
    while poll(&mut [PollFd::new(&file, PollFlags::HUP)], Some(&Timespec::default()))? > 0 {
        tokio::time::sleep(PORT_PAUSE).await;
    }
    rustix::io::ioctl_fionbio(&file, true)?;
    // SAFETY: a `File` keeps the same descriptor open for as long as it lives.
    Ok(Port(unsafe { AsyncFd::register(file) }?))
}

struct Port(AsyncFd<File>);

impl AsyncRead for Port {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let read = |port: &AsyncFd<File>| Ok(rustix::io::read(port, buffer.initialize_unfilled())?);
            if let Ok(count) = ready!(self.0.poll_read_ready(context))?.try_io(read) {
                return Poll::Ready(count.map(|count| buffer.advance(count)));
            }
        }
    }
}

impl AsyncWrite for Port {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            if let Ok(count) =
                ready!(self.0.poll_write_ready(context))?.try_io(|port| Ok(rustix::io::write(port, bytes)?))
            {
                return Poll::Ready(count);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
