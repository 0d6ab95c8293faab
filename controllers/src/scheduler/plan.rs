//! Decides the next step for one Machine and its Placement.

use std::sync::Arc;

use hearth_types::labels::MACHINE_FINALIZER;
use hearth_types::{Machine, Outcome};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::fit;
use super::view::{Key, MachineState, View};

#[derive(Debug, PartialEq)]
pub enum Step {
    Rest,
    Place {
        machine: Arc<Machine>,
        host: String,
    },
    /// Say in the Machine's status why it fits nowhere.
    Explain {
        machine: Arc<Machine>,
        outcome: Outcome,
    },
    /// Give back the CPU and memory of a Machine that has finished. It keeps its disk, and so its log.
    LowerClaim(ObjectMeta),
    /// Delete the Placement, which tells its host to remove the machine.
    Withdraw(ObjectMeta),
    /// The same, once the server confirms that its Machine is gone.
    WithdrawIfOrphaned {
        placement: ObjectMeta,
        machine_uid: String,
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
        Some(MachineState::Finished) if claim.load.memory > 0 => Step::LowerClaim(placement),
        Some(MachineState::Finished | MachineState::Waiting(_) | MachineState::Placed) => Step::Rest,
    }
}

fn without_placement(view: &View, state: &MachineState) -> Step {
    match state {
        MachineState::Waiting(machine) => match fit::choose(view, machine) {
            Ok(host) => Step::Place { machine: machine.clone(), host },
            Err(outcome) if machine.outcome().as_ref() == Some(&outcome) => Step::Rest,
            Err(outcome) => Step::Explain { machine: machine.clone(), outcome },
        },
        MachineState::Deleting(meta)
            if meta.finalizers.iter().flatten().any(|held| held == MACHINE_FINALIZER) =>
        {
            Step::ReleaseMachine((**meta).clone())
        }
        MachineState::Deleting(_) | MachineState::Placed | MachineState::Finished => Step::Rest,
    }
}
