//! Looks after one container of a Pod: starts it, attends to it, records its end, and starts it again as its policy says.
//!
//! Two writes of the record make a start safe to cut short, as for a machine. Only waiting is ever cancelled.

mod report;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use hearth_client::retry::Backoff;
use hearth_guest::protocol::{Cause, Exit, MainState};
use hearth_types::Reason;
use hearth_types::kubernetes::condition::stored_time;
use hearth_types::kubernetes::container::Container;
use hearth_types::kubernetes::pod::{RestartPolicy, container_id};
use hearth_types::kubernetes::pod_status::{ContainerStatus, Terminated};
use hearth_types::machine::Isolation;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::checks::Target;
use super::context::{Context, Stage, at_least_briefly};
use super::probes::Prober;
use super::{environment, launch, runtime as pod_runtime, volumes};
use crate::folder::Folder;
use crate::guest::Guest;
use crate::handle::MachineHandle;
use crate::ledger::{Life, Record};
use crate::pod_record::{Part, Runs};
use crate::runtime::{self, container::last_result};
use crate::uid::Uid;
use crate::worker::BRIEF_LINGER;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A run at least this long was not part of a crash loop.
const STABLE_SECONDS: i64 = 60;

pub struct Runner {
    context: Arc<Context>,
    pub spec: Container,
    uid: Uid,
    /// What the ledger holds. `runs` is the part of it that is about the Pod.
    record: Record,
    runs: Runs,
    handle: Arc<MachineHandle>,
    /// It has not been attended to since we started it.
    is_new: bool,
}

