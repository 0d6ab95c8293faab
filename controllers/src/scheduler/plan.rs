//! Decides the next step for one Machine and its Placement.

use std::sync::Arc;

use hearth_types::condition::Standing;
use hearth_types::image::ImageRef;
use hearth_types::labels::MACHINE_FINALIZER;
use hearth_types::machine::Mount;
use hearth_types::placement::{Load, Origin};
use hearth_types::restored::{MAY_HAVE_RUN, restored_at};
use hearth_types::{Machine, MachineSpec, Outcome, PlacementSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::view::{MachineState, View};
use super::{fit, recall};
use crate::framework::Key;
use crate::volume;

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

/// A Machine's spec with nothing left to look up.
#[derive(Debug, Default, PartialEq)]
pub struct Resolved {
    pub spec: MachineSpec,
    pub origin: Option<Origin>,
    /// The one host that has its Snapshot so far.
    pub only_on: Option<String>,
    /// What a host must have for its Snapshot's processes to go on.
    pub platform: Option<String>,
    pub volumes: Volumes,
    /// The hosts that could not start it. It goes to one of them only if no other has room.
    pub failed_on: Vec<String>,
}

/// The Volumes that a Machine can take.
#[derive(Debug, Default, PartialEq)]
pub struct Volumes {
    pub uids: Vec<String>,
    /// The name of one that has been made, and its host.
    pub home: Option<(String, String)>,
    /// What the others would add to a host.
    pub new: Load,
}

fn resolve_volumes(view: &View, machine: &Machine, spec: &MachineSpec) -> Result<Volumes, Outcome> {
    let (mut volumes, namespace) = (Volumes::default(), machine.namespace().unwrap_or_default());
    for Mount { name, .. } in &spec.volumes {
        let volume =
            volume::usable(name, view.volumes.get(&Key::new(&namespace, name)).map(Arc::as_ref), spec)?;
        volume
            .loss(volume.host().and_then(|host| view.hosts.get(host)).map(Arc::as_ref))
            .map_or(Ok(()), Err)?;
        if let Some(app) =
            view.keeper(volume).filter(|app| machine.labels().get(hearth_types::labels::APP) != Some(app))
        {
            let message = format!(
                "the Volume {name} has one writer, which is the App {app}; it starts once that is scaled to 0 or deleted"
            );
            return Err(Outcome::stalled("VolumeInUse", message));
        }
        match view.holder(volume) {
            Some((holder, true)) => {
                return Err(Outcome::reconciling(
                    "WaitingForVolume",
                    format!("the Machine {holder} is giving up the Volume {name}"),
                ));
            }
            Some((holder, false)) => {
                let message = format!(
                    "the Volume {name} has one writer, which is the Machine {holder}; it starts as soon as that has ended"
                );
                return Err(Outcome::stalled("VolumeInUse", message));
            }
            None => volumes.uids.extend(volume.uid()),
        }
        match (volume.host(), &volumes.home) {
            (None, _) => volumes.new = volumes.new + Load::of_volume(&volume.spec.size),
            (Some(host), Some((first, home))) if host != home => {
                let message = format!(
                    "the Volume {first} is on {home} and {name} is on {host}; copy one to a new Volume"
                );
                return Err(Outcome::stalled("VolumesApart", message));
            }
            (Some(host), _) => volumes.home = Some((name.clone(), host.into())),
        }
    }
    Ok(volumes)
}

pub fn resolve(view: &View, machine: &Machine) -> Result<Resolved, Outcome> {
    if restored_at(&machine.metadata).is_some() {
        let message =
            "it was waiting when the backup was taken, and may have run since; create it again to run it";
        return Err(Outcome::stalled(MAY_HAVE_RUN, message));
    }
    let key = |name: &str| Key { namespace: machine.namespace().unwrap_or_default(), name: name.into() };
    let failed_on = recall::failed_on(machine);
    let Some(name) = &machine.spec.snapshot_ref else {
        let mut spec = machine.spec.clone();
        if let Some(name) = ImageRef::followed(machine.spec.image_ref.as_deref()) {
            spec.image_ref =
                Some(ImageRef::latest(name, view.images.get(&key(name)).map(Arc::as_ref))?.to_string());
        }
        let volumes = resolve_volumes(view, machine, &spec)?;
        return Ok(Resolved { spec, volumes, failed_on, ..Default::default() });
    };
    let missing = || {
        Outcome::stalled(
            "SnapshotNotFound",
            format!("the Snapshot {name} does not exist; it starts as soon as that is ready"),
        )
    };
    let snapshot = view.snapshots.get(&key(name)).ok_or_else(missing)?;
    let source = snapshot.source().ok_or_else(|| {
        let standing = snapshot.outcome().map_or(Standing::Reconciling, |outcome| outcome.standing);
        Outcome::new(
            standing,
            "SnapshotNotReady",
            format!("the Snapshot {name} has not been taken; see `hearth describe snapshot {name}`"),
        )
    })?;
    let origin = Origin {
        name: name.clone(),
        uid: snapshot.uid().unwrap_or_default(),
        network: source.network.clone(),
    };
    let only_on =
        snapshot.status.as_ref().and_then(|status| status.host.clone()).filter(|_| !snapshot.is_stored());
    Ok(Resolved {
        spec: machine.spec.inheriting(source),
        origin: Some(origin),
        only_on,
        failed_on,
        platform: snapshot
            .status
            .as_ref()
            .and_then(|status| status.platform.clone())
            .filter(|_| !machine.spec.boot_from_disk),
        ..Default::default()
    })
}

/// Brings the fields that can change up to date. False if the Placement is as new, or is another Machine's.
pub fn pass_on(machine: &Machine, placement: &mut PlacementSpec, urls: Vec<String>) -> bool {
    let generation = machine.metadata.generation.unwrap_or_default();
    if machine.uid().as_ref() != Some(&placement.machine_uid) || generation <= placement.machine_generation {
        return false;
    }
    let inherited =
        MachineSpec { network: placement.origin.clone().unwrap_or_default().network, ..Default::default() };
    let MachineSpec { network, expose, state, boot_from_disk, lifetime, .. } =
        machine.spec.inheriting(&inherited);
    placement.machine =
        MachineSpec { network, expose, state, boot_from_disk, lifetime, ..placement.machine.clone() };
    (placement.machine_generation, placement.urls) = (generation, urls);
    true
}
