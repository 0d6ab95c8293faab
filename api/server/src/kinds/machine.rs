//! A Machine: one container or microVM.

use hearth_store::Txn;
use hearth_types::clock;
use hearth_types::kubernetes::Pod;
use hearth_types::labels::MACHINE_FINALIZER;
use hearth_types::machine::{self, Phase};
use hearth_types::name::Verdict;
use hearth_types::validation::Problems;
use hearth_types::{Host, Machine, MachineStatus, Outcome, Reason, name};
use serde::Deserialize;
use serde_json::Value;

use crate::admission::Admit;
use crate::admission::metadata::hold;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::guards::reads::unchanged;
use crate::guards::{heirs, nodes, policy, volumes};
use crate::layout;
use crate::names::{Key, Names};
use crate::registry::{Change, Column, NodeRequest, NodeVerdict, Resource, Rights, Strategy, Write};
use crate::verb::{Subresource, Verb};

pub fn resource() -> Resource {
    Resource {
        subresources: vec![
            Subresource::Status,
            Subresource::Log,
            Subresource::Guest,
            Subresource::Wake,
            Subresource::Preview,
            Subresource::Usage,
        ],
        rights: Rights {
            view: &[(READ, "machines"), ("get", "machines/status machines/log machines/usage")],
            edit: &[
                (WRITE, "machines"),
                ("create", "machines/exec machines/portforward machines/wake"),
                ("get update delete", "machines/files"),
                ("get", "machines/preview"),
            ],
            admin: &[],
        },
        strategy: Box::new(MachineStrategy),
        ..Resource::hearth::<Machine>().computing("Image", |machine| Column::image_of(&machine["spec"]))
    }
}

impl Admit for Machine {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        self.spec.fill_defaults();
        if let Some(stored) = stored {
            if self.spec.snapshot_ref.is_some() {
                self.spec.resources = self.spec.resources.inheriting(&stored.spec.resources);
            }
            let can_be_resized = self.spec.state == Some(machine::State::Stopped) || stored.is_stopped();
            if self.spec.resources != stored.spec.resources && !can_be_resized {
                problems.forbidden(
                    "spec.resources",
                    "can change only while the Machine is stopped; see `hearth resize`",
                );
            }
        }
        problems.within("spec", |problems| match stored {
            None => self.spec.validate(problems),
            Some(stored) => self.spec.validate_change(&stored.spec, problems),
        });
        if let Some(stored) = stored
            .filter(|stored| stored.spec.state.unwrap_or_default() != self.spec.state.unwrap_or_default())
        {
            let why = stored.outcome().map(|outcome| outcome.message).unwrap_or_default();
            if stored.metadata.deletion_timestamp.is_some() {
                problems.forbidden("spec.state", "the Machine is being deleted");
            } else if stored.phase().is_finished() {
                problems.forbidden(
                    "spec.state",
                    format_args!("the Machine has finished, and never runs again: {why}"),
                );
            }
        }
        let status = self.status.get_or_insert_with(|| MachineStatus {
            conditions: Outcome::pending("waiting for a host to start it"),
            ..Default::default()
        });
        if self.metadata.deletion_timestamp.is_none() {
            hold(&mut self.metadata, MACHINE_FINALIZER);
        } else {
            // On every write, so that a late report from its host cannot make it ready again.
            status.phase = Phase::Terminating;
            status.observed_generation = self.metadata.generation.unwrap_or_default();
            let trouble = Outcome::of(&status.conditions)
                .filter(|outcome| [Reason::TeardownFailed, Reason::HostLost].contains(&outcome.reason));
            let outcome = trouble.unwrap_or_else(|| {
                Outcome::reconciling(Reason::Terminating, "waiting for its host to stop it")
            });
            status.conditions =
                outcome.conditions(&status.conditions, status.observed_generation, clock::now());
        }
    }
}

struct MachineStrategy;

impl Strategy for MachineStrategy {
    fn authorise_node(&self, state: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        match (request.subresource, request.verb) {
            (None, Verb::Get)
            | (Some(Subresource::Status), Verb::Patch)
            | (Some(Subresource::Log), Verb::Update) => {
                NodeVerdict::hidden_unless(nodes::is_placed_here(state, request))
            }
            _ => NodeVerdict::Deny,
        }
    }

    fn authorise_write(&self, state: &State, write: &Write<'_>) -> Result<(), String> {
        let Some(host) = nodes::host_of(write) else { return Ok(()) };
        is_own_status(state, host, write)
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        let txn = policy::enforce(txn, state, change)?;
        let txn = volumes::announce_user(txn, change);
        match change.stored {
            Some(stored) => host_is_still_lost(txn, state, change.key, change.object, stored),
            None => {
                heirs::fill_resources(state, change)?;
                has_no_namesake(txn, state, change.key)
            }
        }
    }
}

/// It is listed among the Pods.
fn has_no_namesake(txn: Txn, state: &State, key: &Key) -> Result<Txn> {
    let pods = &Names::of::<Pod>();
    match state.get(pods, key) {
        Some(pod) => Err(ApiError::already_exists(pods, key.name(), pod.is_deleting)),
        None => Ok(txn.check(layout::object_key(pods, key), None)),
    }
}

/// A node must not be able to draw others' traffic to where it likes.
fn is_own_status(state: &State, host: &str, write: &Write<'_>) -> Result<(), String> {
    let metadata = &write.object["metadata"];
    let key = Key::new(write.namespace, metadata["name"].as_str().unwrap_or_default());
    let is_placed_here = nodes::placement_on(state, host, &key)
        .is_some_and(|placement| placement["spec"]["machineUid"] == metadata["uid"]);
    let status = MachineStatus::deserialize(&write.object["status"]).unwrap_or_default();
    if !is_placed_here || status.host.is_some_and(|named| named != host) {
        return Err(format!("it is not placed on {host}"));
    }
    let subnet = state
        .table(&Names::of::<Host>())
        .get(&Key::new("", host))
        .and_then(|host| host.parsed::<Host>()?.spec.subnet);
    match status.address {
        Some(address) if !subnet.is_some_and(|subnet| subnet.contains(&address)) => {
            Err(format!("{address} is not in the subnet of {host}"))
        }
        _ => Ok(()),
    }
}

/// A Machine is marked as lost only while its Host is unreachable. An agent that returns makes its Host ready first, and then
/// reports on its Machines, so no mark comes after that report.
fn host_is_still_lost(txn: Txn, state: &State, key: &Key, machine: &Value, stored: &Value) -> Result<Txn> {
    let is_lost = |machine: &Value| machine["status"]["conditions"][0]["reason"] == Reason::HostLost.as_str();
    if !is_lost(machine) || is_lost(stored) {
        return Ok(txn);
    }
    let hosts = &Names::of::<Host>();
    match state.get(hosts, &Key::new("", machine["status"]["host"].as_str().unwrap_or_default())) {
        Some(host) if host.parsed::<Host>().is_some_and(Host::is_unreachable) => {
            Ok(unchanged(txn, hosts, &host))
        }
        _ => Err(ApiError::conflict(&Names::of::<Machine>(), key.name(), "its Host is not unreachable")),
    }
}
