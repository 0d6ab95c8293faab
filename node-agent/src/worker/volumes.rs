//! Gets a machine its Volumes before it starts.

use anyhow::Context;
use hearth_types::{Outcome, Placement, Reason, Volume};
use kube::ResourceExt;

use super::state::{Hold, Wait, Worker};
use crate::ledger::Record;
use crate::uid::Uid;
use crate::volume;

impl Worker {
    /// Becomes their one writer on this host, or one of those that share them.
    pub(super) async fn take_volumes(&mut self, placement: &Placement) -> Result<(), Hold> {
        let mounts = &placement.spec.machine.volumes;
        if mounts.is_empty() {
            return Ok(());
        }
        let uids: Option<Vec<Uid>> = placement.spec.volumes.iter().map(|uid| Uid::parse(uid)).collect();
        let uids = uids
            .filter(|uids| uids.len() == mounts.len())
            .context("its Placement does not hold its Volumes")?;
        let volumes = self.shared.volumes.clone();
        let shared: Vec<Uid> = placement.spec.shared_volumes().filter_map(|uid| Uid::parse(uid)).collect();
        if !volumes.try_take(&self.uid, &uids, &shared) {
            let holder = self.uid.clone();
            let outcome = Outcome::reconciling(
                Reason::Starting,
                "the last Machine that had its Volume is being stopped",
            );
            return Err(Hold::Blocked(
                outcome,
                Wait::until(async move { volumes.take(&holder, &uids, &shared).await }),
            ));
        }
        Ok(self.save(Record { volumes: uids, shared_volumes: shared, ..self.record.clone() }).await?)
    }

    /// Makes those that are new. Gives the size of each.
    pub(super) async fn provide_volumes(&self, placement: &Placement) -> Result<Vec<u64>, Hold> {
        self.unless_reordered(self.shared.volumes.pauses.until_over(&self.record.volumes)).await?;
        let api = self.shared.client.api::<Volume>(&self.record.namespace);
        let mut sizes = Vec::new();
        for (mount, uid) in placement.spec.machine.volumes.iter().zip(&self.record.volumes) {
            let name = &mount.name;
            let is_it = |volume: &Volume| {
                volume.uid() == Some(uid.to_string()) && volume.metadata.deletion_timestamp.is_none()
            };
            let Some(volume) = api.get_opt(name).await?.filter(is_it) else {
                let message = format!("the Volume {name} was deleted; create the Machine again");
                return Err(Hold::Blocked(Outcome::stalled(Reason::VolumeNotFound, message), Wait::Backoff));
            };
            let size = volume.spec.size.bytes();
            let was_made = volume.status.as_ref().is_some_and(|status| status.used.is_some());
            let provided = self.runtime.provide_volume(uid, size, was_made).await;
            if !provided.with_context(|| format!("cannot make the Volume {name}"))? {
                let advice = format!("put that folder back, or {}", hearth_types::volume::ways_out(name));
                let folder = self.shared.volumes.folder(uid);
                let message = format!(
                    "the data of the Volume {name} is not in {} on its host; {advice}",
                    folder.display()
                );
                return Err(Hold::Blocked(Outcome::stalled(Reason::VolumeMissing, message), Wait::Backoff));
            }
            if !was_made {
                volume::report_use(&self.shared.client, &volume, 0).await?;
            }
            sizes.push(size);
        }
        Ok(sizes)
    }
}
