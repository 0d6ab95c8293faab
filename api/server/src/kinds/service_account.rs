//! A ServiceAccount.

use hearth_types::name;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use k8s_openapi::api::core::v1::ServiceAccount;

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::guards::nodes;
use crate::registry::{NodeRequest, NodeVerdict, Resource, Rights, Strategy};
use crate::schema::Marker;
use crate::verb::Subresource;

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["sa".into()],
        subresources: vec![Subresource::Token],
        returns_deleted: true,
        markers: &[(".secrets", Marker::ByField("name")), (".secrets[]", Marker::Atomic)],
        rights: Rights {
            view: &[(READ, "serviceaccounts")],
            edit: &[
                (WRITE, "serviceaccounts"),
                ("create", "serviceaccounts/token"),
                ("impersonate", "serviceaccounts"),
            ],
            admin: &[],
        },
        strategy: Box::new(AccountStrategy),
        ..Resource::kubernetes::<ServiceAccount>()
    }
}

impl Admit for ServiceAccount {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, _: Option<&Self>, _: &mut Problems) {
        self.secrets.take_if(|secrets| secrets.is_empty());
        self.image_pull_secrets.take_if(|secrets| secrets.is_empty());
    }
}

struct AccountStrategy;

impl Strategy for AccountStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        let is_used_here =
            || nodes::pods(state, request).any(|pod| pod.spec.service_account_name == request.key.name());
        NodeVerdict::only_if(request.subresource == Some(Subresource::Token) && is_used_here())
    }
}
