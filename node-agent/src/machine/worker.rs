//! Carries out the orders for one machine: observe, plan, act, report.
//!
//! A new order interrupts only waiting. A step that changes the host runs to its end, and is safe to repeat.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use hearth_client::retry::Backoff;
use hearth_guest::protocol::{Cause, MainState, MainStatus};
use hearth_types::machine::{Phase, START_FAILED, SuspendedBy};
use hearth_types::{MachineSpec, Outcome, Placement, labels};
use kube::ResourceExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{self, Found, Order, Step};
use super::presence::Presence;
use super::report::Report;
use super::shipper::Shipper;
use super::{bootstrap, microvm, recovery, reporter};
use crate::Node;
use crate::cgroup::Cgroup;
use crate::disk::{Storage, guard, meter};
use crate::guest::Guest;
use crate::ledger::{Entry, Folder, Life, Record, Uid};
use crate::microvm::GuestFailure;
use crate::network::Policy;

/// How long a finished machine's daemon may go on serving those who read its output.
const LOG_LINGER: Duration = Duration::from_secs(30);
/// Before a guest whose connection broke is asked again. A Snapshot does that to it.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// A container that lasted this long starts again without delay.
const STABLE_RUN: Duration = Duration::from_secs(60);

/// How this agent came to know of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It saw the Placement being made.
    New,
    /// The machine may have a past, which the ledger or the cluster knows.
    Found,
}

pub async fn run(node: Arc<Node>, uid: Uid, origin: Origin, orders: watch::Receiver<Order>) -> Uid {
    recovery::until_done(&uid, origin, |origin| {
        run_from_ledger(node.clone(), uid.clone(), origin, orders.clone())
    })
    .await;
    node.presences.forget(&uid);
    uid
}

async fn run_from_ledger(node: Arc<Node>, uid: Uid, origin: Origin, orders: watch::Receiver<Order>) {
    let entry = node.ledger.inspect(&uid);
    let has_past = origin == Origin::Found || !matches!(entry, Entry::Absent);
    let damage = if let Entry::Unreadable { why, .. } = &entry { Some(why.clone()) } else { None };
    let (reports, pending) = watch::channel(None);
    let reporting = reporter::run(node.clone(), orders.clone(), pending, has_past);
    let shipper = Arc::new(Shipper::new(node.clone(), uid.clone()));
    let shipping = shipper.run(orders.clone());
    let worker = Worker {
        shipper: shipper.clone(),
        presence: node.presences.register(&uid),
        node: node.clone(),
        uid: uid.clone(),
        record: entry.into_record(),
        damage,
        is_past_checked: !has_past,
        backoff: Backoff::new(Duration::from_millis(250), Duration::from_secs(60)),
        arrivals_when_idle: 0,
        is_erased: false,
        is_awake: false,
        may_lack_claim: false,
        unsaved: None,
        refusals: Vec::new(),
        volume_sizes: Vec::new(),
        in_force: None,
        orders,
        reports,
    };
    tokio::select! {
        () = Box::pin(worker.run()) => {}
        () = Box::pin(reporting) => {}
        () = Box::pin(shipping) => {}
    }
}

pub struct Worker {
    pub node: Arc<Node>,
    pub uid: Uid,
    /// What the ledger holds.
    pub record: Record,
    /// Why its record cannot be read. `record` is then only what remains of it, and is never saved.
    pub damage: Option<String>,
    /// The cluster knows nothing of its past that the record does not.
    pub is_past_checked: bool,
    pub presence: Arc<Presence>,
    pub shipper: Arc<Shipper>,
    /// How many requests it had had when it was last found idle. One more wakes it.
    pub arrivals_when_idle: u64,
    /// Nothing of it is left on this host.
    pub is_erased: bool,
    /// Its microVM is known to be neither paused nor frozen.
    pub is_awake: bool,
    /// Its claim may be lower than its Placement has shown so far.
    pub may_lack_claim: bool,
    /// Why its microVM could not be suspended, and when to try again.
    pub unsaved: Option<(Outcome, Instant)>,
    /// Each time in a row that its VMM has refused its saved memory: the Machine's generation, and when to try again.
    pub refusals: Vec<(i64, Instant)>,
    /// Those of its Volumes, when it last took them.
    pub volume_sizes: Vec<u64>,
    backoff: Backoff,
    /// The Placement that reports are about. Its network rules are in force before any report says so.
    in_force: Option<Arc<Placement>>,
    orders: watch::Receiver<Order>,
    reports: watch::Sender<Option<(Arc<Placement>, Report)>>,
}

pub enum Next {
    LookAgain,
    Retire,
}

