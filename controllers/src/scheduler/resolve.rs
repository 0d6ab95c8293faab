//! Looks up the Image, the Snapshot and the Volumes that a Machine names.

use std::sync::Arc;

use hearth_types::condition::Standing;
use hearth_types::image::ImageRef;
use hearth_types::machine::Restart;
use hearth_types::placement::{Load, Origin};
use hearth_types::restored::restored_at;
use hearth_types::{Machine, MachineSpec, Outcome, Reason, labels};
use kube::ResourceExt;

use super::view::{Claim, View};
use crate::framework::Key;
use crate::volume;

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
    let mut volumes = Volumes::default();
    let namespace = machine.namespace().unwrap_or_default();
    for mount in &spec.volumes {
        let name = &mount.name;
        let volume =
            volume::usable(name, view.volumes.get(&Key::new(&namespace, name)).map(Arc::as_ref), spec)?;
        if let Some(withheld) = volume.withheld() {
            return Err(withheld);
        }
        volume
            .loss(volume.host().and_then(|host| view.hosts.get(host)).map(Arc::as_ref))
            .map_or(Ok(()), Err)?;
        if let Some(app) = view
            .keeper(volume, mount.admits_others())
            .filter(|app| machine.labels().get(hearth_types::labels::APP) != Some(app))
        {
            let message = format!(
                "the Volume {name} has one writer, which is the App {app}; it starts once that is scaled to 0 or deleted"
            );
            return Err(Outcome::stalled(Reason::VolumeInUse, message));
        }
        let shares_it = |claim: &&Claim| {
            claim.shared_volumes.iter().any(|held| Some(held) == volume.metadata.uid.as_ref())
        };
        if !mount.admits_others()
            && let Some(sharer) = view.claims.values().find(shares_it)
        {
            let others = if sharer.is_of_pod { "Pods" } else { "other Machines" };
            let message = format!("{others} have the Volume {name}; it starts once they are gone");
            return Err(Outcome::stalled(Reason::VolumeInUse, message));
        }
        match view.holder(volume) {
            Some((holder, true)) => {
                return Err(Outcome::reconciling(
                    Reason::WaitingForVolume,
                    format!("the Machine {holder} is giving up the Volume {name}"),
                ));
            }
            Some((holder, false)) => {
                let message = format!(
                    "the Volume {name} has one writer, which is the Machine {holder}; it starts as soon as that has ended"
                );
                return Err(Outcome::stalled(Reason::VolumeInUse, message));
            }
            None => volumes.uids.extend(volume.uid()),
        }
        match (volume.host(), &volumes.home) {
            (None, _) => volumes.new = volumes.new + volume.load(),
            (Some(host), Some((first, home))) if host != home => {
                let message = format!(
                    "the Volume {first} is on {home} and {name} is on {host}; copy one to a new Volume"
                );
                return Err(Outcome::stalled(Reason::VolumesApart, message));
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
        return Err(Outcome::stalled(Reason::MayHaveRun, message));
    }
    let key = |name: &str| Key { namespace: machine.namespace().unwrap_or_default(), name: name.into() };
    let failed_on = failed_on(machine);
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
            Reason::SnapshotNotFound,
            format!("the Snapshot {name} does not exist; it starts as soon as that is ready"),
        )
    };
    let snapshot = view.snapshots.get(&key(name)).ok_or_else(missing)?;
    let source = snapshot.source().ok_or_else(|| {
        let standing = snapshot.outcome().map_or(Standing::Reconciling, |outcome| outcome.standing);
        Outcome::new(
            standing,
            Reason::SnapshotNotReady,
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
    let mut spec = machine.spec.inheriting(source);
    let mut platform = snapshot.status.as_ref().and_then(|status| status.platform.clone());
    if machine.labels().contains_key(labels::SAVES) {
        spec = only_to_be_saved(spec);
        platform = None;
    }
    if platform.is_some() && !spec.resources.has_shape_of(&source.resources) {
        let message = format!(
            "the Snapshot {name} holds memory, which fits only its own size; start from it, and then use `hearth resize`"
        );
        return Err(Outcome::stalled(Reason::Invalid, message));
    }
    Ok(Resolved {
        spec,
        origin: Some(origin),
        only_on,
        failed_on,
        platform: platform.filter(|_| !machine.spec.boot_from_disk),
        ..Default::default()
    })
}

/// For the Machine that turns a Snapshot into a layer. It ends at once, and its host then uploads its files.
fn only_to_be_saved(spec: MachineSpec) -> MachineSpec {
    MachineSpec {
        sandbox: false,
        command: ["/bin/sh", "-c", ":"].map(String::from).into(),
        args: Vec::new(),
        env: Vec::new(),
        env_from: Vec::new(),
        files: Vec::new(),
        port: None,
        readiness: None,
        liveness: None,
        restart: Some(Restart::Never),
        ..spec
    }
}

fn failed_on(machine: &Machine) -> Vec<String> {
    let listed = machine.annotations().get(labels::FAILED_ON).into_iter();
    listed.flat_map(|hosts| hosts.split(',')).map(String::from).collect()
}
