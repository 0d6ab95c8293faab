//! A Snapshot: a Machine's disk, and a microVM's memory, from which others can start.

use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Outcome, Placement, Snapshot, SnapshotStatus, name};
use serde_json::Value;

use crate::admission::Admit;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::nodes;
use crate::names::{Key, Names};
use crate::registry::{NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::verb::{Subresource, Verb};

pub fn resource() -> Resource {
    Resource {
        subresources: vec![Subresource::Status, Subresource::Data, Subresource::Blobs],
        rights: Rights {
            view: &[(READ, "snapshots"), ("get", "snapshots/status")],
            edit: &[(WRITE, "snapshots"), ("get", "snapshots/data snapshots/blobs")],
            admin: &[],
        },
        strategy: Box::new(SnapshotStrategy),
        ..Resource::hearth::<Snapshot>()
    }
}

impl Admit for Snapshot {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        problems.within("spec", |problems| self.spec.validate(problems));
        if stored.is_some_and(|stored| stored.spec.machine != self.spec.machine) {
            problems.forbidden("spec.machine", "cannot change: a Snapshot is taken once");
        }
        self.status.get_or_insert_with(|| SnapshotStatus {
            conditions: Outcome::pending("waiting for its Machine's host"),
            ..Default::default()
        });
    }
}

struct SnapshotStrategy;

impl Strategy for SnapshotStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        let is_kept_here = || nodes::names_host(state, &Names::of::<Snapshot>(), request, "/status/host");
        let starts_from_it = |placement: Placement| {
            placement.spec.origin.is_some_and(|origin| origin.name == request.key.name())
        };
        match (request.subresource, request.verb) {
            // It keeps copies of other hosts' Snapshots, and must hear when those are deleted.
            (None, Verb::List | Verb::Watch) if request.wants_metadata => NodeVerdict::Allow,
            (None, Verb::List | Verb::Watch) => nodes::if_selects(request, "status.host"),
            (Some(Subresource::Status), Verb::Patch)
            | (Some(Subresource::Data | Subresource::Blobs), Verb::Update) => {
                NodeVerdict::hidden_unless(is_kept_here())
            }
            // Only a Snapshot's data tells the digests of its blobs. Those are still needed once it has been deleted.
            (None | Some(Subresource::Data | Subresource::Blobs), Verb::Get) => NodeVerdict::hidden_unless(
                is_kept_here() || nodes::placements(state, request).any(starts_from_it),
            ),
            _ => NodeVerdict::Deny,
        }
    }

    fn authorise_write(&self, state: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        write.stored.map_or(Ok(()), |stored| {
            is_true_snapshot(state, host, write.namespace, &stored["status"], write.object)
        })
    }
}

/// Forks run what a Snapshot's `source` says, and their hosts get the Secrets that it names.
fn is_true_snapshot(
    state: &State,
    host: &str,
    namespace: &str,
    before: &Value,
    snapshot: &Value,
) -> Result<(), String> {
    let status = &snapshot["status"];
    if before["host"] != host
        || ["host", "machineUid", "source", "bytes"]
            .iter()
            .any(|field| !before[field].is_null() && before[field] != status[field])
    {
        return Err("what it has said of a Snapshot cannot change".into());
    }
    if status["source"] == before["source"] {
        return Ok(());
    }
    let key = Key::new(namespace, snapshot["spec"]["machine"].as_str().unwrap_or_default());
    let placement = nodes::placement_on(state, host, &key);
    let names = ["env", "envFrom", "files", "imagePullSecret", "imageRef", "snapshotRef", "volumes"];
    let is_its_own = |field: &&str| {
        status["source"][field].is_null()
            || placement
                .as_ref()
                .is_some_and(|placement| placement["spec"]["machine"][field] == status["source"][field])
    };
    names
        .iter()
        .all(is_its_own)
        .then_some(())
        .ok_or_else(|| "its source names what its Machine does not".into())
}
