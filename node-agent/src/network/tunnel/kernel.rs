//! Sets up the kernel's WireGuard link, through netlink.

use anyhow::Result;
use futures::TryStreamExt;
use genetlink::GenetlinkHandle;
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_generic::GenlMessage;
use netlink_packet_wireguard::{
    WireguardAddressFamily, WireguardAllowedIp, WireguardAllowedIpAttr, WireguardAttribute as Attribute,
    WireguardCmd, WireguardMessage, WireguardPeer, WireguardPeerAttribute as PeerAttribute,
    WireguardPeerFlags,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Config, LINK, PORT};

/// Peers that stay keep their sessions.
pub async fn configure(config: &Config) -> Result<()> {
    let (connection, mut handle, _) = genetlink::new_connection()?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let own = vec![Attribute::PrivateKey(config.private_key), Attribute::ListenPort(PORT)];
    request(&mut handle, WireguardCmd::SetDevice, NLM_F_ACK, own).await?;

    let mut changes = Vec::new();
    for attribute in request(&mut handle, WireguardCmd::GetDevice, NLM_F_DUMP, Vec::new()).await? {
        let Attribute::Peers(found) = attribute else { continue };
        for attribute in found.into_iter().flat_map(|peer| peer.0) {
            if let PeerAttribute::PublicKey(key) = attribute
                && config.peers.iter().all(|peer| peer.key != key)
            {
                changes.push(vec![
                    PeerAttribute::PublicKey(key),
                    PeerAttribute::Flags(WireguardPeerFlags::RemoveMe),
                ]);
            }
        }
    }
    for peer in &config.peers {
        let allowed = WireguardAllowedIp(vec![
            WireguardAllowedIpAttr::Family(WireguardAddressFamily::Ipv4),
            WireguardAllowedIpAttr::IpAddr(peer.address.into()),
            WireguardAllowedIpAttr::Cidr(32),
        ]);
        changes.push(vec![
            PeerAttribute::PublicKey(peer.key),
            PeerAttribute::Endpoint((peer.endpoint, PORT).into()),
            PeerAttribute::AllowedIps(vec![allowed]),
        ]);
    }
    for change in changes {
        request(
            &mut handle,
            WireguardCmd::SetDevice,
            NLM_F_ACK,
            vec![Attribute::Peers(vec![WireguardPeer(change)])],
        )
        .await?;
    }
    Ok(())
}

/// Gives the attributes of all the answers.
async fn request(
    handle: &mut GenetlinkHandle,
    cmd: WireguardCmd,
    flags: u16,
    mut attributes: Vec<Attribute>,
) -> Result<Vec<Attribute>> {
    attributes.insert(0, Attribute::IfName(LINK.into()));
    let mut message = NetlinkMessage::from(GenlMessage::from_payload(WireguardMessage { cmd, attributes }));
    message.header.flags = NLM_F_REQUEST | flags;
    let mut answers = handle.request(message).await?;
    let mut found = Vec::new();
    while let Some(answer) = answers.try_next().await? {
        match answer.payload {
            NetlinkPayload::InnerMessage(message) => found.extend(message.payload.attributes),
            NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io().into()),
            _ => {}
        }
    }
    Ok(found)
}
