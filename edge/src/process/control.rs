//! What an edge and those who manage it say to each other. Later releases must understand these messages.
//!
//! Each is one write of JSON, with any sockets attached. The edge answers each request once.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hearth_agent::sockets::short_path;
use hearth_types::Site;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::sockets::Sockets;
use crate::gateway::{Options, Totals};

pub const SOCKET: &str = "control.sock";
pub const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);
const MOST_BYTES: usize = 16 << 10;
const MOST_SOCKETS: usize = 16;

/// In a data folder.
pub fn folder(data_folder: &Path) -> PathBuf {
    data_folder.join("edge")
}

/// An edge that has other settings than its parent wants is replaced.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// What tells its program from any other.
    pub build: String,
    pub agent_folder: PathBuf,
    /// The name of its Host.
    #[serde(default)]
    pub host: String,
    /// Without root: the process that holds the machines' network.
    pub holder: Option<i32>,
    pub gateway: Option<GatewaySettings>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GatewaySettings {
    pub site: Site,
    /// The names of its sockets.
    pub plain: String,
    pub tls: Option<String>,
    #[serde(default)]
    pub options: Options,
}

/// The first that a new edge hears, and the answer to [`Request::Describe`]. The sockets come with it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub settings: Settings,
    pub address: Option<Ipv4Addr>,
    pub sockets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Describe,
    /// The address that the host has among its machines.
    Listen(Ipv4Addr),
    Totals,
    /// A successor serves on its sockets.
    Retire,
    Stop,
}

/// To all but [`Request::Describe`].
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Totals(Totals),
    Failed(String),
}

/// It blocks.
pub struct Channel(pub UnixStream);

impl Channel {
    pub fn connect(data_folder: &Path, patience: Duration) -> io::Result<Self> {
        let (_open, path) = short_path(&folder(data_folder), SOCKET)?;
        let stream = UnixStream::connect(path)?;
        stream.set_read_timeout(Some(patience))?;
        Ok(Self(stream))
    }

    pub fn ask(&self, request: &Request) -> io::Result<Answer> {
        self.send(request, &[])?;
        Ok(self.receive()?.0)
    }

    pub fn send_state(
        &self,
        settings: &Settings,
        address: Option<Ipv4Addr>,
        sockets: &Sockets,
    ) -> io::Result<()> {
        let state =
            State { settings: settings.clone(), address, sockets: sockets.0.keys().cloned().collect() };
        self.send(&state, &Vec::from_iter(sockets.0.values().map(AsFd::as_fd)))
    }

    pub fn receive_state(&self) -> io::Result<(State, Sockets)> {
        let (state, attached): (State, _) = self.receive()?;
        let sockets = Sockets(state.sockets.iter().cloned().zip(attached).collect());
        Ok((state, sockets))
    }

    pub fn send(&self, message: &impl Serialize, attached: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_SOCKETS))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !attached.is_empty() {
            ancillary.push(SendAncillaryMessage::ScmRights(attached));
        }
        let bytes = serde_json::to_vec(message)?;
        rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut ancillary, SendFlags::NOSIGNAL)
        })?;
        Ok(())
    }

    /// The other side has sent one message, and waits. So one read gives just that.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_SOCKETS))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut bytes = vec![0; MOST_BYTES];
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut ancillary,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let mut attached = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(sockets) = message {
                attached.extend(sockets);
            }
        }
        Ok((serde_json::from_slice(&bytes[..received.bytes])?, attached))
    }
}
