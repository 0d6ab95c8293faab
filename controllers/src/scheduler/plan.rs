//! Decides the next step for one Machine and its Placement.

use std::sync::Arc;

use hearth_types::labels::MACHINE_FINALIZER;
use hearth_types::{Machine, MachineSpec, Outcome, PlacementSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::resolve::{Resolved, resolve};
use super::view::{MachineState, View};
use super::{fit, recall};
use crate::framework::Key;

#[derive(Debug, PartialEq)]
pub enum Step {
    Rest,
    Place {
        machine: Arc<Machine>,
        resolved: Box<Resolved>,
        host: String,
    },
    /// Copy what has changed in the Machine's spec to its Placement.
    PassOn(Arc<Machine>),
    /// Say in the Machine's status why it fits nowhere.
    Explain {
        machine: Arc<Machine>,
        outcome: Outcome,
    },
    /// Give back the CPU, the memory and the Volumes of a Machine that has finished. It keeps its disk, and so its log.
    LowerClaim(ObjectMeta),
    /// Delete the Placement, which tells its host to remove the machine.
    Withdraw(ObjectMeta),
    /// The same, once the server confirms that its Machine is gone.
    WithdrawIfOrphaned {
        placement: ObjectMeta,
        machine_uid: String,
    },
    /// The same, once the server confirms that its host has handed the Machine back.
    WithdrawIfHandedBack(ObjectMeta),
    /// Ask a host that cannot start a Machine to hand it back.
    Recall {
        machine: Arc<Machine>,
        placement: ObjectMeta,
        failed_on: Vec<String>,
    },
    /// Let a deleted Machine go, once the server confirms that it has no Placement.
    ReleaseMachine(ObjectMeta),
    /// Give up the Placement, once the server confirms that its Host is gone.
    Abandon {
        host: String,
    },
}

pub fn next_step(view: &View, key: &Key) -> Step {
    let machine = view.machines.get(key);
    let Some(claim) = view.claims.get(key) else {
        return machine.map_or(Step::Rest, |(_, state)| without_placement(view, state));
    };
    let placement = key.with_uid(&claim.uid);
    match machine.filter(|(uid, _)| *uid == claim.machine_uid).map(|(_, state)| state) {
        _ if !view.has_host_of(claim) => Step::Abandon { host: claim.host.clone() },
        _ if claim.is_deleting => Step::Rest,
        None => Step::WithdrawIfOrphaned { placement, machine_uid: claim.machine_uid.clone() },
        Some(MachineState::Deleting(_)) => Step::Withdraw(placement),
        Some(MachineState::Finished) if claim.load.memory > 0 || !claim.volumes.is_empty() => {
            Step::LowerClaim(placement)
        }
        Some(MachineState::Waiting(_)) if claim.is_recalled => Step::WithdrawIfHandedBack(placement),
        Some(MachineState::Unstarted(machine)) if !claim.is_recalled => {
            recall::if_another_would_take(view, machine, &claim.host).map_or(Step::Rest, |failed_on| {
                Step::Recall { machine: machine.clone(), placement, failed_on }
            })
        }
        Some(MachineState::Waiting(machine) | MachineState::Changed(machine))
            if machine.metadata.generation > Some(claim.generation) =>
        {
            Step::PassOn(machine.clone())
        }
        Some(
            MachineState::Finished
            | MachineState::Waiting(_)
            | MachineState::Changed(_)
            | MachineState::Unstarted(_)
            | MachineState::Placed,
        ) => Step::Rest,
    }
}

fn without_placement(view: &View, state: &MachineState) -> Step {
    match state {
        MachineState::Waiting(machine) => match resolve(view, machine)
            .and_then(|resolved| Ok((fit::choose(view, machine, &resolved)?, resolved)))
        {
            Ok((host, resolved)) => Step::Place { machine: machine.clone(), resolved: resolved.into(), host },
            Err(outcome) if machine.is_observed() && machine.outcome().as_ref() == Some(&outcome) => {
                Step::Rest
            }
            Err(outcome) => Step::Explain { machine: machine.clone(), outcome },
        },
        MachineState::Deleting(meta)
            if meta.finalizers.iter().flatten().any(|held| held == MACHINE_FINALIZER) =>
        {
            Step::ReleaseMachine((**meta).clone())
        }
        MachineState::Deleting(_)
        | MachineState::Changed(_)
        | MachineState::Unstarted(_)
        | MachineState::Placed
        | MachineState::Finished => Step::Rest,
    }
}

/// Brings the fields that can change up to date. False if the Placement is as new, or is another Machine's.
pub fn pass_on(machine: &Machine, placement: &mut PlacementSpec, urls: Vec<String>) -> bool {
    let generation = machine.metadata.generation.unwrap_or_default();
    if machine.uid().as_ref() != Some(&placement.machine_uid) || generation <= placement.machine_generation {
        return false;
    }
    let inherited = MachineSpec {
        network: placement.origin.clone().unwrap_or_default().network,
        resources: placement.machine.resources.clone(),
        ..Default::default()
    };
    let MachineSpec { network, expose, state, boot_from_disk, lifetime, mut resources, .. } =
        machine.spec.inheriting(&inherited);
    if machine.spec.snapshot_ref.is_none() {
        resources = machine.spec.resources.clone();
    }
    placement.machine = MachineSpec {
        resources,
        network,
        expose,
        state,
        boot_from_disk,
        lifetime,
        ..placement.machine.clone()
    };
    placement.machine_generation = generation;
    placement.urls = urls;
    true
}
