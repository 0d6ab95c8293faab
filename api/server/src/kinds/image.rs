//! An Image: a build of a root filesystem.

use hearth_store::Txn;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Image, ImageStatus, Outcome, Placement, labels, name};
use kube::ResourceExt;
use serde_json::Value;

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::{nodes, policy};
use crate::registry::{Change, NodeRequest, NodeVerdict, Resource, Rights, Strategy};
use crate::verb::{Subresource, Verb};

pub fn resource() -> Resource {
    Resource {
        subresources: vec![Subresource::Status, Subresource::Blobs],
        rights: Rights {
            view: &[(READ, "images"), ("get", "images/status")],
            edit: &[(WRITE, "images"), ("get update", "images/blobs")],
            admin: &[],
        },
        strategy: Box::new(ImageStrategy),
        ..Resource::hearth::<Image>().computing("From", origin)
    }
}

fn origin(image: &Value) -> Value {
    let spec = &image["spec"];
    if spec["dockerfile"].is_object() {
        return spec["dockerfile"]["path"].as_str().unwrap_or("Dockerfile").into();
    }
    if let Some(base) = spec["fromRef"].as_str() {
        return format!("image/{base}").into();
    }
    let original = &image["metadata"]["annotations"][labels::PROMOTED_FROM];
    if spec["archive"].is_string() { original.clone() } else { spec["from"].clone() }
}

impl Admit for Image {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems.within("spec", |problems| self.spec.validate(problems));
            if self.spec.from_ref.is_some() && self.spec.from_ref == self.metadata.name {
                problems.forbidden("spec.fromRef", "an Image cannot be its own base");
            }
        }
        self.status.get_or_insert_with(|| ImageStatus {
            conditions: Outcome::pending("its build has not begun"),
            ..Default::default()
        });
    }
}

struct ImageStrategy;

impl Strategy for ImageStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        if request.subresource != Some(Subresource::Blobs) {
            return NodeVerdict::Deny;
        }
        if request.verb == Verb::Get && !request.is_head {
            return NodeVerdict::IfNamedBy(nodes::builds(state, request));
        }
        let builds_it = |placement: Placement| {
            placement.labels().contains_key(labels::SAVES)
                && placement.labels().get(labels::IMAGE).is_some_and(|image| image == request.key.name())
        };
        NodeVerdict::only_if(nodes::placements(state, request).any(builds_it))
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        policy::enforce(txn, state, change)
    }
}
