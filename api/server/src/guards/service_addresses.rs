//! Gives each Service its cluster IP and its node ports, and each App its lasting address. No two have the same.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use hearth_store::Txn;
use hearth_types::kubernetes::Service;
use hearth_types::kubernetes::service::{
    API_ADDRESS, APP_RANGE, NAME_SERVER_ADDRESS, NODE_PORTS, SERVICE_RANGE, ServiceKind,
};
use hearth_types::validation::Problems;
use serde::Deserialize;
use serde_json::json;

use super::reads::rewritten;
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::layout;
use crate::registry::Change;

/// The addresses below this one are given only to those who ask for them.
const FIRST_CHOSEN: u32 = 256;

pub fn assign(txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
    let spec = Service::deserialize(&*change.object).map_err(ApiError::internal)?.spec;
    let mut addresses =
        HashSet::from([SERVICE_RANGE.network(), SERVICE_RANGE.broadcast(), NAME_SERVER_ADDRESS]);
    let mut node_ports = HashSet::new();
    for other in state.table(change.kind).objects().filter(|other| other.key != *change.key) {
        addresses.extend(other.field(0).parse::<Ipv4Addr>());
        let ports = other.parsed::<Service>().into_iter().flat_map(|other| &other.spec.ports);
        node_ports.extend(ports.filter_map(|port| port.node_port));
    }
    let had_address = change.stored.is_some_and(|stored| stored["spec"]["clusterIP"] == spec.cluster_ip);
    if !change.identity.is_ours() && !had_address {
        addresses.insert(API_ADDRESS);
    }

    let mut problems = Problems::default();
    let written = &mut change.object["spec"];
    match spec.address() {
        Some(address) if !SERVICE_RANGE.contains(&address) => {
            problems.invalid("spec.clusterIP", address, format_args!("must be in {SERVICE_RANGE}"))
        }
        Some(address) if addresses.contains(&address) => {
            problems.invalid("spec.clusterIP", address, "is already allocated")
        }
        None if !spec.is_headless() && spec.kind != ServiceKind::ExternalName => {
            let first = SERVICE_RANGE.network().to_bits() + FIRST_CHOSEN;
            match any_free(first..=SERVICE_RANGE.broadcast().to_bits(), |bits| {
                !addresses.contains(&Ipv4Addr::from_bits(bits))
            }) {
                Some(bits) => {
                    written["clusterIP"] = Ipv4Addr::from_bits(bits).to_string().into();
                    written["clusterIPs"] = json!([written["clusterIP"]]);
                }
                None => {
                    problems.forbidden("spec.clusterIP", format_args!("{SERVICE_RANGE} has no free address"))
                }
            }
        }
        Some(_) | None => {}
    }

    let mut own = HashSet::new();
    problems.each("spec.ports", &spec.ports, |port, problems| match port.node_port {
        Some(number) if !NODE_PORTS.contains(&number) => {
            problems.invalid(
                "nodePort",
                number,
                format_args!("must be from {} to {}", NODE_PORTS.start(), NODE_PORTS.end()),
            );
        }
        Some(number) if node_ports.contains(&number) || !own.insert((number, port.protocol)) => {
            problems.invalid("nodePort", number, "provided port is already allocated");
        }
        Some(_) | None => {}
    });
    node_ports.extend(own.into_iter().map(|(number, _)| number));
    let wants_node_ports = spec.has_node_ports() && spec.allocate_load_balancer_node_ports != Some(false);
    for (index, _) in
        spec.ports.iter().enumerate().filter(|(_, port)| wants_node_ports && port.node_port.is_none())
    {
        let all = u32::from(*NODE_PORTS.start())..=u32::from(*NODE_PORTS.end());
        match any_free(all, |number| !node_ports.contains(&(number as u16))) {
            Some(number) => {
                node_ports.insert(number as u16);
                written["ports"][index]["nodePort"] = number.into();
            }
            None => {
                problems.forbidden(format_args!("spec.ports[{index}].nodePort"), "all node ports are taken")
            }
        }
    }
    problems
        .into_result()
        .map_err(|problems| ApiError::invalid(change.kind, change.key.name(), &problems))?;
    Ok(rewritten(txn, state, layout::SERVICE_GUARD))
}

/// For a ServiceName.
pub fn assign_to_app(txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
    let spec = &mut change.object["spec"];
    if let Some(kept) = change.stored.and_then(|stored| stored["spec"].get("clusterIP")) {
        spec["clusterIP"] = kept.clone();
        return Ok(txn);
    }
    json_patch::merge(spec, &json!({"clusterIP": null}));
    if spec["addresses"][0].is_null() {
        return Ok(txn);
    }
    let others = state.table(change.kind).objects();
    let taken: HashSet<Ipv4Addr> = others.filter_map(|other| other.field(0).parse().ok()).collect();
    let all = APP_RANGE.network().to_bits()..=APP_RANGE.broadcast().to_bits() - 1;
    // With none left, its name gives its replicas' own addresses.
    let Some(bits) = any_free(all, |bits| !taken.contains(&Ipv4Addr::from_bits(bits))) else {
        return Ok(txn);
    };
    spec["clusterIP"] = Ipv4Addr::from_bits(bits).to_string().into();
    Ok(rewritten(txn, state, layout::APP_ADDRESS_GUARD))
}

/// At random, so that one which has just been given back is unlikely to be used again soon.
fn any_free(all: std::ops::RangeInclusive<u32>, is_free: impl Fn(u32) -> bool) -> Option<u32> {
    let start = fastrand::u32(all.clone());
    (start..=*all.end()).chain(*all.start()..start).find(|number| is_free(*number))
}
