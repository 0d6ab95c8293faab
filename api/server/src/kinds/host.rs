//! A Host: a computer that runs Machines.

use hearth_store::Txn;
use hearth_types::host::SUBNET_PREFIX;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Host, HostStatus, Outcome, fleet, name};
use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::Admit;
use crate::auth::roles::READ;
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::guards::nodes;
use crate::guards::reads::rewritten;
use crate::layout;
use crate::layout::SUBNET_GUARD;
use crate::names::{Key, Names};
use crate::registry::{Change, NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::verb::{Subresource, Verb};

pub fn resource() -> Resource {
    Resource {
        subresources: vec![Subresource::Status],
        rights: Rights { view: &[(READ, "hosts"), ("get", "hosts/status")], edit: &[], admin: &[] },
        strategy: Box::new(HostStrategy),
        ..Resource::hearth::<Host>()
    }
}

impl Admit for Host {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if self.metadata.name.as_deref() == Some(fleet::LEADER) {
            problems.forbidden("metadata.name", "is that of the controllers' Lease");
        }
        match (self.spec.subnet, stored.and_then(|stored| stored.spec.subnet)) {
            (None, assigned) => self.spec.subnet = assigned,
            (Some(wanted), Some(assigned)) if wanted != assigned => {
                problems.forbidden("spec.subnet", "cannot change")
            }
            (Some(wanted), _) if wanted.prefix_len() != SUBNET_PREFIX || wanted != wanted.trunc() => {
                problems.invalid("spec.subnet", wanted, format_args!("must be a whole /{SUBNET_PREFIX}"));
            }
            (Some(_), _) => {}
        }
        self.status.get_or_insert_with(|| HostStatus {
            conditions: Outcome::pending("its agent has not reported yet"),
            ..Default::default()
        });
    }
}

struct HostStrategy;

impl Strategy for HostStrategy {
    fn authorise_node(&self, _: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        match (request.subresource, request.verb) {
            (None, Verb::Create) => NodeVerdict::Allow,
            (None | Some(Subresource::Status), Verb::Get | Verb::List | Verb::Watch | Verb::Patch) => {
                NodeVerdict::only_if(request.access.name == request.host)
            }
            _ => NodeVerdict::Deny,
        }
    }

    fn authorise_write(&self, _: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        nodes::require_own_name(write, host)?;
        if write.stored.is_none() && !write.object["metadata"]["annotations"].is_null() {
            return Err("a node cannot enrol a key".into());
        }
        if write.subresource.is_some() {
            Ok(())
        } else {
            nodes::changes_only(write, true, &["/metadata/labels"])
        }
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        if change.stored.is_some() {
            return Ok(txn);
        }
        subnet_is_unique(txn, state, &change.settings.cluster_ranges, change.key, change.object)
    }

    fn on_removal(&self, txn: Txn, _: &State, object: &Object) -> Txn {
        txn.delete(layout::host_guard(object.key.name()))
    }
}

/// No two Hosts share a subnet. A new Host that names none gets the first that is free.
fn subnet_is_unique(txn: Txn, state: &State, ranges: &[Ipv4Net], key: &Key, host: &mut Value) -> Result<Txn> {
    let hosts = &Names::of::<Host>();
    let subnet_of = |host: &Value| Ipv4Net::deserialize(&host["spec"]["subnet"]).ok();
    let held = |other: &Object| {
        other.parsed::<Host>().map_or_else(|| subnet_of(&other.value()), |other| other.spec.subnet)
    };
    let taken: std::collections::HashSet<Ipv4Net> =
        state.table(hosts).objects().filter_map(|other| held(other)).collect();
    let wanted = subnet_of(host);
    let mut candidates = ranges.iter().flat_map(|range| range.subnets(SUBNET_PREFIX)).flatten();
    let subnet =
        candidates.find(|subnet| !taken.contains(subnet) && wanted.is_none_or(|wanted| wanted == *subnet));
    let subnet = subnet.ok_or_else(|| match wanted {
        Some(wanted) => ApiError::forbidden(
            hosts,
            key.name(),
            format_args!("{wanted} is taken, or outside --cluster-cidr"),
        ),
        None => {
            ApiError::forbidden(hosts, key.name(), "every subnet is taken; add a range with --cluster-cidr")
        }
    })?;
    host["spec"]["subnet"] = json!(subnet);
    Ok(rewritten(txn, state, SUBNET_GUARD))
}
