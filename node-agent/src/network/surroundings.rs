//! What the firewall knows of the world outside this host's machines. It is kept on disk, so that the rules are whole from the
//! moment at which an agent starts.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files::{self, Survives};

const FILE: &str = "surroundings.json";

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Surroundings {
    /// The other hosts.
    pub peers: BTreeSet<Ipv4Addr>,
    /// Those of them whose packets may come unencrypted.
    pub clear_peers: BTreeSet<Ipv4Addr>,
    /// The cluster's API servers, etcd and bucket.
    pub services: BTreeSet<SocketAddrV4>,
    /// Where the gateways listen.
    pub gateways: BTreeSet<SocketAddrV4>,
    /// The ranges from which machines get their addresses.
    pub cluster: Vec<ipnet::Ipv4Net>,
    /// While only Hearth wants this host to forward: the links that did so before.
    pub routers: Option<BTreeSet<String>>,
}

impl Surroundings {
    /// All of it is learned again, so a file that cannot be read counts as empty.
    pub fn load(agent_folder: &Path) -> Self {
        std::fs::read(agent_folder.join(FILE))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default()
    }

    pub fn save(&self, agent_folder: &Path) {
        let _ = files::replace(
            &agent_folder.join(FILE),
            serde_json::json!(self).to_string().as_bytes(),
            0o600,
            Survives::Kill,
        );
    }

    /// The `nft` commands that put it in force.
    pub fn commands(&self) -> String {
        let mut script = stranger_commands(self.routers.as_ref());
        let mut fill = |set: &str, elements: BTreeSet<String>| {
            script += &format!("flush set inet hearth {set}\n");
            for element in elements {
                script += &format!("add element inet hearth {set} {{ {element} }}\n");
            }
        };
        fill("peers", self.peers.iter().map(Ipv4Addr::to_string).collect());
        fill("clear_peers", self.clear_peers.iter().map(Ipv4Addr::to_string).collect());
        for (set, sockets) in [("services", &self.services), ("gateways", &self.gateways)] {
            fill(set, sockets.iter().map(|socket| format!("{} . {}", socket.ip(), socket.port())).collect());
        }
        fill("service_hosts", self.services.iter().map(|service| service.ip().to_string()).collect());
        script
    }
}

/// Their programs may start while no agent is there to notice.
const OTHERS_BRIDGES: [&str; 4] = ["docker*", "br-*", "virbr*", "podman*"];

/// The rules for other people's packets. `routers` are the links that forwarded before Hearth came.
fn stranger_commands(routers: Option<&BTreeSet<String>>) -> String {
    let mut script = String::from("flush chain inet hearth from_stranger\n");
    let Some(routers) = routers else { return script };
    let mut add = |rule: String| script += &format!("add rule inet hearth from_stranger {rule}\n");
    for name in OTHERS_BRIDGES {
        add(format!("iifname \"{name}\" accept"));
        add(format!("oifname \"{name}\" accept"));
    }
    for name in routers.iter().filter(|name| !name.contains(['"', '*', '\\'])) {
        add(format!("iifname \"{name}\" accept"));
    }
    add("meta nfproto ipv4 drop".into());
    script
}
