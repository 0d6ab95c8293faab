//! Makes the kernel forget the UDP flows that it has sent to an endpoint which is gone. A client that keeps sending from one port
//! would otherwise stay with that endpoint for ever.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Tuple,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_NETFILTER;

/// It blocks.
pub fn forget(endpoints: &BTreeSet<Ipv4Addr>) -> io::Result<()> {
    let listing = Socket::new(NETLINK_NETFILTER)?;
    let deleting = Socket::new(NETLINK_NETFILTER)?;
    send(&listing, NLM_F_DUMP, ConntrackMessage::Get(Vec::new()))?;
    loop {
        let (datagram, _) = listing.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkMessage::<NetfilterMessage>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::Done(_) => return Ok(()),
                NetlinkPayload::Error(error) => return Err(error.to_io()),
                NetlinkPayload::InnerMessage(NetfilterMessage {
                    inner: NetfilterMessageInner::Conntrack(ConntrackMessage::New(flow)),
                    ..
                }) => {
                    if let Some(stale) = if_balanced_to(flow, endpoints) {
                        send(&deleting, 0, ConntrackMessage::Delete(vec![stale]))?;
                    }
                }
                _ => {}
            }
        }
    }
}

fn send(socket: &Socket, flags: u16, request: ConntrackMessage) -> io::Result<()> {
    let mut message = NetlinkMessage::from(NetfilterMessage::new(
        NetfilterHeader::new(NetfilterProtoFamily::IPv4, 0, 0),
        request,
    ));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send(&bytes, 0).map(drop)
}

/// Gives what names the flow.
fn if_balanced_to(
    flow: Vec<ConntrackAttribute>,
    endpoints: &BTreeSet<Ipv4Addr>,
) -> Option<ConntrackAttribute> {
    let mut original = Vec::new();
    let mut reply = Vec::new();
    for attribute in flow {
        match attribute {
            ConntrackAttribute::CtaTupleOrig(parts) => original = parts,
            ConntrackAttribute::CtaTupleReply(parts) => reply = parts,
            _ => {}
        }
    }
    let is_udp = original.iter().any(
        |part| matches!(part, Tuple::Proto(fields) if fields.contains(&ProtoTuple::Protocol(Protocol::Udp))),
    );
    let endpoint = addresses(&reply).find_map(|address| match address {
        IPTuple::SourceAddress(IpAddr::V4(source)) if endpoints.contains(source) => Some(*source),
        _ => None,
    })?;
    let is_direct =
        addresses(&original).any(|address| *address == IPTuple::DestinationAddress(endpoint.into()));
    (is_udp && !is_direct).then_some(ConntrackAttribute::CtaTupleOrig(original))
}

fn addresses(parts: &[Tuple]) -> impl Iterator<Item = &IPTuple> {
    parts.iter().flat_map(|part| if let Tuple::Ip(addresses) = part { &addresses[..] } else { &[] })
}
