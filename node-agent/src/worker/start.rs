//! Gathers what a machine needs to start, and starts it.
//!
//! Two writes of the record make that safe to cut short anywhere. The first names all that the run will take of the host,
//! before any of it is made. The second says that its command may have started, before it can.

use std::time::Duration;

use anyhow::Context;
use hearth_client::inputs::{self, Inputs};
use hearth_guest::protocol::Bootstrap;
use hearth_types::{MachineSpec, Outcome, Placement, Reason, labels};
use kube::ResourceExt;
use tokio::time::{Instant, sleep_until};

use super::bootstrap::{self, Identity};
use super::reporter;
use super::state::{Hold, Wait, Worker};
use super::teardown::BRIEF_LINGER;
use crate::image::{self, Image};
use crate::ledger::{Life, Record};
use crate::runtime::{Start, Unrestorable};
use crate::{random, resolver};

/// Saved memory can be refused for a reason that passes, so it is given up only after this many tries.
const REFUSALS_UNTIL_SURE: usize = 3;
const RESTORE_PAUSE: Duration = Duration::from_secs(60);
const BRIEF_RESTORE_PAUSE: Duration = Duration::from_secs(1);

/// What a machine needs that does not go on from its own memory.
struct Gathered {
    inputs: Inputs,
    image: Image,
}

impl Worker {
    /// One attempt.
    pub(super) async fn start(&mut self, placement: &Placement) -> Result<(), Hold> {
        match self.try_start(placement).await {
            Err(Hold::Failed(error)) => self.deal_with_memory(placement, error.downcast()?).await,
            started => started,
        }
    }

    async fn try_start(&mut self, placement: &Placement) -> Result<(), Hold> {
        self.halt(BRIEF_LINGER).await?;
        let isolation = placement.spec.machine.isolation.unwrap_or_default();
        self.obey_policy(placement.spec.policy.check_isolation(&self.record.namespace, isolation))?;
        let usable = self.unless_reordered(self.runtime.check_host()).await?;
        usable.map_err(|outcome| Hold::Blocked(outcome, Wait::Backoff))?;
        self.ensure_disk(placement).await?;

        // A build takes only the files of a Snapshot.
        if placement.labels().contains_key(labels::SAVES) && self.runtime.has_saved_memory() {
            self.runtime.discard_memory()?;
        }
        let memory = self.runtime.saved_memory()?;
        if let Some((generation, retry)) = self.refusals.last()
            && *generation == placement.spec.machine_generation
            && *retry > Instant::now()
        {
            return Err(Hold::Wait(Wait::until(sleep_until(*retry))));
        }
        self.raise_claim(placement).await?;
        // A machine that goes on as itself needs neither its Secrets nor its registry.
        let goes_on = memory.as_ref().is_some_and(|memory| memory.token == self.record.token);
        let gathered = if goes_on { None } else { Some(self.gather(placement).await?) };
        self.take_volumes(placement).await?;
        // Memory must find its Volumes as it left them.
        let volume_sizes =
            if memory.is_some() { Vec::new() } else { self.provide_volumes(placement).await? };
        self.launch(Start { placement, volume_sizes, memory }, gathered).await
    }

    /// A machine that has run is left to run again.
    fn obey_policy(&self, verdict: Result<(), String>) -> Result<(), Hold> {
        match verdict {
            Err(why) if self.record.has_never_run() => {
                Err(Hold::Blocked(Outcome::stalled(Reason::ForbiddenByPolicy, why), Wait::NewOrder))
            }
            _ => Ok(()),
        }
    }

    /// Makes its disk from its Snapshot, if that is still to do.
    async fn ensure_disk(&mut self, placement: &Placement) -> Result<(), Hold> {
        let Some(origin) = placement.spec.origin.as_ref().filter(|_| !self.record.is_restored) else {
            return Ok(());
        };
        let name = &origin.name;
        let fetch = self.runtime.fetch_snapshot(&self.record.namespace, origin, &placement.spec.machine);
        let fetched = self.unless_reordered(fetch).await?;
        let Some(unpack) = fetched.with_context(|| format!("cannot fetch the Snapshot {name}"))? else {
            let message =
                format!("the Snapshot {name} was deleted before it could start; create the Machine again");
            return Err(Hold::Blocked(Outcome::stalled(Reason::SnapshotNotFound, message), Wait::Backoff));
        };
        // So that its folder is known as its own, whenever this is cut short.
        self.update(|_| {}).await?;
        unpack.await.context("cannot unpack its Snapshot")?;
        Ok(self.save(Record { is_restored: true, ids: None, ..self.record.clone() }).await?)
    }

