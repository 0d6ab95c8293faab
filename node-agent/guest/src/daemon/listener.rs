//! Where the daemon's connections come from, whichever channel the machine has.

use std::io;
use std::os::unix::net::UnixListener;

use tokio::sync::mpsc;

use super::vm;
use crate::mux::Duplex;

pub type Connection = Box<dyn Duplex>;

pub enum Listener {
    Socket(tokio::net::UnixListener),
    Channel(mpsc::UnboundedReceiver<Connection>),
}

impl Listener {
    /// A container has inherited a socket, and a microVM has none.
    pub fn open(inherited: Option<UnixListener>) -> io::Result<Self> {
        if let Some(listener) = inherited {
            listener.set_nonblocking(true)?;
            return tokio::net::UnixListener::from_std(listener).map(Self::Socket);
        }
        // Only the host connects, and the task lasts as long as the guest.
        let (sender, connections) = mpsc::unbounded_channel();
        tokio::spawn(async { vm::channel::serve(sender).await.unwrap_or_else(|error| vm::give_up(&error)) });
        Ok(Self::Channel(connections))
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        match self {
            Self::Socket(listener) => (Box::new(axum::serve::Listener::accept(listener).await.0), ()),
            Self::Channel(connections) => match connections.recv().await {
                Some(connection) => (connection, ()),
                None => std::future::pending().await,
            },
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}
