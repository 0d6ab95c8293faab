//! A NamespacePolicy: what the Machines in the namespace of the same name may be.

use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{NamespacePolicy, name};

use crate::admission::Admit;
use crate::registry::{Resource, Rights};
use crate::verb::Verb;

pub fn resource() -> Resource {
    Resource {
        stands_for_namespace: |verb| verb == Verb::Get,
        rights: Rights { view: &[("get", "namespacepolicies")], edit: &[], admin: &[] },
        ..Resource::hearth::<NamespacePolicy>()
    }
}

impl Admit for NamespacePolicy {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, _: Option<&Self>, problems: &mut Problems) {
        problems.within("spec", |problems| self.spec.validate(problems));
    }
}