    async fn gather(&self, placement: &Placement) -> Result<Gathered, Hold> {
        let spec = &placement.spec.machine;
        let client = self.shared.client.kube();
        let inputs = match inputs::fetch(&client, &self.record.namespace, spec).await? {
            Ok(inputs) => inputs,
            Err(missing) => {
                let outcome = missing.outcome.clone();
                return Err(Hold::Blocked(
                    outcome,
                    Wait::until(async move { missing.until_changed(&client).await }),
                ));
            }
        };
        // What shows of the host may have changed since the last start. Any other disk fits only the image that it had.
        if let Some(image) = self.record.image.clone().filter(|image| image.host_folders.is_empty()) {
            return Ok(Gathered { inputs, image });
        }
        // A retry keeps showing why the last attempt failed.
        if self.reports.borrow().is_none() {
            let doing = format!("getting the image {}", image::for_machine::name(spec));
            self.report_waiting(Outcome::reconciling(Reason::Starting, doing));
        }
        let image = self.unless_reordered(self.shared.host.clone().image(placement, &inputs)).await?;
        let image = image.map_err(|outcome| Hold::Blocked(outcome, Wait::Backoff))?;
        if !image.host_folders.is_empty() {
            self.obey_policy(placement.spec.policy.check_host_image(&self.record.namespace))?;
        }
        Ok(Gathered { inputs, image })
    }

    async fn launch(&mut self, start: Start<'_>, gathered: Option<Gathered>) -> Result<(), Hold> {
        let placement = start.placement;
        let shared = self.shared.clone();
        let handle = self.handle.clone();
        let _turn = handle.turn.lock().await;
        let mut permit = self.unless_reordered(shared.starts.acquire()).await??;
        self.reserve(&start, gathered.as_ref()).await?;

        let prepare = self.runtime.prepare(&self.record, &start);
        let warnings = match self.runtime.slow_work(&self.record, &start)? {
            None => prepare.await?,
            // It can take minutes, for which other starts must not wait.
            Some(work) => {
                drop(permit);
                self.report_waiting(Outcome::reconciling(Reason::Starting, work.doing));
                let prepared =
                    if work.may_be_cancelled { self.unless_reordered(prepare).await? } else { prepare.await };
                permit = self.unless_reordered(shared.starts.acquire()).await??;
                prepared?
            }
        };
        for Outcome { reason, message, .. } in warnings {
            shared.events.warning(reporter::about(placement), reason.as_str(), message);
        }

        let bootstrap = gathered.map(|gathered| self.bootstrap(placement, &gathered)).transpose()?;
        let is_new_fork = start.memory.is_some() && bootstrap.is_some();
        let run = self.runtime.create(&self.record, &start, bootstrap).await?;
        self.refusals.clear();
        self.save(Record { life: Life::Started, is_restored: true, is_new_fork, ..self.record.clone() })
            .await?;
        run.await?;
        drop(permit);
        Ok(())
    }

    /// Writes down all that the run will take of the host.
    async fn reserve(&mut self, start: &Start<'_>, gathered: Option<&Gathered>) -> anyhow::Result<()> {
        let slot = match self.record.slot {
            Some(slot) => slot,
            None => self.shared.host.reserve_address(start.placement)?,
        };
        // It is kept in memory even if the record cannot be written, so that it is used again or freed.
        self.record.slot = Some(slot);
        let mut record = self.record.clone();
        record.grace_seconds = start.placement.spec.machine.grace_period().as_secs();
        record.disowned_at = None;
        record.resources = Some(start.placement.spec.machine.resources.clone());
        if let Some(gathered) = gathered {
            record.image = Some(gathered.image.clone());
            record.token = random::token()?;
        }
        self.runtime.reserve(&mut record, start).await?;
        self.save(record).await?;
        self.shared.host.publish(slot, start.placement)
    }

    fn bootstrap(&self, placement: &Placement, gathered: &Gathered) -> anyhow::Result<Bootstrap> {
        let slot = self.record.slot()?;
        let identity = Identity { placement, host: &self.shared.name, slot };
        let resolv_conf = resolver::resolv_conf(&self.record.namespace);
        let composed =
            bootstrap::compose(&identity, &self.record, &gathered.image, &gathered.inputs, resolv_conf);
        Ok(Bootstrap { authority: self.authority(&placement.spec.machine)?, ..composed })
    }

    /// The certificate that it must trust, if its host adds headers to its requests.
    pub(super) fn authority(&self, spec: &MachineSpec) -> anyhow::Result<Option<String>> {
        if spec.network.headers().is_empty() {
            return Ok(None);
        }
        self.shared.host.authority().map(Some)
    }

    /// Keeps memory that cannot be restored, unless the Machine says that it may boot from its disk.
    async fn deal_with_memory(&mut self, placement: &Placement, refusal: Unrestorable) -> Result<(), Hold> {
        let may_boot = placement.spec.machine.boot_from_disk;
        if !refusal.is_final {
            let pause = if may_boot { BRIEF_RESTORE_PAUSE } else { RESTORE_PAUSE };
            self.refusals.truncate(REFUSALS_UNTIL_SURE);
            self.refusals.push((placement.spec.machine_generation, Instant::now() + pause));
        }
        if !may_boot {
            self.lower_claim(placement).await?;
            let advice = "set spec.bootFromDisk to give up its processes and keep its files";
            let message =
                format!("nothing is lost, but its memory cannot be restored here; {advice}: {refusal}");
            return Err(Hold::Blocked(Outcome::stalled(Reason::MemoryNotRestorable, message), Wait::Backoff));
        }
        if refusal.is_final || self.refusals.len() >= REFUSALS_UNTIL_SURE {
            self.refusals.clear();
            let restarts = self.record.restarts + u32::from(self.record.life == Life::Started);
            self.save(Record { life: Life::Due, restarts, ..self.record.clone() }).await?;
            self.runtime.discard_memory()?;
        }
        Ok(())
    }
}
