//! The loop of one machine's worker: observe, plan one step, record it, act, report.
//!
//! A new order interrupts only waiting. A step that changes the host runs to its end, and is safe to repeat.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hearth_client::retry::Backoff;
use hearth_guest::protocol::MainStatus;
use hearth_types::machine::SuspendedBy;
use hearth_types::{MachineSpec, Outcome, Placement, Reason, labels};
use kube::ResourceExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::plan::{self, Order, Step};
use super::recovery::{self, Origin};
use super::report::Report;
use super::shared::Shared;
use super::shipper::Shipper;
use super::state::{Hold, Wait, Worker};
use super::{bootstrap, reporter};
use crate::ledger::{Entry, Life, Record};
use crate::network::Policy;
use crate::runtime::{Found, GuestFailure};
use crate::uid::Uid;

/// How long a finished machine's daemon may go on serving those who read its output.
const LOG_LINGER: Duration = Duration::from_secs(30);

/// Returns when nothing of the machine is left, or when its orders are for a new worker.
pub async fn worker(shared: Arc<Shared>, uid: Uid, origin: Origin, orders: watch::Receiver<Order>) -> Uid {
    recovery::until_done(&uid, origin, |origin| {
        from_ledger(shared.clone(), uid.clone(), origin, orders.clone())
    })
    .await;
    shared.handles.forget(&uid);
    uid
}

async fn from_ledger(shared: Arc<Shared>, uid: Uid, origin: Origin, orders: watch::Receiver<Order>) {
    let entry = shared.ledger.inspect(&uid);
    let has_past = origin == Origin::Found || !matches!(entry, Entry::Absent);
    let damage = if let Entry::Unreadable { why, .. } = &entry { Some(why.clone()) } else { None };
    let record = entry.into_record();
    let isolation = orders.borrow().isolation().unwrap_or(record.isolation());
    let handle = shared.handles.register(&uid);
    let (reports, unsent) = watch::channel(None);
    let reporting = reporter::run(shared.clone(), orders.clone(), unsent, has_past);
    let shipper = Arc::new(Shipper::new(shared.clone(), uid.clone()));
    let shipping = shipper.run(orders.clone());
    let mut worker = Worker {
        runtime: shared.host.clone().runtime(isolation, uid.clone(), handle.clone()).into(),
        shipper: shipper.clone(),
        shared,
        uid,
        handle,
        orders,
        reports,
        record,
        damage,
        in_force: None,
        is_past_checked: !has_past,
        arrivals_when_idle: 0,
        is_erased: false,
        may_lack_claim: false,
        unsuspended: None,
        refusals: Vec::new(),
        backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(60)),
    };
    let working = async {
        loop {
            let order = worker.orders.borrow_and_update().clone();
            let result = match &order {
                // It was handed back and has come here again, or the runtime was picked before there was a Placement.
                Order::Run(_) if worker.is_erased || order.isolation() != Some(isolation) => return,
                Order::Run(placement) => worker.advance(placement).await,
                Order::Remove(placement) => worker.remove(placement).await,
                Order::Unknown => worker.quarantine().await,
            };
            match result {
                Ok(()) if matches!(order, Order::Run(_)) => {}
                Ok(()) => return,
                Err(hold) => worker.hold(&order, hold).await,
            }
        }
    };
    tokio::select! {
        () = Box::pin(working) => {}
        () = Box::pin(reporting) => {}
        () = Box::pin(shipping) => {}
    }
}

impl Worker {
    /// Says why a step has stopped short, and waits.
    async fn hold(&mut self, order: &Order, hold: Hold) {
        let wait = match hold {
            Hold::Wait(wait) => wait,
            Hold::Blocked(outcome, wait) => {
                self.report_waiting(outcome);
                wait
            }
            Hold::Failed(error) => {
                self.warn(format_args!("{error:#}; trying again"));
                let is_resuming = self.record.suspension.is_none() && self.runtime.has_saved_memory();
                if matches!(order, Order::Run(_)) && (self.record.life == Life::Due || is_resuming) {
                    self.report_waiting(Outcome::reconciling(Reason::StartFailed, format!("{error:#}")));
                }
                Wait::Backoff
            }
        };
        let _ = match wait {
            Wait::NewOrder => self.unless_reordered(pending()).await,
            Wait::Backoff => {
                let delay = self.backoff.delay();
                self.unless_reordered(sleep(delay)).await
            }
            Wait::Until(event) => self.unless_reordered(event).await,
        };
    }

