//! A Revocation: ends a certificate, or those of a user, before its time.

use hearth_types::clock;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Revocation, name};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::admission::Admit;
use crate::registry::Resource;

pub fn resource() -> Resource {
    Resource::hearth::<Revocation>()
}

impl Admit for Revocation {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if self.spec.issued_before.is_none() {
            let earlier = stored.and_then(|stored| stored.spec.issued_before.clone());
            self.spec.issued_before = Some(earlier.unwrap_or(MicroTime(clock::now())));
        }
        problems.within("spec", |problems| self.spec.validate(problems));
        if stored.is_some_and(|stored| stored.spec != self.spec) {
            problems.forbidden("spec", "cannot change; make another Revocation");
        }
    }
}
