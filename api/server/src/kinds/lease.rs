//! A Lease. Each Host renews one, and so does the leader of the controllers.

use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::name;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use k8s_openapi::api::coordination::v1::Lease;

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::nodes;
use crate::registry::{Audited, Column, NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::verb::Verb;

pub fn resource() -> Resource {
    Resource {
        columns: vec![
            Column::name(),
            Column::path("Holder", "string", ".spec.holderIdentity"),
            Column::age(),
        ],
        is_heartbeat: true,
        audited: Audited::ChangesOfUsers,
        rights: Rights { view: &[], edit: &[(READ, "leases"), (WRITE, "leases")], admin: &[] },
        strategy: Box::new(LeaseStrategy),
        ..Resource::kubernetes::<Lease>()
    }
}

impl Admit for Lease {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        if let Some(seconds @ ..=0) = self.spec.get_or_insert_default().lease_duration_seconds {
            problems.invalid("spec.leaseDurationSeconds", seconds, "must be greater than 0");
        }
    }
}

struct LeaseStrategy;

impl Strategy for LeaseStrategy {
    fn authorise_node(&self, _: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        let is_own = request.verb == Verb::Create
            || (request.verb == Verb::Patch && request.key.name() == request.host);
        NodeVerdict::only_if(is_own && request.key.namespace() == HOST_LEASE_NAMESPACE)
    }

    fn authorise_write(&self, _: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        nodes::require_own_name(write, host)
    }
}
