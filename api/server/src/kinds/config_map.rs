//! A ConfigMap.

use hearth_client::inputs::Kind;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Placement, fleet, name};
use k8s_openapi::api::core::v1::ConfigMap;

use crate::admission::Admit;
use crate::admission::data::{check_data, check_immutable};
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::guards::nodes;
use crate::registry::{Column, NodeRequest, NodeVerdict, Resource, Rights, Strategy};
use crate::verb::Verb;

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["cm".into()],
        columns: vec![Column::name(), Column::key_count(), Column::age()],
        rights: Rights { view: &[(READ, "configmaps")], edit: &[(WRITE, "configmaps")], admin: &[] },
        strategy: Box::new(ConfigMapStrategy),
        ..Resource::kubernetes::<ConfigMap>()
    }
}

impl Admit for ConfigMap {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        self.data.take_if(|data| data.is_empty());
        self.binary_data.take_if(|data| data.is_empty());
        let texts = self.data.iter().flatten().map(|(key, text)| (key, text.len()));
        let binaries = self.binary_data.iter().flatten().map(|(key, value)| (key, value.0.len()));
        check_data(texts.chain(binaries.clone()), problems);
        for (key, _) in
            binaries.filter(|(key, _)| self.data.as_ref().is_some_and(|data| data.contains_key(*key)))
        {
            problems.invalid("binaryData", key, "is also a key of data");
        }
        if let Some(stored) = stored {
            let is_same = self.data == stored.data && self.binary_data == stored.binary_data;
            check_immutable(stored.immutable, self.immutable, is_same, problems);
        }
    }
}

struct ConfigMapStrategy;

impl Strategy for ConfigMapStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        let name = request.access.name;
        let describes_fleet = request.key.namespace() == HOST_LEASE_NAMESPACE
            && [fleet::SERVERS, fleet::PEERS, fleet::SERVICES, fleet::GATEWAYS].contains(&name);
        let needs_it = |placement: Placement| nodes::reads(&placement, Kind::ConfigMap, name);
        match request.verb {
            Verb::List | Verb::Watch if describes_fleet => NodeVerdict::Allow,
            Verb::Get | Verb::List | Verb::Watch if !name.is_empty() => {
                let is_for_pod =
                    nodes::pods(state, request).any(|pod| pod.spec.sources().config_maps.contains(name));
                NodeVerdict::only_if(is_for_pod || nodes::placements(state, request).any(needs_it))
            }
            _ => NodeVerdict::Deny,
        }
    }
}
