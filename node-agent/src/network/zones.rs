//! Changes the firewall's sets of machines over netlink. Running `nft` for that would double a machine's start time.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::{Context, Result};
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_netfilter::nftables::{
    DataAttribute, ListAttribute, NfTablesMessage, SetElementAttribute, SetElementList, SetElementMessage,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_NETFILTER;
use tokio::io::unix::AsyncFd;

use super::Slot;
use crate::threads;

/// `rules.nft` says what each is for.
#[derive(Clone, Copy)]
pub enum Set {
    Members,
    Zones,
    Sandboxes,
    Pods,
}

impl Set {
    fn name(self) -> &'static str {
        match self {
            Self::Members => "members",
            Self::Zones => "zones",
            Self::Sandboxes => "sandboxes",
            Self::Pods => "pods",
        }
    }

    /// The link group, where that is part of its key.
    fn group(self, slot: Slot) -> Option<u32> {
        match self {
            Self::Members | Self::Zones => Some(slot.zone),
            Self::Sandboxes | Self::Pods => None,
        }
    }

    /// For `nft`.
    pub fn add_command(self, slot: Slot) -> String {
        let group = self.group(slot).map(|group| format!("{group} . ")).unwrap_or_default();
        format!("add element inet hearth {} {{ {group}{} }}\n", self.name(), slot.address)
    }
}

/// The socket stays open, because closing one that has changed nftables waits for the kernel to settle.
pub struct FirewallSets {
    socket: Arc<Socket>,
    port: u32,
}

impl FirewallSets {
    pub fn open() -> Result<Self> {
        let mut socket = Socket::new(NETLINK_NETFILTER).context("this kernel has no nftables")?;
        let port = socket.bind_auto()?.port_number();
        // The kernel has done the work, and queued its answers, by the time that `send` returns.
        socket.set_non_blocking(true)?;
        Ok(Self { socket: socket.into(), port })
    }

    pub async fn add(&self, set: Set, slot: Slot) -> Result<()> {
        Ok(self.commit(addition(set, slot)).await??)
    }

    /// It adds the element first, in the same transaction, which no packet can see. Deleting one that is not there would fail,
    /// and after a failure the kernel makes every change of the firewall wait until it has settled.
    pub async fn remove(&self, set: Set, slot: Slot) -> Result<()> {
        match self.commit([addition(set, slot), deletion(set, slot)].concat()).await? {
            // Another program has removed the rules.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// The inner result is the kernel's verdict. Callers take turns.
    async fn commit(&self, changes: Vec<u8>) -> Result<io::Result<()>> {
        let batch = [
            encode(NetfilterProtoFamily::Unspec, ControlMessage::BatchBegin.into(), 0),
            changes,
            encode(NetfilterProtoFamily::Unspec, ControlMessage::BatchEnd.into(), 0),
        ];
        let socket = self.socket.clone();
        threads::blocking(move || {
            socket.send(&batch.concat(), 0)?;
            let mut verdict = None;
            while let Ok((answer, _)) = socket.recv_from_full() {
                if let NetlinkPayload::Error(error) =
                    NetlinkMessage::<NetfilterMessage>::deserialize(&answer)?.payload
                    && !matches!(verdict, Some(Err(_)))
                {
                    verdict = Some(error.code.map_or(Ok(()), |_| Err(error.to_io())));
                }
            }
            verdict.context("nftables gave no answer")
        })
        .await
    }
}

fn addition(set: Set, slot: Slot) -> Vec<u8> {
    let change = NfTablesMessage::NewSetElement(element(set, slot));
    encode(NetfilterProtoFamily::Inet, change.into(), NLM_F_CREATE | NLM_F_ACK)
}

fn deletion(set: Set, slot: Slot) -> Vec<u8> {
    let change = NfTablesMessage::DeleteSetElement(element(set, slot));
    encode(NetfilterProtoFamily::Inet, change.into(), NLM_F_ACK)
}

fn element(set: Set, slot: Slot) -> SetElementMessage {
    let parts = set.group(slot).map(u32::to_ne_bytes).into_iter().chain([slot.address.octets()]);
    let key = DataAttribute::Value(parts.flatten().collect());
    let attributes = vec![
        SetElementList::Table("hearth".into()),
        SetElementList::Set(set.name().into()),
        SetElementList::Elements(vec![ListAttribute::Element(vec![SetElementAttribute::Key(key)])]),
    ];
    SetElementMessage { attributes }
}

fn encode(family: NetfilterProtoFamily, inner: NetfilterMessageInner, flags: u16) -> Vec<u8> {
    let header = NetfilterHeader::new(family, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
    let mut message = NetlinkMessage::from(NetfilterMessage::new(header, inner));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    bytes
}

/// Word from the kernel that someone else has changed nftables.
pub struct Changes {
    socket: AsyncFd<Socket>,
    our_port: u32,
}

impl Changes {
    pub fn other_than(ours: &FirewallSets) -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_NETFILTER)?;
        socket.bind_auto()?;
        socket.add_membership(libc::NFNLGRP_NFTABLES as u32)?;
        socket.set_non_blocking(true)?;
        // SAFETY: a `Socket` owns its descriptor, and keeps it open for as long as it lives.
        let socket = unsafe { AsyncFd::register(socket) }?;
        Ok(Self { socket, our_port: ours.port })
    }

    /// An error, such as an overflow of the socket, counts as a change too.
    pub async fn next(&mut self) {
        while self
            .socket
            .async_io(tokio::io::Interest::READABLE, sender)
            .await
            .is_ok_and(|port| port == self.our_port)
        {}
    }

    pub fn skip_pending(&mut self) {
        while sender(self.socket.get_ref()).is_ok() {}
    }
}

/// Takes one notice, and gives the port of the socket that caused it, which ends its header.
fn sender(socket: &Socket) -> io::Result<u32> {
    let mut header = [0; size_of::<libc::nlmsghdr>()];
    socket.recv(&mut &mut header[..], 0)?;
    Ok(header.last_chunk().copied().map_or(0, u32::from_ne_bytes))
}