/// Why a container cannot start, with the reason that its status gives.
struct Obstacle(&'static str, anyhow::Error);

impl From<anyhow::Error> for Obstacle {
    fn from(error: anyhow::Error) -> Self {
        Self("CreateContainerError", error)
    }
}

pub fn id_of(pod: &Uid, container: &str) -> Result<Uid> {
    Uid::parse(&container_id(&pod.to_string(), container)).context("its ID is not a UID")
}

fn config_error(error: anyhow::Error) -> Obstacle {
    Obstacle("CreateContainerConfigError", error)
}

async fn keep_copying_log(guest: &Guest) -> std::convert::Infallible {
    loop {
        guest.keep_copying_log().await;
    }
}

impl Runner {
    /// It fails if the record cannot be read.
    pub fn load(context: &Arc<Context>, spec: &Container) -> Result<Self> {
        let uid = id_of(&context.uid, &spec.name)?;
        let mut record = context.node.ledger.load(&uid)?;
        let runs = match record.pod.take() {
            Some(Part::Container(runs)) => *runs,
            Some(Part::Sandbox(_)) | None => Runs {
                pod: context.uid.clone(),
                name: spec.name.clone(),
                is_in_microvm: context.spec.isolation() == Isolation::MicroVM,
                empty_dirs: volumes::empty_dirs(context, spec),
                started_at: None,
                ended: None,
                ended_before: None,
                quick_ends: 0,
            },
        };
        record.namespace = context.namespace.clone();
        record.name = context.pod().name_any();
        let handle = context.node.handles.register(&uid);
        let runner =
            Self { context: context.clone(), spec: spec.clone(), uid, record, runs, handle, is_new: false };
        let pod = context.pod();
        let said =
            pod.status.of_container(&spec.name).filter(|said| said.restart_count == runner.record.restarts);
        let mut status = runner.status();
        if let Some(said) = said.filter(|_| runner.record.life == Life::Started) {
            status.started = said.started;
            status.ready = said.ready;
        }
        runner.publish(status);
        Ok(runner)
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.record.life, Life::Finished(_))
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(&self.record.life, Life::Finished(exit) if exit.code == 0)
    }

    pub fn has_ever_run(&self) -> bool {
        self.runs.started_at.is_some()
    }

    fn is_plain_init(&self) -> bool {
        !self.spec.is_sidecar()
            && self.context.spec.init_containers.iter().any(|each| each.name == self.spec.name)
    }

    /// For a Pod that has lost its sandbox. What ran in that must end, and what prepared it must run again.
    pub async fn leave_sandbox(&mut self) -> Result<()> {
        if self.record.life == Life::Started {
            self.halt().await?;
            self.record_end(self.last_exit()).await?;
        }
        if self.is_plain_init()
            && self.has_succeeded()
            && self.context.spec.restart_policy != RestartPolicy::Never
        {
            self.save(Record { life: Life::Due, ..self.record.clone() }).await?;
            self.publish(self.status());
        }
        Ok(())
    }

    /// Returns when it has finished for good, or has ended after `no_starts`. It is stopped at `stop`, which comes no earlier.
    pub async fn run(mut self, no_starts: CancellationToken, stop: CancellationToken) -> Self {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
        let mut pull_backoff = Backoff::new(Duration::from_secs(2), LONGEST_BACKOFF);
        loop {
            let result = match self.record.life {
                Life::Started => Box::pin(self.attend(&stop)).await.map_err(Obstacle::from),
                Life::Due if !no_starts.is_cancelled() => Box::pin(self.start(&no_starts)).await,
                Life::Due | Life::Finished(_) => match self.clear_away().await {
                    Ok(()) => return self,
                    Err(error) => Err(error.into()),
                },
            };
            let Err(Obstacle(reason, error)) = result else { continue };
            let message = format!("{error:#}");
            self.context.node.events.warning(self.about(), "Failed", format!("Error: {message}"));
            if self.record.life == Life::Due && !no_starts.is_cancelled() {
                self.publish_waiting(reason, &message);
                let pause = if reason == launch::PULL_FAILED {
                    pull_backoff.delay()
                } else {
                    backoff.delay().min(Duration::from_secs(5))
                };
                no_starts.run_until_cancelled(sleep(pause)).await;
            } else {
                sleep(backoff.delay()).await;
            }
        }
    }

    async fn start(&mut self, no_starts: &CancellationToken) -> Result<(), Obstacle> {
        let context = self.context.clone();
        let node = &context.node;
        self.clear_away().await?;
        let gather = async {
            self.rest().await;
            let earlier = self.record.image.clone().filter(|image| image.host_folders.is_empty());
            let image = match context.home()?.images.get(&self.spec.name).cloned().or(earlier) {
                Some(image) => image,
                None => launch::image(&context, &self.spec)
                    .await
                    .map_err(|error| Obstacle(launch::PULL_FAILED, error))?,
            };
            launch::user(&context, &self.spec, &image).map_err(config_error)?;
            context.until(|observed| observed.has_files).await;
            let scope = environment::scope(&context, &self.spec).await.map_err(config_error)?;
            let permit = node.starts.acquire().await.context("the agent is ending")?;
            Ok::<_, Obstacle>((image, scope, permit))
        };
        let Some(gathered) = no_starts.run_until_cancelled(gather).await else { return Ok(()) };
        let (image, mut scope, _permit) = gathered?;

        let runtime = pod_runtime::of(&context.spec);
        let mut record = self.record.clone();
        record.grace_seconds = context.spec.termination_grace_period_seconds.into();
        record.image = Some(image);
        runtime.reserve_container(&context, &self.uid, &mut record).await?;
        self.save(record).await?;
        let mounts = volumes::mounts(&context, &self.spec, &mut scope).await?;
        let sharing = launch::sharing(&self.spec, self.record.image()?, mounts.binds.clone());
        runtime.launch(&context, &self.spec, &self.uid, &self.record, sharing).await?;
        context.until_sandbox_is(Stage::Connected).await;

        let restarts = self.record.restarts + u32::from(self.runs.ended.is_some());
        let record = Record { life: Life::Started, restarts, ..self.record.clone() };
        let first_segment = if self.runs.is_in_microvm {
            hearth_guest::log::next_segment(&self.folder().state()).context("cannot read its log")?
        } else {
            0
        };
        let bootstrap =
            launch::bootstrap(&context, &self.spec, &record, scope, mounts.writable.clone(), first_segment)?;
        self.runs.started_at = Some(stored_time(Timestamp::now()));
        self.save(record).await?;
        self.guest().bootstrap(&bootstrap).await.context("cannot bootstrap it")?;
        self.is_new = true;
        node.events.normal(self.about(), "Started", format!("Started container {}", self.spec.name));
        Ok(())
    }

    /// Between two runs. The first restart comes at once, and each further one of a crash loop twice as late.
    async fn rest(&self) {
        let Some(doublings) = self.runs.quick_ends.checked_sub(2) else { return };
        let pause = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_BACKOFF);
        let ended = self.runs.ended.as_ref().and_then(|ended| ended.finished_at.as_ref());
        let waited =
            ended.and_then(|ended| Duration::try_from(Timestamp::now().duration_since(ended.0)).ok());
        // The time of its end is rounded down.
        let left = (pause + Duration::from_secs(1)).saturating_sub(waited.unwrap_or_default());
        if !left.is_zero() {
            self.publish_waiting(
                "CrashLoopBackOff",
                &format!("back-off {pause:?} restarting failed container"),
            );
            self.context.node.events.warning(
                self.about(),
                "BackOff",
                format!("Back-off restarting failed container {}", self.spec.name),
            );
            sleep(left).await;
        }
    }

    /// Returns once the run has ended, and that is recorded.
    async fn attend(&mut self, stop: &CancellationToken) -> Result<()> {
        let guest = self.guest();
        let is_new = std::mem::take(&mut self.is_new);
        if !is_new && guest.is_up().await? && guest.health().await.is_ok_and(|health| !health.bootstrapped) {
            let restarts = self.record.restarts.saturating_sub(1);
            return self.save(Record { life: Life::Due, restarts, ..self.record.clone() }).await;
        }
        self.handle.guest.send_replace(Some(guest.clone()));
        let address = self.context.observed.borrow().address.unwrap_or(std::net::Ipv4Addr::BROADCAST);
        let target = Target { spec: &self.spec, address, guest: &guest };
        let exit = tokio::select! {
            biased;
            exit = self.until_ended(&guest) => exit?,
            exit = self.stop_when_due(&target, is_new, stop) => exit?,
            never = keep_copying_log(&guest), if guest.is_inside() => match never {},
        };
        if guest.is_inside() {
            let _ = guest.copy_whole_log().await;
        }
        self.record_end(exit).await
    }

    async fn until_ended(&self, guest: &Guest) -> Result<Exit> {
        let mut version = 0;
        // An earlier agent has told of those that the first status counts.
        let mut memory_kills = None;
        loop {
            match guest.main_after(version).await {
                Ok(status) if status.state == MainState::Ended => {
                    return Ok(status.last_exit.unwrap_or_else(|| runtime::killed(Cause::Stopped)));
                }
                Ok(status) => {
                    if memory_kills
                        .replace(status.memory_kills)
                        .is_some_and(|before| status.memory_kills > before)
                    {
                        let message =
                            format!("A process in container {} was killed for memory", self.spec.name);
                        self.context.node.events.warning(self.about(), Reason::OutOfMemory.as_str(), message);
                    }
                    version = status.version;
                }
                Err(error) if guest.is_up().await? => return Err(error),
                Err(_) => return Ok(self.last_exit()),
            }
        }
    }

    /// For one whose daemon is gone.
    fn last_exit(&self) -> Exit {
        let last = last_result(&self.folder(), &self.record);
        last.and_then(|last| last.last_exit).unwrap_or_else(|| runtime::killed(Cause::Stopped))
    }

    /// It returns only if the command outlasts its grace period.
    async fn stop_when_due(
        &self,
        target: &Target<'_>,
        is_new: bool,
        stop: &CancellationToken,
    ) -> Result<Exit> {
        let context = &*self.context;
        let age = self
            .runs
            .started_at
            .as_ref()
            .and_then(|start| Duration::try_from(Timestamp::now().duration_since(start.0)).ok());
        let since = age
            .filter(|_| !is_new)
            .and_then(|age| Instant::now().checked_sub(age))
            .unwrap_or_else(Instant::now);
        let prober = Prober { context, target, about: self.about(), since };
        let probing = async {
            // The first status says whether the command could be started at all.
            if target.guest.main_after(0).await.is_ok_and(|first| first.state == MainState::Ended) {
                pending::<()>().await;
            }
            if is_new {
                self.publish(self.status());
            }
            prober.until_unhealthy(is_new).await
        };
        let name = &self.spec.name;
        let (deadline, message) = match stop.run_until_cancelled(probing).await {
            Some(unhealthy) => {
                self.publish(ContainerStatus { started: true, ..self.status() });
                let grace = unhealthy.grace_seconds.map_or(self.record.grace_seconds, u64::from);
                (Instant::now() + Duration::from_secs(grace), format!("Container {name} {}", unhealthy.why))
            }
            None => (context.time_to_end(), format!("Stopping container {name}")),
        };
        context.node.events.normal(self.about(), "Killing", message);
        if let Some(hook) = self.spec.lifecycle.as_ref().and_then(|lifecycle| lifecycle.pre_stop.as_ref())
            && let Ok(Err(error)) = timeout_at(deadline, target.hook(hook)).await
        {
            context.node.events.warning(self.about(), "FailedPreStopHook", format!("{error:#}"));
        }
        let stopping = async {
            let _ = target.guest.stop(self.record.grace_seconds).await;
            pending::<()>().await;
        };
        let _ = timeout_at(at_least_briefly(deadline), stopping).await;
        if let Some(cgroup) = &self.record.cgroup {
            cgroup.signal_and_wait(rustix::process::Signal::KILL).await?;
        } else {
            let _ = target.guest.copy_whole_log().await;
            target.guest.remove_container(Duration::ZERO).await?;
        }
        Ok(runtime::killed(Cause::Stopped))
    }

    async fn record_end(&mut self, exit: Exit) -> Result<()> {
        self.handle.guest.send_replace(None);
        let now = Timestamp::now();
        let reason = match exit.cause {
            Cause::OutOfMemory => "OOMKilled",
            Cause::CommandNotFound { .. } | Cause::CannotStart { .. } => "StartError",
            _ if exit.code == 0 => "Completed",
            _ => "Error",
        };
        let ended = Terminated {
            container_id: self.id(),
            exit_code: exit.code,
            reason: reason.into(),
            message: self.last_words(&exit).await,
            started_at: self.runs.started_at.clone(),
            finished_at: Some(stored_time(now)),
        };
        let runs_again = match self.context.spec.restart_policy {
            _ if self.spec.is_sidecar() => true,
            RestartPolicy::Always if !self.is_plain_init() => true,
            RestartPolicy::Always | RestartPolicy::OnFailure => exit.code != 0,
            RestartPolicy::Never => false,
        };
        let before = self.runs.clone();
        let was_quick = before
            .started_at
            .as_ref()
            .is_none_or(|start| now.as_second() - start.0.as_second() < STABLE_SECONDS);
        self.runs.quick_ends = if was_quick { before.quick_ends.saturating_add(1) } else { 1 };
        self.runs.ended_before = self.runs.ended.replace(ended);
        let life = if runs_again { Life::Due } else { Life::Finished(exit) };
        let record = Record { life, ..self.record.clone() };
        if let Err(error) = self.save(record.clone()).await {
            // The cluster must learn of it all the same, and a full disk must not keep it from being deleted.
            tracing::warn!("cannot record the end of {}/{}: {error:#}", record.namespace, record.name);
            self.record = record;
        }
        self.publish(self.status());
        Ok(())
    }

    async fn halt(&self) -> Result<()> {
        self.handle.guest.send_replace(None);
        runtime::halt_container(&self.folder(), &self.whole(self.record.clone()), BRIEF_LINGER)
            .await
            .map(drop)
    }

    /// Removes all that is left of its last run but the log. Each run starts from the image.
    async fn clear_away(&self) -> Result<()> {
        if !self.record.token.is_empty() {
            self.halt().await?;
            self.context.node.ledger.erase_disk(&self.uid).await?;
        }
        Ok(())
    }

    fn whole(&self, record: Record) -> Record {
        Record { pod: Some(Part::Container(self.runs.clone().into())), ..record }
    }

    async fn save(&mut self, record: Record) -> Result<()> {
        self.context.node.ledger.save(&self.uid, &self.whole(record.clone())).await?;
        self.record = record;
        Ok(())
    }

    fn about(&self) -> ObjectReference {
        ObjectReference {
            field_path: Some(format!("spec.containers{{{}}}", self.spec.name)),
            ..self.context.about()
        }
    }

    fn folder(&self) -> Folder {
        self.context.node.ledger.folder(&self.uid)
    }

    fn guest(&self) -> Guest {
        self.whole(self.record.clone()).guest(&self.folder())
    }
}
