//! A Volume: a disk that outlives the Machines which mount it.

use hearth_store::Txn;
use hearth_types::kubernetes::Labels;
use hearth_types::labels::{OF_CLAIM, VOLUME_FINALIZER};
use hearth_types::name::Verdict;
use hearth_types::placement::Load;
use hearth_types::validation::Problems;
use hearth_types::{Machine, Outcome, Volume, VolumeStatus, name};

use crate::admission::Admit;
use crate::admission::metadata::hold;
use crate::auth::Identity;
use crate::auth::roles::{READ, WRITE};
use crate::cache::{Object, State};
use crate::error::Result;
use crate::guards::{deleted_volumes, nodes, transfers, volumes};
use crate::names::Names;
use crate::raw::Outline;
use crate::registry::{Change, NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::verb::{Subresource, Verb};

pub fn resource() -> Resource {
    Resource {
        subresources: vec![
            Subresource::Status,
            Subresource::Data,
            Subresource::Backups,
            Subresource::Transfer,
        ],
        claim: Some(claim),
        rights: Rights {
            view: &[(READ, "volumes"), ("get", "volumes/status volumes/backups")],
            edit: &[
                (WRITE, "volumes"),
                ("get update", "volumes/data"),
                ("create delete", "volumes/backups volumes/transfer"),
            ],
            admin: &[],
        },
        strategy: Box::new(VolumeStrategy),
        ..Resource::hearth::<Volume>()
    }
}

fn claim(volume: &Outline<'_>) -> Option<(String, Load)> {
    let labels: Labels = volume.at("metadata.labels").unwrap_or_default();
    let load = if labels.contains_key(OF_CLAIM) {
        Load::default()
    } else {
        Load::of_volume(&volume.at("spec.size")?)
    };
    Some((volume.at("status.host")?, load))
}

impl Admit for Volume {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            problems
                .within("spec", |problems| self.spec.validate(stored.map(|stored| &stored.spec), problems));
        }
        if stored.and_then(Self::host).is_some_and(|host| Some(host) != self.host()) {
            problems.forbidden("status.host", "cannot change, since its data is there");
        }
        self.status.get_or_insert_with(|| VolumeStatus {
            conditions: Outcome::pending("no Machine has had it yet"),
            ..Default::default()
        });
        if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, VOLUME_FINALIZER);
        }
    }
}

struct VolumeStrategy;

impl Strategy for VolumeStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        match (request.subresource, request.verb) {
            (None, Verb::List | Verb::Watch) => nodes::if_selects(request, "status.host"),
            (None, Verb::Get | Verb::Patch) | (Some(Subresource::Status), Verb::Patch) => {
                NodeVerdict::hidden_unless(nodes::names_host(
                    state,
                    &Names::of::<Volume>(),
                    request,
                    "/status/host",
                ))
            }
            _ => NodeVerdict::Deny,
        }
    }

    fn authorise_write(&self, state: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else {
            return volumes::may_set_command(state, write, "/spec/backup/before", &Names::of::<Machine>());
        };
        let changeable: &[&str] = if write.subresource.is_some() {
            &["/status/used", "/status/missing"]
        } else {
            &["/metadata/finalizers"]
        };
        nodes::changes_only(write, write.object["status"]["host"] == host, changeable)
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        match change.cached {
            None => deleted_volumes::restore(txn, state, change),
            Some(cached) if change.changes_spec() => volumes::growth_fits(txn, state, change.object, cached),
            Some(_) => transfers::follow(txn, state, change),
        }
    }

    fn guard_delete(&self, txn: Txn, state: &State, _: &Identity, object: &Object) -> Result<Txn> {
        volumes::is_unused(txn, state, &object.key)
    }

    fn on_removal(&self, txn: Txn, state: &State, object: &Object) -> Txn {
        let Ok(volume) = object.typed::<Volume>() else { return txn };
        let was_lost = deleted_volumes::is_lost(state, &volume);
        deleted_volumes::keep_data(transfers::keep_spare(txn, state, &volume), state, volume, was_lost)
    }
}
