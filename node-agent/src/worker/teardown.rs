//! Takes a machine off its host: wholly when it is deleted, and all but its disk otherwise.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hearth_client::write;
use hearth_types::Placement;
use hearth_types::labels::PLACEMENT_FINALIZER;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::reporter;
use super::state::{Hold, Wait, Worker};
use crate::ledger::Record;

/// How long the disk of a machine that the cluster does not know is kept.
const QUARANTINE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Enough for a daemon to send the end of its log to a reader that keeps up.
pub const BRIEF_LINGER: Duration = Duration::from_secs(2);

impl Worker {
    pub(super) async fn remove(&mut self, placement: &Placement) -> Result<(), Hold> {
        let released = self.release(BRIEF_LINGER).await;
        self.shipper.finish(placement).await;
        if let Some(image) = &self.record.image {
            self.shared.host.touch_image(image);
        }
        let turn = self.handle.turn.lock().await;
        let erased = match released {
            Ok(()) => {
                self.shared.ledger.erase(&self.uid).await.map_err(|error| anyhow!("its disk ({error:#})"))
            }
            // While anything else is left, the record must stay to name it.
            Err(left) => {
                let _ = self.shared.ledger.erase_disk(&self.uid).await;
                Err(left)
            }
        };
        drop(turn);
        if let Err(left) = erased {
            reporter::note_leftovers(&self.shared, placement, &left.to_string()).await?;
            return Err(left.context("cannot remove").into());
        }
        self.is_erased = true;
        // Before the Placement goes: a Machine that still looked new would be placed a second time.
        reporter::note_withdrawal(&self.shared, placement).await.context("cannot report its end")?;
        let placements: Api<Placement> = self.shared.client.api(&placement.namespace().unwrap_or_default());
        let released = write::release(&placements, &placement.metadata, PLACEMENT_FINALIZER).await;
        Ok(released.context("cannot release its Placement")?)
    }

    pub(super) async fn quarantine(&mut self) -> Result<(), Hold> {
        let Record { namespace, name, .. } = self.record.clone();
        if !name.is_empty() {
            // Our watch may merely have been unable to decode it.
            let placement = self.shared.client.api::<Placement>(&namespace).get_opt(&name).await?;
            if placement.is_some_and(|placement| placement.spec.machine_uid == self.uid.to_string()) {
                return Err(Hold::Wait(Wait::Backoff));
            }
        }
        self.release(BRIEF_LINGER).await?;
        // It never got as far as a folder.
        if !self.folder().0.exists() {
            return Ok(());
        }
        let disk = self.folder().storage().path();
        if let Some(why) = &self.damage {
            let message = format!(
                "stopped a machine that the cluster does not know, and whose record {why}; its files stay in {}",
                disk.display()
            );
            self.shared.host.warn("UnknownMachine", message).await;
            return Err(Hold::Wait(Wait::NewOrder));
        }
        if self.record.disowned_at.is_none() {
            self.update(|record| record.disowned_at = Some(Timestamp::now())).await?;
            let message = format!(
                "stopped {namespace}/{name}, which the cluster does not know; its files stay in {} for 7 days",
                disk.display()
            );
            self.shared.host.warn("UnknownMachine", message).await;
        }
        let waited =
            self.record.disowned_at.and_then(|since| Timestamp::now().duration_since(since).try_into().ok());
        let left = QUARANTINE.saturating_sub(waited.unwrap_or_default());
        if !left.is_zero() {
            return Err(Hold::Wait(Wait::until(sleep(left))));
        }
        Ok(self.shared.ledger.erase(&self.uid).await?)
    }

    /// Ends its run. It keeps its address.
    pub(super) async fn halt(&self, linger: Duration) -> Result<()> {
        self.handle.guest.send_replace(None);
        if self.record.cgroup.is_none() {
            return Ok(());
        }
        let _turn = self.handle.turn.lock().await;
        let keeps_files = !self.is_being_removed() || !self.record.volumes.is_empty();
        self.runtime.stop(&self.record, linger, keeps_files).await
    }

    /// Gives back everything but its disk. The error names what is left.
    pub(super) async fn release(&mut self, linger: Duration) -> Result<()> {
        // A machine that will not end keeps the rules that confine it, and its address.
        self.halt(linger).await?;
        self.shared.volumes.give_back(&self.uid);
        self.record.volumes.clear();
        let Some(slot) = self.record.slot else { return Ok(()) };
        self.shared.host.expel(slot).await.map_err(|error| anyhow!("its firewall rules ({error:#})"))?;
        let freed = Record { slot: None, cgroup: None, suspension: None, ..self.record.clone() };
        // A full disk must not stop the deletion that would make room.
        if self.is_being_removed() || self.damage.is_some() {
            self.record = freed;
        } else {
            self.save(freed).await?;
        }
        // Only now: a surviving link or rule would take traffic meant for the address's next holder.
        self.shared.host.free_address(slot);
        self.runtime.release();
        Ok(())
    }
}
