//! A machine's own limits on its traffic, as elements of the firewall's sets.

use std::net::Ipv4Addr;

use hearth_types::MachineSpec;
use hearth_types::machine::Ingress;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Slot;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    /// No machine may connect to it.
    pub is_closed: bool,
    /// The only ranges that it may reach, if it is limited. They do not overlap.
    pub allowed: Option<Vec<Ipv4Net>>,
}

impl Policy {
    pub fn of(spec: &MachineSpec) -> Self {
        Self { is_closed: spec.ingress() == Ingress::None, allowed: spec.network.allowed_ranges() }
    }

    pub fn lets_reach(&self, address: Ipv4Addr) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.iter().any(|range| range.contains(&address)))
    }

    /// The `nft` commands that `add` or `delete` its limit on where it may connect.
    pub(super) fn egress_commands(&self, verb: &str, Slot { address, .. }: Slot) -> String {
        let Some(allowed) = &self.allowed else { return String::new() };
        let exceptions = allowed
            .iter()
            .map(|range| format!("{verb} element inet hearth allowed {{ {address} . {range} }}\n"));
        exceptions.chain([format!("{verb} element inet hearth sealed {{ {address} }}\n")]).collect()
    }
}
