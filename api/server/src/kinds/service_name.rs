//! A ServiceName: the addresses of an App's ready replicas, for the name servers.

use hearth_store::Txn;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{ServiceName, name};

use crate::admission::Admit;
use crate::auth::roles::READ;
use crate::cache::State;
use crate::error::Result;
use crate::guards::{nodes, service_addresses};
use crate::registry::{Change, NodeRequest, NodeVerdict, Resource, Rights, Strategy};

pub fn resource() -> Resource {
    Resource {
        rights: Rights { view: &[(READ, "servicenames")], edit: &[], admin: &[] },
        strategy: Box::new(ServiceNameStrategy),
        ..Resource::hearth::<ServiceName>()
    }
}

impl Admit for ServiceName {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, _: Option<&Self>, _: &mut Problems) {}
}

struct ServiceNameStrategy;

impl Strategy for ServiceNameStrategy {
    fn authorise_node(&self, _: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        nodes::if_follows_all(request)
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        service_addresses::assign_to_app(txn, state, change)
    }
}
