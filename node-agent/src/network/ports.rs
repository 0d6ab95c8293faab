//! The ports of the edge, on the address that this host has among its machines.

/// The firewall brings machines' questions here from port 53.
pub const NAMES_PORT: u16 = 7053;
/// Other hosts' gateways reach this one's machines here.
pub const RELAY_PORT: u16 = 7054;
/// The firewall brings Pods' calls of the API here. It is the agent's.
pub const API_PORT: u16 = 7055;
/// The firewall brings here what machines send to host names that have rules.
pub const EGRESS_PORT: u16 = 7056;
