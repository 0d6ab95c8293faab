//! Says in each Volume's status who has it and whether it is in reach, and lets go of a deleted one that no host has.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::clock;
use hearth_types::labels::{HAS_VOLUMES, VOLUME_FINALIZER};
use hearth_types::volume::ways_out;
use hearth_types::{DeletedVolume, Host, MachineSpec, Outcome, Placement, Reason, Volume, VolumeStatus};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

/// `found`, which is the Volume called `name` if there is one, unless it is no good to such a Machine.
pub fn usable<'a>(name: &str, found: Option<&'a Volume>, spec: &MachineSpec) -> Result<&'a Volume, Outcome> {
    let missing = || {
        Outcome::stalled(
            Reason::VolumeNotFound,
            format!("the Volume {name} does not exist; it starts as soon as that is created"),
        )
    };
    let volume = found.filter(|volume| volume.metadata.deletion_timestamp.is_none()).ok_or_else(missing)?;
    match volume.status.as_ref().and_then(|status| status.isolation) {
        Some(first) if first != spec.isolation.unwrap_or_default() => {
            let message = format!(
                "the Volume {name} was made for the isolation {first:?}; keep to that, or copy its files to a new Volume"
            );
            Err(Outcome::stalled(Reason::VolumeIsolation, message))
        }
        _ => Ok(volume),
    }
}

struct Volumes {
    volumes: Collection<Volume>,
    placements: Arc<Index<Placement>>,
    hosts: Api<Host>,
}

struct DeletedVolumes {
    deleted: Collection<DeletedVolume>,
    hosts: Api<Host>,
}

pub fn add(manager: &mut Manager) {
    let hosts: Api<Host> = Api::all(manager.client("volume").kube());
    let volumes =
        Volumes { volumes: manager.collection("volume"), placements: manager.index(), hosts: hosts.clone() };
    manager
        .add("volume", volumes)
        .on_each::<Volume>()
        .on::<Placement>(Volumes::mounted_by)
        .on::<Host>(Volumes::kept_on);
    let deleted = DeletedVolumes { deleted: manager.collection("volume"), hosts };
    manager
        .add("deleted-volume", deleted)
        .on_each::<DeletedVolume>()
        .on::<Host>(DeletedVolumes::to_be_erased_by);
}

impl DeletedVolumes {
    fn to_be_erased_by(&self, host: &Host) -> Vec<Key> {
        let mut all = self.deleted.all();
        all.retain(|deleted| {
            deleted.metadata.deletion_timestamp.is_some() && deleted.spec.host == host.name_any()
        });
        all.iter().map(|deleted| Key::of(&deleted.metadata)).collect()
    }
}

impl Controller for DeletedVolumes {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        if let Some(deleted) = self.deleted.get(&key)
            && deleted.metadata.deletion_timestamp.is_some()
            && self.hosts.get_opt(&deleted.spec.host).await?.is_none()
        {
            self.deleted.release(&deleted.metadata, VOLUME_FINALIZER).await?;
        }
        Ok(Next::OnChange)
    }
}

impl Volumes {
    fn mounted_by(&self, placement: &Placement) -> Vec<Key> {
        let namespace = placement.metadata.namespace.as_deref().unwrap_or_default();
        placement.spec.machine.volumes.iter().map(|mount| Key::new(namespace, &mount.name)).collect()
    }

    fn kept_on(&self, host: &Host) -> Vec<Key> {
        let mut volumes = self.volumes.all();
        volumes.retain(|volume| volume.host() == host.metadata.name.as_deref());
        volumes.iter().map(|volume| Key::of(&volume.metadata)).collect()
    }
}

impl Controller for Volumes {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(volume) = self.volumes.get(&key) else { return Ok(Next::OnChange) };
        let host = match volume.host() {
            Some(name) => self.hosts.get_opt(name).await?,
            None => None,
        };
        if volume.metadata.deletion_timestamp.is_some() && host.is_none() {
            if volume.finalizers().iter().any(|held| held == VOLUME_FINALIZER) {
                self.volumes.release(&volume.metadata, VOLUME_FINALIZER).await?;
            }
            return Ok(Next::OnChange);
        }
        let placements = self.placements.with_label(HAS_VOLUMES, &Key::new(&key.namespace, "true"));
        let status = plan(&volume, host.as_ref(), &placements, clock::now());
        if volume.status.as_ref() != Some(&status) {
            write::unless_gone(self.volumes.set_status(&volume.metadata, &status).await)?;
        }
        Ok(Next::OnChange)
    }
}

fn plan(volume: &Volume, host: Option<&Host>, placements: &[Arc<Placement>], now: Timestamp) -> VolumeStatus {
    let uid = volume.uid().unwrap_or_default();
    let holder = placements.iter().find(|placement| placement.spec.volumes.contains(&uid));
    let machine = holder.map(|placement| placement.name_any());
    let holder = holder.map(|placement| {
        format!("the {} {}", if placement.spec.pod { "Pod" } else { "Machine" }, placement.name_any())
    });
    let before = volume.status.clone().unwrap_or_default();
    let generation = volume.metadata.generation.unwrap_or_default();
    let conditions = outcome(volume, host, holder.as_deref()).conditions(&before.conditions, generation, now);
    VolumeStatus { observed_generation: generation, machine, conditions, ..before }
}

fn outcome(volume: &Volume, host: Option<&Host>, holder: Option<&str>) -> Outcome {
    let used = volume.status.as_ref().and_then(|status| status.used.as_ref()).map_or(0, |used| used.bytes());
    // Beside its files it has the journal and the tables of its filesystem.
    let size = volume.spec.size.bytes();
    let excess = if used > size + size / 12 + (6 << 20) {
        ", and it holds more than its size; raise that"
    } else {
        ""
    };
    let status = volume.status.clone().unwrap_or_default();
    let name = volume.name_any();
    let missing = status.missing.then(|| {
        let message = format!("its host no longer has its data; put that back, or {}", ways_out(&name));
        Outcome::stalled(Reason::VolumeMissing, message)
    });
    let mut trouble = volume.withheld().or_else(|| volume.loss(host)).or(missing);
    let detail = status.transfer.map(|transfer| transfer.progress).or(status.transfer_error);
    if let Some(trouble) = &mut trouble
        && let Some(detail) = detail.filter(|detail| !detail.is_empty())
    {
        *trouble =
            Outcome::new(trouble.standing, trouble.reason.clone(), format!("{} ({detail})", trouble.message));
    }
    match (trouble, holder) {
        (Some(trouble), _) => trouble,
        _ if volume.metadata.deletion_timestamp.is_some() && !volume.held_by_others().is_empty() => {
            let message = format!(
                "its data is kept until the finalizer {} is removed",
                volume.held_by_others().join(" and ")
            );
            Outcome::reconciling(Reason::Terminating, message)
        }
        _ if volume.metadata.deletion_timestamp.is_some() => Outcome::reconciling(
            Reason::Terminating,
            "it goes once no Machine has it, and its data is kept for 7 days",
        ),
        (None, Some(holder)) => Outcome::ready(Reason::InUse, format!("{holder} has it{excess}")),
        (None, None) if volume.host().is_some() => {
            Outcome::ready(Reason::Free, format!("no Machine has it{excess}"))
        }
        (None, None) => Outcome::ready(Reason::New, "it is made on the host of its first Machine"),
    }
}
