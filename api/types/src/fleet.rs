//! How hosts join a cluster and find its servers. This is internal to Hearth, and may change between releases.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::host::SUBNET_PREFIX;

/// A ConfigMap beside the hosts' Leases: each server's URL, by its ID.
pub const SERVERS: &str = "servers";
/// Another: each Host's address, by the first address of its subnet. With one host there is none.
pub const PEERS: &str = "peers";
/// Added to such a first address, it names the entry with that Host's public WireGuard key.
pub const KEY_SUFFIX: &str = ".key";
/// Another, by each server's ID: the `HOST:PORT` of its API, its etcd and its bucket, with spaces between. Machines may not reach these.
pub const SERVICES: &str = "services";
/// Another, by each gateway's Host: the `IP:PORT` at which it listens beyond loopback, with spaces between. Machines may reach these.
pub const GATEWAYS: &str = "gateways";
/// The Lease of the server whose controllers run.
pub const LEADER: &str = "controllers.hearth.dev";
/// In every server's certificate, so that a client can take any of them for the one that it meant.
pub const TLS_NAME: &str = "server.hearth";
/// The extension of a kubeconfig's cluster that lists all its servers.
pub const KUBECONFIG_SERVERS: &str = "hearth.dev/servers";

/// What a token lets a computer become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Node,
    Gateway,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Gateway => "gateway",
        }
    }

    /// The annotation of a Host that has the hash of this part's public key. Only that key's certificates count.
    pub fn key_annotation(self) -> String {
        format!("hearth.dev/{}-key", self.name())
    }
}

/// `POST /join-token`.
#[derive(Serialize, Deserialize)]
pub struct TokenRequest {
    pub role: Role,
    pub seconds: u32,
}

/// `POST /join`: with a token to join, and with the last certificate to renew that.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinRequest {
    pub role: Role,
    pub name: String,
    /// As PEM.
    pub public_key: String,
    pub token: Option<String>,
}

/// What a host needs to know of its cluster.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    pub authority: String,
    pub certificate: String,
    /// When to ask for the next certificate, in seconds since 1970.
    pub renew_at: i64,
    pub servers: Vec<String>,
    pub cluster_ranges: Vec<Ipv4Net>,
    pub domain: String,
    pub gateway_port: u16,
    #[serde(default)]
    pub gateway_tls_port: Option<u16>,
}

/// One Host in [`PEERS`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub address: Ipv4Addr,
    /// In base64.
    pub key: Option<String>,
}

/// Reads the data of [`PEERS`].
pub fn peers(data: &BTreeMap<String, String>) -> BTreeMap<Ipv4Net, Peer> {
    let read = |(first, address): (&String, &String)| {
        let subnet = Ipv4Net::new(first.parse().ok()?, SUBNET_PREFIX).ok()?;
        let key = data.get(&format!("{first}{KEY_SUFFIX}")).cloned();
        Some((subnet, Peer { address: address.parse().ok()?, key }))
    };
    data.iter().filter_map(read).collect()
}