    async fn advance(&mut self, placement: &Arc<Placement>) -> Result<(), Hold> {
        let spec = &placement.spec.machine;
        self.record.namespace = placement.namespace().unwrap_or_default();
        self.record.name = placement.name_any();
        if let Some(why) = self.damage.clone() {
            self.in_force = Some(placement.clone());
            return self.stall_unreadable(placement, &why).await;
        }
        if placement.annotations().contains_key(labels::RECALLED) && self.record.has_never_run() {
            let message = format!("{} could not start it, so it goes to another host", self.shared.name);
            self.reports.send_replace(Some((placement.clone(), Report::handed_back(message))));
            return Err(Hold::Wait(Wait::NewOrder));
        }
        self.enforce(placement).await?;
        self.in_force = Some(placement.clone());

        let found = self.observe(spec).await?;
        let mut step = plan::next_step(&self.record, spec, &found, self.has_had_a_request());
        self.check_past(placement, &found, &step).await?;
        self.unsuspended
            .take_if(|(_, retry)| step != Step::Suspend(SuspendedBy::User) || *retry <= Instant::now());
        if self.unsuspended.is_some() {
            step = Step::Follow;
        }
        let mut last = if let Found::Down(last) = found { last } else { None };
        loop {
            // A start and a wait can show what the next step is, which no later look at the machine would.
            step = match step {
                Step::Start => match self.start(placement).await {
                    Err(Hold::Failed(error)) => {
                        last = Some(error.downcast::<GuestFailure>()?.into_status());
                        plan::after_end(last.as_ref(), self.record.restarts, bootstrap::restart_policy(spec))
                    }
                    started => return started,
                },
                Step::Follow => match self.follow(spec).await? {
                    Some(next) => next,
                    None => return Ok(()),
                },
                Step::Suspend(by) => return self.stay_suspended(placement, by).await,
                Step::Stop => return self.stay_stopped(placement).await,
                Step::Resume => return Ok(self.resume().await?),
                Step::ForkAgain => {
                    self.update(|record| record.is_restored = false).await?;
                    Step::Record { life: Life::Due, restarts: self.record.restarts }
                }
                Step::Record { life, restarts } => {
                    return self.record_life(placement, life, restarts, last).await;
                }
                Step::Rest(exit) => {
                    self.publish(Report::finished(spec, &exit, self.record.restarts));
                    self.release(LOG_LINGER).await?;
                    return Err(Hold::Wait(Wait::NewOrder));
                }
            };
        }
    }

    async fn observe(&self, spec: &MachineSpec) -> Result<Found> {
        if self.record.life != Life::Started {
            return Ok(Found::Down(None));
        }
        let _turn = self.handle.turn.lock().await;
        self.runtime.observe(&self.record, spec).await
    }

    async fn enforce(&mut self, placement: &Placement) -> Result<()> {
        let policy = Policy::of(placement);
        let Some(slot) = self.record.slot else {
            self.record.policy = policy;
            return Ok(());
        };
        // The kernel first: going offline must not wait for a disk that may be full.
        self.shared.host.admit(slot, &policy).await?;
        if let Err(error) = self.shared.host.publish(slot, placement) {
            self.warn(format_args!("it cannot look names up for now: {error:#}"));
        }
        if self.record.policy != policy {
            self.update(|record| record.policy = policy).await?;
        }
        Ok(())
    }

    /// `last` is what is known of a run that ended with its daemon.
    async fn record_life(
        &mut self,
        placement: &Placement,
        mut life: Life,
        restarts: u32,
        last: Option<MainStatus>,
    ) -> Result<(), Hold> {
        let spec = &placement.spec.machine;
        self.handle.guest.send_replace(None);
        if let Life::Finished(exit) = life {
            life = Life::Finished(self.conclude(placement, exit).await?);
        }
        let change = |record: &mut Record| {
            record.life = life.clone();
            record.restarts = restarts;
        };
        let recorded = self.update(change).await;
        // If the disk cannot keep its result, the cluster must.
        if let (Err(_), Life::Finished(exit)) = (&recorded, &life) {
            self.publish(Report::finished(spec, exit, restarts));
        }
        recorded?;
        if life != Life::Due {
            return Ok(());
        }
        let stopped = Outcome::reconciling(Reason::Restarting, "it was stopped, and is being started again");
        self.publish(match last {
            Some(last) => Report::running(spec, &MainStatus { restarts, ..last }, None),
            None => Report::waiting(stopped, restarts),
        });
        Err(Hold::Wait(Wait::Backoff))
    }
}
