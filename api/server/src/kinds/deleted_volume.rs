//! A DeletedVolume: the data of a deleted Volume, for as long as that can be restored.

use hearth_store::Txn;
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{DeletedVolume, DeletedVolumeSpec, name};

use crate::admission::Admit;
use crate::auth::Identity;
use crate::auth::roles::READ;
use crate::cache::{Object, State};
use crate::error::Result;
use crate::guards::{deleted_volumes, nodes};
use crate::names::Names;
use crate::registry::{NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::verb::Verb;

pub fn resource() -> Resource {
    Resource {
        rights: Rights {
            view: &[(READ, "deletedvolumes")],
            edit: &[("delete", "deletedvolumes")],
            admin: &[],
        },
        strategy: Box::new(DeletedVolumeStrategy),
        ..Resource::hearth::<DeletedVolume>()
    }
}

impl Admit for DeletedVolume {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        let Some(stored) = stored else {
            return problems.forbidden("", "only the deletion of a Volume makes one");
        };
        let rest = DeletedVolumeSpec { expires_at: stored.spec.expires_at.clone(), ..self.spec.clone() };
        if rest != stored.spec {
            problems.forbidden("spec", "only expiresAt can change");
        }
    }
}

struct DeletedVolumeStrategy;

impl Strategy for DeletedVolumeStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        match (request.subresource, request.verb) {
            (None, Verb::List | Verb::Watch) => nodes::if_selects(request, "spec.host"),
            (None, Verb::Get | Verb::Patch | Verb::Delete) => NodeVerdict::hidden_unless(nodes::names_host(
                state,
                &Names::of::<DeletedVolume>(),
                request,
                "/spec/host",
            )),
            _ => NodeVerdict::Deny,
        }
    }

    fn authorise_write(&self, _: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        nodes::changes_only(write, write.object["spec"]["host"] == host, &["/metadata/finalizers"])
    }

    fn guard_delete(&self, txn: Txn, state: &State, identity: &Identity, object: &Object) -> Result<Txn> {
        deleted_volumes::may_decide_on(state, identity, object)?;
        Ok(txn)
    }
}