impl Worker {
    async fn run(mut self) {
        loop {
            let order = self.orders.borrow_and_update().clone();
            let result = match &order {
                // It was handed back and has come here again, which is for a new worker.
                Order::Run(_) if self.is_erased => return,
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
                    let is_saved = self.record.suspension.is_none() && self.folder().saved().exists();
                    if matches!(order, Order::Run(_)) && (self.record.life == Life::Due || is_saved) {
                        self.report_waiting(Outcome::reconciling(START_FAILED, format!("{error:#}")));
                    }
                    self.pause().await;
                }
            }
        }
    }

    async fn advance(&mut self, placement: &Arc<Placement>) -> Result<()> {
        let spec = &placement.spec.machine;
        (self.record.namespace, self.record.name) =
            (placement.namespace().unwrap_or_default(), placement.name_any());
        if let Some(why) = self.damage.clone() {
            self.in_force = Some(placement.clone());
            self.stall_unreadable(placement, &why).await;
            return Ok(());
        }
        if placement.annotations().contains_key(labels::RECALLED) && self.record.has_never_run() {
            let message = format!("{} could not start it, so it goes to another host", self.node.name);
            self.reports.send_replace(Some((placement.clone(), Report::handed_back(message))));
            self.unless_reordered(pending::<()>()).await;
            return Ok(());
        }
        self.enforce(Policy::of(placement)).await?;
        self.in_force = Some(placement.clone());

        let mut found = match self.record.life {
            Life::Started if spec.is_microvm() => self.observe_microvm(spec).await?,
            Life::Started => self.observe().await?,
            Life::Due | Life::Finished(_) => Found::Down(None),
        };
        let mut step = plan::next_step(&self.record, spec, &found);
        if self.holds_back(placement, &found, &step).await {
            return Ok(());
        }
        self.unsaved
            .take_if(|(_, retry)| step != Step::Suspend(SuspendedBy::User) || *retry <= Instant::now());
        if self.unsaved.is_some() {
            step = Step::Follow;
        }
        if step == Step::Start {
            let Err(error) = self.start(placement).await else { return Ok(()) };
            let last = microvm::last_status(error.downcast::<GuestFailure>()?);
            step = plan::after_end(Some(&last), self.record.restarts, bootstrap::restart_policy(spec));
            found = Found::Down(Some(last));
        }
        if step == Step::Follow {
            let Some(next) = self.follow(spec).await? else { return Ok(()) };
            step = next;
        }
        match step {
            Step::Start | Step::Follow => {}
            Step::Suspend(by) => self.stay_suspended(placement, by).await?,
            Step::Resume => self.resume().await?,
            Step::Record { mut life, restarts } => {
                self.presence.door.send_replace(None);
                if let Life::Finished(exit) = life {
                    let Some(exit) = self.conclude(placement, exit).await? else { return Ok(()) };
                    life = Life::Finished(exit);
                }
                let recorded =
                    self.update(|record| (record.life, record.restarts) = (life.clone(), restarts)).await;
                // If the disk cannot keep its result, the cluster must.
                if let (Err(_), Life::Finished(exit)) = (&recorded, &life) {
                    self.publish(Report::finished(spec, exit, restarts));
                }
                recorded?;
                if self.record.life == Life::Due {
                    self.publish(match found {
                        Found::Down(Some(last)) => {
                            Report::running(spec, &MainStatus { restarts, ..last }, None)
                        }
                        _ => Report::waiting(
                            Outcome::reconciling("Restarting", "it was stopped, and is being started again"),
                            restarts,
                        ),
                    });
                    self.pause().await;
                }
            }
            Step::Rest(exit) => {
                self.publish(Report::finished(spec, &exit, self.record.restarts));
                self.release(LOG_LINGER).await?;
                self.unless_reordered(pending::<()>()).await;
            }
        }
        Ok(())
    }

    async fn enforce(&mut self, policy: Policy) -> Result<()> {
        let Some(slot) = self.record.slot else {
            self.record.policy = policy;
            return Ok(());
        };
        // The kernel first: going offline must not wait for a disk that may be full.
        self.node.network.admit(slot, &policy).await?;
        if self.record.policy != policy {
            self.update(|record| record.policy = policy).await?;
        }
        Ok(())
    }

    async fn observe(&self) -> Result<Found> {
        let guest = self.guest();
        if guest.is_up().await? {
            if self.record.suspension.is_some() {
                return Ok(Found::Running);
            }
            // An agent may have been killed while it had the machine frozen for a Snapshot.
            self.thaw().await?;
            match guest.health().await {
                Ok(health) => return Ok(if health.bootstrapped { Found::Running } else { Found::Blank }),
                Err(error) if guest.is_up().await? => return Err(error),
                Err(_) => {}
            }
        }
        // The daemon is killed last, but it is killed when what fills the memory is not a process.
        let is_starved = self.record.cgroup.as_ref().is_some_and(Cgroup::has_run_out_of_memory);
        let starved = is_starved
            .then(|| MainStatus { last_exit: Some(plan::killed(Cause::OutOfMemory)), ..Default::default() });
        let result = hearth_guest::state::read_result(&self.folder().state());
        Ok(Found::Down(result.or_else(|| self.stopped_by_host()).or(starved)))
    }

    /// The end of a run that the host has stopped for the sake of its disk.
    pub fn stopped_by_host(&self) -> Option<MainStatus> {
        let why = guard::why_stopped(&self.folder())?;
        Some(microvm::last_status(GuestFailure(format!("its host stopped it: {why}"))))
    }

    /// What its host does not hold it to.
    fn unenforced(&self, spec: &MachineSpec) -> Vec<&'static str> {
        let mut unenforced = self.node.cgroups.unenforced(spec.is_microvm()).to_vec();
        if spec.is_microvm() {
            return unenforced;
        }
        let volumes = self.record.volumes.iter().map(|volume| self.node.volumes.storage(volume));
        let is_unlimited = |storage: Storage| !storage.has_limit() && meter::limit_of(&storage).is_none();
        if self.record.life == Life::Started && volumes.chain([self.folder().storage()]).any(is_unlimited) {
            unenforced.push("disk");
        }
        if self.record.life == Life::Started && self.record.ids.is_none() {
            unenforced.push("userNamespace");
        }
        unenforced
    }

    /// Reports each change of the command. Gives the step that follows its end or its idleness, or `None` to look again.
    async fn follow(&mut self, spec: &MachineSpec) -> Result<Option<Step>> {
        let (guest, since, mut version) = (self.guest(), Instant::now(), 0);
        self.presence.door.send_replace(Some(guest.clone()));
        let (trouble, retry) = self.unsaved.clone().unzip();
        let idle_limit = spec
            .lifetime
            .suspend_after_idle
            .as_ref()
            .filter(|_| retry.is_none())
            .map(hearth_types::Duration::get);
        loop {
            let news = async {
                tokio::select! {
                    answer = guest.main_after(version) => Ok(answer),
                    error = guest.keep_copying_log(), if spec.is_microvm() => Ok(Err(error)),
                    never = self.keep_clock_right(), if spec.is_microvm() => match never {},
                    arrivals = self.until_idle(idle_limit.unwrap_or_default()), if idle_limit.is_some() => Err(arrivals),
                }
            };
            let news = async {
                tokio::select! {
                    news = news => Some(news),
                    () = sleep_until(retry.unwrap_or(since)), if retry.is_some() => None,
                }
            };
            let Some(news) = self.unless_reordered(news).await.flatten() else { return Ok(None) };
            if since.elapsed() > STABLE_RUN {
                self.backoff.reset();
            }
            let status = match news {
                Ok(Ok(status)) => status,
                Ok(Err(_)) if spec.is_microvm() => {
                    self.is_awake = false;
                    sleep(RECONNECT_PAUSE).await;
                    return Ok(None);
                }
                Ok(Err(error)) if guest.is_up().await? => return Err(error),
                Ok(Err(_)) => return Ok(None),
                Err(arrivals) => {
                    self.arrivals_when_idle = arrivals;
                    return Ok(Some(Step::Suspend(SuspendedBy::Idle)));
                }
            };
            if status.state == MainState::Ended {
                return Ok(Some(plan::after_end(
                    Some(&status),
                    self.record.restarts,
                    bootstrap::restart_policy(spec),
                )));
            }
            let mut report = Report::running(spec, &status, self.record.slot.map(|slot| slot.address));
            report.outcome = trouble.clone().unwrap_or(report.outcome);
            self.publish(report);
            if status.restarts > self.record.restarts {
                self.update(|record| record.restarts = status.restarts).await?;
            }
            version = status.version;
        }
    }

    pub async fn update(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut record = self.record.clone();
        change(&mut record);
        self.write_record(&record).await?;
        self.record = record;
        Ok(())
    }

    pub async fn write_record(&self, record: &Record) -> Result<()> {
        if let Some(why) = &self.damage {
            bail!("{why}");
        }
        self.node.ledger.save(&self.uid, record).await
    }

    pub fn order(&self) -> Order {
        self.orders.borrow().clone()
    }

    pub fn folder(&self) -> Folder {
        self.node.ledger.folder(&self.uid)
    }

    pub fn guest(&self) -> Guest {
        self.guest_with(&self.record.token)
    }

    pub fn guest_with(&self, token: &str) -> Guest {
        let guest = Guest::new(self.folder(), token);
        if self.record.vm.is_some() { guest.within(self.node.microvms.deadline()) } else { guest }
    }

    pub fn has_reported(&self) -> bool {
        self.reports.borrow().is_some()
    }

    pub fn publish(&self, mut report: Report) {
        report.image = self.record.image.as_ref().and_then(|image| image.pinned.clone());
        report.layer = self.record.layer.clone().filter(|_| report.phase == Phase::Succeeded);
        if let Some(placement) = &self.in_force {
            report.unenforced = self.unenforced(&placement.spec.machine);
        }
        self.reports.send_replace(self.in_force.clone().map(|placement| (placement, report)));
    }

    pub fn report_waiting(&self, outcome: Outcome) {
        let mut report = Report::waiting(outcome, self.record.restarts);
        // Only a microVM that is still on disk waits with its command started.
        if self.record.life == Life::Started {
            report.phase = Phase::Suspended;
        }
        self.publish(report);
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
