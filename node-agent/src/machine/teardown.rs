//! Takes a machine off its host: wholly when it is deleted, and all but its disk otherwise.

use std::future::pending;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hearth_client::write;
use hearth_types::Placement;
use hearth_types::labels::PLACEMENT_FINALIZER;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::plan::Order;
use super::reporter;
use super::worker::{Next, Worker};
use crate::container;
use crate::ledger::{Folder, Record};
use crate::microvm::Vm;

/// How long the disk of a machine that the cluster does not know is kept.
const QUARANTINE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Enough for a daemon to send the end of its log to a reader that keeps up.
pub const BRIEF_LINGER: Duration = Duration::from_secs(2);

/// Ends a machine's container or VMM. Safe to repeat. Returns whether it was up.
pub async fn halt(folder: &Folder, record: &Record, linger: Duration, keeps_disk: bool) -> Result<bool> {
    match Vm::of(folder, record) {
        Some(vm) => vm.halt(record, linger, keeps_disk).await,
        None => container::halt(folder, record, linger).await,
    }
}

/// Fails with every step that failed, each under the name of what it has left behind.
fn all<const N: usize>(steps: [(&str, Result<()>); N]) -> Result<()> {
    let failed: Vec<String> = steps
        .into_iter()
        .filter_map(|(left, result)| Some(format!("{left} ({:#})", result.err()?)))
        .collect();
    if failed.is_empty() { Ok(()) } else { bail!("{}", failed.join("; ")) }
}

impl Worker {
    pub(super) async fn remove(&mut self, placement: &Placement) -> Result<Next> {
        let released = self.release(BRIEF_LINGER).await;
        self.shipper.finish(placement).await;
        self.record.image.iter().for_each(|image| self.node.images.touch(image));
        let turn = self.presence.turn.lock().await;
        // While anything else is left, the record must stay to name it.
        let erased = if released.is_ok() {
            self.node.ledger.erase(&self.uid).await
        } else {
            self.node.ledger.erase_disk(&self.uid).await
        };
        drop(turn);
        if let Err(left) = released.map_or_else(Err, |()| all([("its disk", erased)])) {
            reporter::note_leftovers(&self.node, placement, &left.to_string()).await?;
            return Err(left.context("cannot remove"));
        }
        self.is_erased = true;
        // Before the Placement goes: a Machine that still looked new would be placed a second time.
        reporter::note_withdrawal(&self.node, placement).await.context("cannot report its end")?;
        let placements: Api<Placement> =
            Api::namespaced(self.node.client.kube(), &placement.namespace().unwrap_or_default());
        write::release(&placements, &placement.metadata, PLACEMENT_FINALIZER)
            .await
            .context("cannot release its Placement")?;
        Ok(Next::Retire)
    }

    pub(super) async fn quarantine(&mut self) -> Result<Next> {
        let Record { namespace, name, .. } = self.record.clone();
        if !name.is_empty() {
            // Our watch may merely have been unable to decode it.
            let placement =
                Api::<Placement>::namespaced(self.node.client.kube(), &namespace).get_opt(&name).await?;
            if placement.is_some_and(|placement| placement.spec.machine_uid == self.uid.to_string()) {
                self.pause().await;
                return Ok(Next::LookAgain);
            }
        }
        self.release(BRIEF_LINGER).await?;
        // It never got as far as a folder.
        if !self.folder().0.exists() {
            return Ok(Next::Retire);
        }
        let disk = self.folder().storage().path();
        if let Some(why) = &self.damage {
            let message = format!(
                "stopped a machine that the cluster does not know, and whose record {why}; its files stay in {}",
                disk.display()
            );
            self.node.warn_on_host("UnknownMachine", message).await;
            self.unless_reordered(pending::<()>()).await;
            return Ok(Next::LookAgain);
        }
        if self.record.disowned_at.is_none() {
            self.update(|record| record.disowned_at = Some(Timestamp::now())).await?;
            let message = format!(
                "stopped {namespace}/{name}, which the cluster does not know; its files stay in {} for 7 days",
                disk.display()
            );
            self.node.warn_on_host("UnknownMachine", message).await;
        }
        let waited =
            self.record.disowned_at.and_then(|since| Timestamp::now().duration_since(since).try_into().ok());
        if self.unless_reordered(sleep(QUARANTINE.saturating_sub(waited.unwrap_or_default()))).await.is_none()
        {
            return Ok(Next::LookAgain);
        }
        self.node.ledger.erase(&self.uid).await?;
        Ok(Next::Retire)
    }

    /// Ends its container or VMM, and removes its link. It keeps its address.
    pub(super) async fn halt(&self, linger: Duration) -> Result<()> {
        self.presence.door.send_replace(None);
        if self.record.cgroup.is_none() {
            return Ok(());
        }
        let _turn = self.presence.turn.lock().await;
        let keeps_files = !matches!(self.order(), Order::Remove(_)) || !self.record.volumes.is_empty();
        let halted = halt(&self.folder(), &self.record, linger, keeps_files).await;
        all([
            (if self.record.vm.is_some() { "its VMM" } else { "its container" }, halted.map(drop)),
            ("its link", self.node.network.links.remove(&self.uid).await),
        ])
    }

    /// Gives back everything but its disk.
    pub(super) async fn release(&mut self, linger: Duration) -> Result<()> {
        // A machine that will not end keeps the rules that confine it, and its address.
        self.halt(linger).await?;
        self.node.volumes.give_back(&self.uid);
        self.record.volumes.clear();
        let Some(slot) = self.record.slot else { return Ok(()) };
        all([("its firewall rules", self.node.network.expel(slot).await)])?;
        let freed = Record { slot: None, cgroup: None, suspension: None, ..self.record.clone() };
        // A full disk must not stop the deletion that would make room.
        if !matches!(self.order(), Order::Remove(_)) && self.damage.is_none() {
            self.write_record(&freed).await?;
        }
        self.record = freed;
        // Only now: a surviving link or rule would take traffic meant for the address's next holder.
        self.node.network.free(slot);
        self.node.containers.ranges.free(&self.uid);
        Ok(())
    }
}
