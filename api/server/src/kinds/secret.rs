//! A Secret.

use hearth_client::inputs::Kind;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Placement, name};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;

use crate::admission::Admit;
use crate::admission::data::{check_data, check_immutable};
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::guards::nodes;
use crate::registry::{Audited, Column, NodeRequest, NodeVerdict, Resource, Rights, Strategy};
use crate::verb::Verb;

pub fn resource() -> Resource {
    Resource {
        selectable: vec!["type".into()],
        columns: vec![
            Column::name(),
            Column::path("Type", "string", ".type"),
            Column::key_count(),
            Column::age(),
        ],
        audited: Audited::Reads,
        rights: Rights { view: &[], edit: &[(READ, "secrets"), (WRITE, "secrets")], admin: &[] },
        strategy: Box::new(SecretStrategy),
        ..Resource::kubernetes::<Secret>()
    }
}

impl Admit for Secret {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        let data = self.data.get_or_insert_default();
        data.extend(
            self.string_data.take().into_iter().flatten().map(|(key, text)| (key, ByteString(text.into()))),
        );
        check_data(data.iter().map(|(key, value)| (key, value.0.len())), problems);

        let kind = self.type_.take().filter(|kind| !kind.is_empty()).unwrap_or_else(|| "Opaque".into());
        let needed: &[&str] = match kind.as_str() {
            "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
            "kubernetes.io/tls" => &["tls.crt", "tls.key"],
            _ => &[],
        };
        for key in needed.iter().filter(|key| !data.contains_key(**key)) {
            problems.required(format_args!("data[{key}]"), format_args!("a Secret of type {kind} holds it"));
        }
        self.type_ = Some(kind);
        self.data.take_if(|data| data.is_empty());

        let Some(stored) = stored else { return };
        if self.type_ != stored.type_ {
            problems.forbidden("type", "cannot change");
        }
        check_immutable(stored.immutable, self.immutable, self.data == stored.data, problems);
    }
}

struct SecretStrategy;

impl Strategy for SecretStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        let name = request.access.name;
        if name.is_empty() || !matches!(request.verb, Verb::Get | Verb::List | Verb::Watch) {
            return NodeVerdict::Deny;
        }
        let needs_it = |placement: Placement| {
            nodes::reads(&placement, Kind::Secret, name)
                || placement.spec.machine.image_pull_secret.as_deref() == Some(name)
        };
        let is_for_pod = nodes::pods(state, request).any(|pod| pod.spec.sources().secrets.contains(name));
        if is_for_pod || nodes::placements(state, request).any(needs_it) {
            NodeVerdict::Allow
        } else {
            NodeVerdict::IfNamedBy(nodes::builds(state, request))
        }
    }
}
