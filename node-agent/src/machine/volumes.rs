//! Gets a machine its Volumes before it starts.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_types::{MachineSpec, Outcome, Placement, Volume};
use kube::ResourceExt;

use super::worker::Worker;
use crate::ledger::Uid;
use crate::volume;

impl Worker {
    /// False if it is to be looked at again. A guest that `is_resuming` must find its disks as it left them.
    pub(super) async fn take_volumes(&mut self, placement: &Placement, is_resuming: bool) -> Result<bool> {
        let (node, spec) = (self.node.clone(), &placement.spec.machine);
        if spec.volumes.is_empty() {
            return Ok(true);
        }
        let uids: Option<Vec<Uid>> = placement.spec.volumes.iter().map(|uid| Uid::parse(uid)).collect();
        let uids = uids
            .filter(|uids| uids.len() == spec.volumes.len())
            .context("its Placement does not hold its Volumes")?;
        if !node.volumes.try_take(&self.uid, &uids) {
            self.report_waiting(Outcome::reconciling(
                "Starting",
                "the last Machine that had its Volume is being stopped",
            ));
            if self.unless_reordered(node.volumes.take(&self.uid, &uids)).await.is_none() {
                return Ok(false);
            }
        }
        self.update(|record| record.volumes = uids.clone()).await?;
        self.volume_sizes.clear();
        for (mount, uid) in spec.volumes.iter().zip(&uids).filter(|_| !is_resuming) {
            let volume = node.client.api::<Volume>(&self.record.namespace).get_opt(&mount.name).await?;
            let volume = volume.filter(|volume| {
                volume.uid() == Some(uid.to_string()) && volume.metadata.deletion_timestamp.is_none()
            });
            let lack = match volume {
                Some(volume) => {
                    self.volume_sizes.push(volume.spec.size.bytes());
                    self.prepare_volume(&volume, uid, spec).await?
                }
                None => Some(Outcome::stalled(
                    "VolumeNotFound",
                    format!("the Volume {} was deleted; create the Machine again", mount.name),
                )),
            };
            if let Some(outcome) = lack {
                self.report_waiting(outcome);
                self.pause().await;
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn prepare_volume(
        &self,
        volume: &Volume,
        uid: &Uid,
        spec: &MachineSpec,
    ) -> Result<Option<Outcome>> {
        let (volumes, isolation, bytes) =
            (&self.node.volumes, spec.isolation.unwrap_or_default(), volume.spec.size.bytes());
        let (was_made, name) =
            (volume.status.as_ref().is_some_and(|status| status.used.is_some()), volume.name_any());
        match volumes.path(uid, isolation).exists() {
            true => {}
            false if was_made => {
                let advice = "put that folder back, or delete the Volume and create it again to start empty";
                let message = format!(
                    "the data of the Volume {name} is not in {} on its host; {advice}",
                    volumes.folder(uid).display()
                );
                return Ok(Some(Outcome::stalled("VolumeMissing", message)));
            }
            false => volumes
                .make(uid, isolation, bytes, self.node.disks.has_limits)
                .await
                .with_context(|| format!("cannot make the Volume {name}"))?,
        }
        if !was_made {
            volume::report_use(&self.node, volume, 0).await?;
        }
        if spec.is_microvm() {
            volumes.grow(uid, bytes)?;
            volumes.note_writer(uid, &self.uid).await?;
        }
        Ok(None)
    }

    pub(super) fn volume_paths(&self, spec: &MachineSpec) -> Vec<PathBuf> {
        self.record
            .volumes
            .iter()
            .map(|volume| self.node.volumes.path(volume, spec.isolation.unwrap_or_default()))
            .collect()
    }

    /// Saved memory has the Volumes' filesystems cached, and would ruin one that another machine has had since.
    pub(super) fn has_lost_a_volume(&self) -> bool {
        self.record.volumes.iter().any(|volume| !self.node.volumes.was_last_written_by(volume, &self.uid))
    }
}
