//! Runs the main process, keeps its output, and starts it again as its restart policy says.

use std::future::pending;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Gid, Signal, Uid};
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep, timeout};

use super::children::{self, Child};
use super::launch::{Context, cannot_start};
use super::probe::Prober;
use super::{Daemon, setup};
use crate::protocol::{Bootstrap, Cause, Exit, MainState, MainStatus, STATE_PATH};
use crate::{log, signal, state};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A run at least this long was not part of a crash loop.
const STABLE_RUN: Duration = Duration::from_secs(10);
const QUICK_RUN: Duration = Duration::from_secs(1);
/// How long the pipe may stay open after every process has been killed.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

pub async fn run(daemon: Arc<Daemon>, bootstrap: Bootstrap) {
    let mut supervisor = Supervisor { daemon: &daemon, bootstrap: &bootstrap, probation: Duration::ZERO };
    let (mut stopping, mut quick_ends) = (daemon.is_stopping.subscribe(), 0);
    daemon.main.send_modify(|main| main.restarts = bootstrap.main.restarts);
    loop {
        let started = Instant::now();
        let exit = supervisor.run_once().await.unwrap_or_else(|not_started| not_started);
        let is_final = exit.cause == Cause::Stopped || !bootstrap.main.restart.follows(&exit);
        publish(&daemon, |main| {
            main.state = if is_final { MainState::Ended } else { MainState::BackingOff };
            main.last_exit = Some(exit);
        });
        if is_final {
            break;
        }
        let lasted = started.elapsed();
        quick_ends = if lasted < STABLE_RUN { quick_ends + 1 } else { 0 };
        supervisor.probation =
            if quick_ends > 1 || lasted < QUICK_RUN { lasted + QUICK_RUN } else { Duration::ZERO };
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(quick_ends)).min(LONGEST_BACKOFF);
        if timeout(backoff, stopping.wait_for(|is_stopping| *is_stopping)).await.is_ok() {
            // It did not end by its policy, so there is no result to keep.
            return publish(&daemon, |main| main.state = MainState::Ended);
        }
        daemon.main.send_modify(|main| main.restarts = main.restarts.saturating_add(1));
    }
    let main = daemon.main.borrow().clone();
    if main.last_exit.as_ref().is_some_and(|exit| exit.cause != Cause::Stopped)
        && let Err(error) = state::write_result(Path::new(STATE_PATH), &main)
    {
        eprintln!("cannot record the result: {error}");
    }
}

/// Changes the status, and tells those who wait if it is now different.
fn publish(daemon: &Daemon, change: impl FnOnce(&mut MainStatus)) {
    daemon.main.send_if_modified(|main| {
        let before = main.clone();
        change(main);
        main.version += u64::from(*main != before);
        *main != before
    });
}

struct Supervisor<'a> {
    daemon: &'a Daemon,
    bootstrap: &'a Bootstrap,
    /// How long a command with no probe must run to be ready. In a crash loop it must outlast its last run.
    probation: Duration,
}

impl Supervisor<'_> {
    /// The error is the exit of a command that never started.
    async fn run_once(&self) -> Result<Exit, Exit> {
        let words = &self.bootstrap.main.command;
        let context = Context::new(self.bootstrap).map_err(cannot_start)?;
        setup::prepare(self.bootstrap, &context.user).map_err(cannot_start)?;
        let (output, stdout, stderr) =
            output_pipe(&context).map_err(|error| cannot_start(format!("no pipe: {error}")))?;
        let mut command = context.command(words);
        command.stdout(stdout).stderr(stderr);
        let kills_before = out_of_memory_kills();
        let child = self.daemon.children.spawn(command);
        let child =
            child.map_err(|error| context.failure(words.first().map_or("", String::as_str), &error))?;

        let mut recording = std::pin::pin!(self.record(output));
        let mut attending = std::pin::pin!(async {
            let cause = self.attend(&child, &context).await;
            children::kill_all();
            cause
        });
        let cause = tokio::select! {
            cause = &mut attending => {
                let _ = timeout(DRAIN_DEADLINE, recording).await;
                cause
            }
            () = &mut recording => attending.await,
        };
        let (code, signal) = child.wait().await;
        // The victim may have been a child, and then the command only fails.
        let is_starved = cause == Cause::Exited && code != 0 && out_of_memory_kills() > kills_before;
        Ok(Exit {
            code,
            signal: signal.map(signal::name),
            cause: if is_starved { Cause::OutOfMemory } else { cause },
        })
    }

    /// Probes the command until it ends, or has to be stopped and its grace period is over.
    async fn attend(&self, child: &Child, context: &Context<'_>) -> Cause {
        let main = &self.bootstrap.main;
        let prober = Prober { children: &self.daemon.children, context, address: self.bootstrap.address };
        let report = |state| publish(self.daemon, |main| main.state = state);
        let readiness = async {
            report(MainState::Starting { detail: None });
            match &main.readiness {
                Some(probe) => prober.watch_readiness(probe, report).await,
                None if self.probation.is_zero() => {}
                None => sleep(self.probation).await,
            }
            report(MainState::Ready);
            pending().await
        };
        let liveness = async {
            match &main.liveness {
                Some(probe) => Cause::Unhealthy { detail: prober.until_dead(probe).await },
                None => pending().await,
            }
        };
        let mut stopping = self.daemon.is_stopping.subscribe();
        let cause = tokio::select! {
            _ = child.wait() => return Cause::Exited,
            _ = stopping.wait_for(|is_stopping| *is_stopping) => Cause::Stopped,
            cause = liveness => cause,
            cause = readiness => cause,
        };
        report(MainState::Unready { detail: "the command is being stopped".into() });
        child.signal(signal::parse(&main.stop_signal).unwrap_or(Signal::TERM));
        let _ = timeout(Duration::from_millis(main.grace_ms), child.wait()).await;
        cause
    }

    /// Copies output to the log until nothing holds the pipe. It reads on when the log cannot be
    /// written, so that a full disk does not block the workload.
    async fn record(&self, output: pipe::Receiver) {
        let mut writer = None;
        while output.readable().await.is_ok() {
            let mut text = Vec::with_capacity(log::RECORD_BYTES);
            match output.try_read_buf(&mut text) {
                Ok(0) => return,
                Ok(_) => {
                    writer = writer.or_else(|| log::Writer::open(Path::new(STATE_PATH)).ok());
                    let _ = writer.as_mut().map(|writer| writer.append(&text));
                    self.daemon.log_grew.send_replace(());
                    // A command that never stops printing must not starve the API.
                    tokio::task::yield_now().await;
                }
                Err(_) => {}
            }
        }
    }
}

/// One pipe for both streams, which keeps their order. It is the user's, so that `/dev/stdout` can be opened.
fn output_pipe(context: &Context<'_>) -> io::Result<(pipe::Receiver, io::PipeWriter, io::PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    rustix::fs::fchown(
        &writer,
        Some(Uid::from_raw(context.user.uid)),
        Some(Gid::from_raw(context.user.gid)),
    )?;
    Ok((pipe::Receiver::from_owned_fd(reader.into())?, writer.try_clone()?, writer))
}

/// How many of the machine's processes the kernel has killed for want of memory, on either cgroup version.
fn out_of_memory_kills() -> u64 {
    let count = |path: &&str| {
        let text = std::fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    };
    ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
        .iter()
        .find_map(count)
        .unwrap_or(0)
}
