//! Carries out the orders for one machine: observe, plan, act, report.
//!
//! A new order interrupts only waiting. A step that changes the host runs to its end, and is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_client::retry::Backoff;
use hearth_client::write;
use hearth_guest::protocol::{Cause, MainState, MainStatus};
use hearth_types::labels::PLACEMENT_FINALIZER;
use hearth_types::{Host, Outcome, Placement};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::plan::{self, Found, Order, Step};
use super::report::Report;
use super::{bootstrap, reporter};
use crate::Node;
use crate::container::{self, BRIEF_LINGER, Cgroup};
use crate::guest::Guest;
use crate::ledger::{Life, Record, Uid};

/// How long the disk of a machine that the cluster does not know is kept.
const QUARANTINE: Duration = Duration::from_secs(7 * 24 * 3600);
/// How long a finished machine's daemon may go on serving those who read its log.
const LOG_LINGER: Duration = Duration::from_secs(30);
/// A container that lasted this long starts again without delay.
const STABLE_RUN: Duration = Duration::from_secs(60);

pub async fn run(node: Arc<Node>, uid: Uid, record: Option<Record>, orders: watch::Receiver<Order>) -> Uid {
    let (reports, pending) = watch::channel(None);
    let reporting = reporter::run(node.clone(), orders.clone(), pending, record.is_some());
    let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
    let worker =
        Worker { node, uid: uid.clone(), record: record.unwrap_or_default(), orders, reports, backoff };
    tokio::select! {
        () = Box::pin(worker.run()) => {}
        () = Box::pin(reporting) => {}
    }
    uid
}

pub struct Worker {
    pub node: Arc<Node>,
    pub uid: Uid,
    /// What the ledger holds.
    pub record: Record,
    pub backoff: Backoff,
    orders: watch::Receiver<Order>,
    reports: watch::Sender<Option<Report>>,
}

enum Next {
    LookAgain,
    Retire,
}

impl Worker {
    async fn run(mut self) {
        loop {
            let order = self.orders.borrow_and_update().clone();
            let result = match &order {
                Order::Run(placement) => self.advance(placement).await.map(|()| Next::LookAgain),
                Order::Remove(placement) => self.remove(placement).await,
                Order::Unknown => self.quarantine().await,
            };
            match result {
                Ok(Next::LookAgain) => {}
                Ok(Next::Retire) => return,
                Err(error) => {
                    tracing::warn!(
                        "machine {}/{}: {error:#}; trying again",
                        self.record.namespace,
                        self.record.name
                    );
                    if let (Order::Run(_), Life::Due) = (&order, &self.record.life) {
                        self.report_waiting(Outcome::reconciling("StartFailed", format!("{error:#}")));
                    }
                    self.pause().await;
                }
            }
        }
    }

    async fn advance(&mut self, placement: &Placement) -> Result<()> {
        let policy = bootstrap::restart_policy(&placement.spec.machine);
        let found = if self.record.life == Life::Started { self.observe().await? } else { Found::Down(None) };
        let mut step = plan::next_step(&self.record.life, self.record.restarts, policy, &found);
        if step == Step::Follow {
            let Some(end) = self.follow(placement).await? else { return Ok(()) };
            step = end;
        }
        match step {
            Step::Start => self.start(placement).await?,
            Step::Follow => {}
            Step::Record { life, restarts } => {
                self.update(|record| (record.life, record.restarts) = (life, restarts)).await?;
                if self.record.life == Life::Due {
                    let spec = &placement.spec.machine;
                    let report = match found {
                        Found::Down(Some(last)) => {
                            Report::running(spec, &MainStatus { restarts, ..last }, None)
                        }
                        _ => Report::waiting(
                            Outcome::reconciling(
                                "Restarting",
                                "its container stopped, and is being started again",
                            ),
                            restarts,
                        ),
                    };
                    self.reports.send_replace(Some(report));
                    self.pause().await;
                }
            }
            Step::Rest(exit) => {
                self.reports.send_replace(Some(Report::finished(
                    &placement.spec.machine,
                    &exit,
                    self.record.restarts,
                )));
                self.release(LOG_LINGER).await?;
                self.unless_reordered(std::future::pending::<()>()).await;
            }
        }
        Ok(())
    }

