//! Which certificates and join tokens the cluster's Revocations name.

use hearth_types::{Digest, Revocation, RevocationSpec};
use k8s_openapi::jiff::Timestamp;

use super::identity::Certified;
use crate::cache::State;
use crate::names::Names;

fn all(state: &State) -> impl Iterator<Item = &RevocationSpec> {
    state
        .table(&Names::of::<Revocation>())
        .objects()
        .filter_map(|object| Some(&object.parsed::<Revocation>()?.spec))
}

fn covers(revocation: &RevocationSpec, issued: Timestamp) -> bool {
    revocation.issued_before.as_ref().is_none_or(|before| issued <= before.0)
}

pub fn has_certificate(state: &State, shown: &Certified) -> bool {
    all(state).any(|revocation| {
        let names_user = revocation.user.as_ref() == Some(&shown.user);
        revocation.key.as_ref() == Some(&shown.key) || (names_user && covers(revocation, shown.issued))
    })
}

pub fn has_join_token(state: &State, token: &str, issued: Timestamp) -> bool {
    let digest = Digest::of(token.as_bytes());
    all(state).any(|revocation| {
        revocation.join_token.as_ref() == Some(&digest)
            || (revocation.all_join_tokens && covers(revocation, issued))
    })
}