    async fn observe(&self) -> Result<Found> {
        let guest = self.guest();
        if guest.is_up().await? {
            match guest.is_bootstrapped().await {
                Ok(true) => return Ok(Found::Running),
                Ok(false) => return Ok(Found::Blank),
                Err(error) if guest.is_up().await? => return Err(error),
                Err(_) => {}
            }
        }
        // The daemon is killed last, but it is killed when what fills the memory is not a process.
        let is_starved = self.record.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory);
        let starved = is_starved
            .then(|| MainStatus { last_exit: Some(plan::killed(Cause::OutOfMemory)), ..Default::default() });
        Ok(Found::Down(
            hearth_guest::state::read_result(&self.node.ledger.folder(&self.uid).state()).or(starved),
        ))
    }

    /// Reports each change of the command. Gives the step that follows its end, or `None` to look again.
    async fn follow(&mut self, placement: &Placement) -> Result<Option<Step>> {
        let (guest, spec, since) = (self.guest(), &placement.spec.machine, Instant::now());
        let mut version = 0;
        loop {
            let Some(answer) = self.unless_reordered(guest.main_after(version)).await else {
                return Ok(None);
            };
            if since.elapsed() > STABLE_RUN {
                self.backoff.reset();
            }
            let status = match answer {
                Ok(status) => status,
                Err(error) if guest.is_up().await? => return Err(error),
                Err(_) => return Ok(None),
            };
            if status.state == MainState::Ended {
                return Ok(Some(plan::after_end(
                    Some(&status),
                    self.record.restarts,
                    bootstrap::restart_policy(spec),
                )));
            }
            self.reports.send_replace(Some(Report::running(
                spec,
                &status,
                self.record.slot.map(|slot| slot.address),
            )));
            if status.restarts > self.record.restarts {
                self.update(|record| record.restarts = status.restarts).await?;
            }
            version = status.version;
        }
    }

    async fn remove(&mut self, placement: &Placement) -> Result<Next> {
        self.release(BRIEF_LINGER).await?;
        self.node.ledger.erase(&self.uid).await?;
        // Before the Placement goes: a Machine that still looked new would be placed a second time.
        reporter::note_withdrawal(&self.node, placement).await.context("cannot report its end")?;
        let placements: Api<Placement> =
            Api::namespaced(self.node.client.clone(), &placement.namespace().unwrap_or_default());
        write::release(&placements, &placement.metadata, PLACEMENT_FINALIZER)
            .await
            .context("cannot release its Placement")?;
        Ok(Next::Retire)
    }

    async fn quarantine(&mut self) -> Result<Next> {
        let Record { namespace, name, .. } = self.record.clone();
        if !name.is_empty() {
            // Our watch may merely have been unable to decode it.
            let placement =
                Api::<Placement>::namespaced(self.node.client.clone(), &namespace).get_opt(&name).await?;
            if placement.is_some_and(|placement| placement.spec.machine_uid == self.uid.to_string()) {
                self.pause().await;
                return Ok(Next::LookAgain);
            }
        }
        self.release(BRIEF_LINGER).await?;
        if self.record.disowned_at.is_none() {
            self.update(|record| record.disowned_at = Some(Timestamp::now())).await?;
            let disk = self.node.ledger.folder(&self.uid).disk();
            let message = format!(
                "stopped {namespace}/{name}, which the cluster does not know; its files stay in {} for 7 days",
                disk.display()
            );
            tracing::warn!("{message}");
            if let Ok(host) = Api::<Host>::all(self.node.client.clone()).get(&self.node.name).await {
                self.node.events.warning(host.object_ref(&()), "UnknownMachine", message);
            }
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

    /// Ends its container, and removes its link. It keeps its address.
    pub async fn halt(&mut self, linger: Duration) -> Result<()> {
        if self.record.cgroup.is_some() {
            container::halt(&self.node.ledger.folder(&self.uid), &self.record, linger).await?;
            self.node.network.links.remove(&self.uid).await?;
        }
        Ok(())
    }

    /// Gives back everything but its disk.
    async fn release(&mut self, linger: Duration) -> Result<()> {
        self.halt(linger).await?;
        let Some(slot) = self.record.slot else { return Ok(()) };
        self.node.network.expel(slot).await?;
        let freed = Record { slot: None, cgroup: None, ..self.record.clone() };
        // A full disk must not stop the deletion that would make room.
        if !matches!(*self.orders.borrow(), Order::Remove(_)) {
            self.node.ledger.save(&self.uid, &freed).await?;
        }
        self.record = freed;
        // Only now: a surviving link or rule would take traffic meant for the address's next holder.
        self.node.network.free(slot);
        Ok(())
    }

    pub async fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        self.node.ledger.save(&self.uid, &record).await?;
        self.record = record;
        Ok(())
    }

    pub fn guest(&self) -> Guest {
        Guest::new(self.node.ledger.folder(&self.uid), &self.record.token)
    }

    pub fn has_reported(&self) -> bool {
        self.reports.borrow().is_some()
    }

    pub fn report_waiting(&self, outcome: Outcome) {
        self.reports.send_replace(Some(Report::waiting(outcome, self.record.restarts)));
    }

    pub async fn pause(&mut self) {
        let delay = self.backoff.delay();
        self.unless_reordered(sleep(delay)).await;
    }

    /// Waits for `work`, or gives `None` as soon as there is a new order.
    pub async fn unless_reordered<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        // A clone has seen what the original has, and leaves the news unread for the main loop.
        let mut orders = self.orders.clone();
        tokio::select! {
            biased;
            Ok(()) = orders.changed() => None,
            result = work => Some(result),
        }
    }
}
