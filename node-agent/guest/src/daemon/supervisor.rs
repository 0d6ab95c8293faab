//! Runs the main process, keeps its output, and starts it again as its restart policy says.

use std::future::pending;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::Signal;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::children::{self, Child};
use super::descriptor::Descriptor;
use super::exec::Execs;
use super::launch::{Context, cannot_start};
use super::probe::Prober;
use super::signals::IS_TERMINATED;
use super::usage::out_of_memory_kills;
use super::user::User;
use super::{Daemon, setup};
use crate::protocol::{Bootstrap, Cause, Exit, MainState, MainStatus, Restart, STATE_PATH};
use crate::{log, signal, state};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A run at least this long was not part of a crash loop.
const STABLE_RUN: Duration = Duration::from_secs(10);
const QUICK_RUN: Duration = Duration::from_secs(1);
/// How long the pipe may stay open after every process has been killed.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);
/// In a sandbox, what the command left running may hold it for ever.
const SANDBOX_DRAIN: Duration = Duration::from_millis(100);
/// Between two looks at how many processes were killed for memory.
const KILLS_INTERVAL: Duration = Duration::from_secs(3);

pub async fn run(daemon: Arc<Daemon>) {
    let Ok(bootstrap) = daemon.bootstrap() else { return };
    let spec = &bootstrap.main;
    let mut stopping = daemon.is_stopping.subscribe();
    let mut supervisor = Supervisor { daemon: &daemon, first: bootstrap.clone(), probation: Duration::ZERO };
    daemon.main.send_modify(|main| main.restarts = spec.restarts);
    if !spec.is_sandbox && spec.restart != Restart::Always {
        let _ = state::make_room_for_result(Path::new(STATE_PATH));
    }
    let mut last_exit = if spec.command.is_empty() && spec.is_sandbox {
        supervisor.prepare().err()
    } else {
        Some(supervisor.run_by_policy().await)
    };
    if spec.is_sandbox && last_exit.as_ref().is_none_or(|exit| exit.cause.has_run()) {
        publish(&daemon, |main| (main.state, main.last_exit) = (MainState::Ready, last_exit));
        let _ = stopping.wait_for(|is_stopping| *is_stopping).await;
        last_exit = None;
    }
    close_log(&daemon).await;
    publish(&daemon, |main| (main.state, main.last_exit) = (MainState::Ended, last_exit));
    let main = daemon.main.borrow().clone();
    // If this fails, the daemon is still there to be asked.
    if let Ok(Some(file)) = state::write_result(Path::new(STATE_PATH), &main) {
        tokio::task::spawn_blocking(move || file.sync_all());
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
    daemon: &'a Arc<Daemon>,
    first: Arc<Bootstrap>,
    /// How long a command with no probe must run to be ready. In a crash loop it must outlast its last run.
    probation: Duration,
}

impl Supervisor<'_> {
    /// A fork goes on with the same process, under its own.
    fn bootstrap(&self) -> Arc<Bootstrap> {
        self.daemon.bootstrap().unwrap_or_else(|_| self.first.clone())
    }

    /// Runs the command until its policy has it end, or the machine is told to stop.
    async fn run_by_policy(&mut self) -> Exit {
        let mut stopping = self.daemon.is_stopping.subscribe();
        let mut quick_ends = 0;
        loop {
            let started = Instant::now();
            let exit = self.run_once().await.unwrap_or_else(|not_started| not_started);
            if exit.cause == Cause::Stopped || !self.bootstrap().main.restart.follows(&exit) {
                return exit;
            }
            publish(self.daemon, |main| {
                main.state = MainState::BackingOff;
                main.last_exit = Some(exit.clone());
            });
            let lasted = started.elapsed();
            quick_ends = if lasted < STABLE_RUN { quick_ends + 1 } else { 0 };
            self.probation =
                if quick_ends > 1 || lasted < QUICK_RUN { lasted + QUICK_RUN } else { Duration::ZERO };
            let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(quick_ends)).min(LONGEST_BACKOFF);
            if timeout(backoff, stopping.wait_for(|is_stopping| *is_stopping)).await.is_ok() {
                return Exit { cause: Cause::Stopped, ..exit };
            }
            self.daemon.main.send_modify(|main| main.restarts = main.restarts.saturating_add(1));
        }
    }

    fn prepare(&self) -> Result<Context, Exit> {
        let bootstrap = self.bootstrap();
        let found = User::find(&bootstrap.main.user);
        let user = found.or_else(|unknown| self.daemon.own_user.get().cloned().ok_or(unknown));
        let user = user.map_err(|unknown| cannot_start(unknown.to_string()))?;
        let _ = self.daemon.own_user.set(user.clone());
        let context = Context::new(&bootstrap, user);
        let prepare = || {
            state::give_up_access();
            setup::prepare(&bootstrap, &context.user)
        };
        let prepared =
            std::thread::scope(|scope| match std::thread::Builder::new().spawn_scoped(scope, prepare) {
                Ok(thread) => thread.join().unwrap_or_else(|_| Err("its files could not be written".into())),
                Err(error) => Err(format!("cannot start a thread: {error}")),
            });
        prepared.map_err(cannot_start)?;
        Ok(context)
    }

    /// The error is the exit of a command that never started.
    async fn run_once(&self) -> Result<Exit, Exit> {
        let bootstrap = self.bootstrap();
        let words = &bootstrap.main.command;
        self.daemon.write_log(log::Writer::mark_start);
        let context = self.prepare()?;
        let kills_before = out_of_memory_kills(&bootstrap);
        let started = match &bootstrap.main.pod {
            Some(pod) => Execs::start_main(self.daemon, &context, words, pod),
            None => self.start(&context, words),
        };
        let (child, mut recording) =
            started.map_err(|error| context.failure(words.first().map_or("", String::as_str), &error))?;

        let mut attending = std::pin::pin!(async {
            let cause = self.attend(&child, &context).await;
            // In a sandbox the other processes are its user's, and what the command left in the background stays.
            match (bootstrap.main.is_sandbox, &cause) {
                (false, _) => children::kill_all().await,
                (true, Cause::Exited) => {}
                (true, _) => child.kill_family().await,
            }
            cause
        });
        let patience = if bootstrap.main.is_sandbox { SANDBOX_DRAIN } else { DRAIN_DEADLINE };
        let cause = tokio::select! {
            cause = &mut attending => {
                let _ = timeout(patience, recording).await;
                cause
            }
            _ = &mut recording => attending.await,
        };
        let (code, signal) = child.wait().await;
        // The victim may have been a child, and then the command only fails.
        let is_starved =
            cause == Cause::Exited && code != 0 && out_of_memory_kills(&bootstrap) > kills_before;
        Ok(Exit {
            code,
            signal: signal.map(signal::name),
            cause: if is_starved { Cause::OutOfMemory } else { cause },
        })
    }

    /// Gives the command, and the task that copies its output to the log.
    fn start(&self, context: &Context, words: &[String]) -> io::Result<(Arc<Child>, JoinHandle<()>)> {
        let mut command = context.command_after(words, crate::main_streams::lead_here);
        let output = context.join_outputs(&mut command)?;
        let child = self.daemon.children.spawn(command)?;
        Ok((child.into(), tokio::spawn(record(self.daemon.clone(), output))))
    }

    /// Probes the command until it ends, or has to be stopped and its grace period is over.
    async fn attend(&self, child: &Child, context: &Context) -> Cause {
        let mut stopping = self.daemon.is_stopping.subscribe();
        let mut forks = self.daemon.bootstrap.subscribe();
        let cause = loop {
            tokio::select! {
                // A shutdown may signal every process at once, and then the command has not come to its own end.
                _ = child.wait() => return if IS_TERMINATED.load(SeqCst) { Cause::Stopped } else { Cause::Exited },
                _ = stopping.wait_for(|is_stopping| *is_stopping) => break Cause::Stopped,
                cause = self.probe(context) => break cause,
                // It has another address now.
                _ = forks.changed() => {}
            }
        };
        let main = &self.bootstrap().main;
        publish(self.daemon, |main| {
            main.state = MainState::Unready { detail: "the command is being stopped".into() }
        });
        child.signal(signal::parse(&main.stop_signal).unwrap_or(Signal::TERM));
        let _ = timeout(Duration::from_millis(main.grace_ms), child.wait()).await;
        cause
    }

    /// Reports the command's readiness until it is found dead.
    async fn probe(&self, context: &Context) -> Cause {
        let Bootstrap { main, address, .. } = &*self.bootstrap();
        let prober = Prober {
            children: &self.daemon.children,
            context,
            address: *address,
            is_frozen: &self.daemon.is_frozen,
            since: Instant::now(),
        };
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
        tokio::select! {
            cause = liveness => cause,
            cause = readiness => cause,
            cause = self.count_kills() => cause,
        }
    }

    /// The kernel may kill one of the command's workers, which the command then replaces. Runs without end.
    async fn count_kills(&self) -> Cause {
        let mut counted = out_of_memory_kills(&self.first);
        loop {
            sleep(KILLS_INTERVAL).await;
            let kills = out_of_memory_kills(&self.first);
            publish(self.daemon, |main| main.memory_kills += kills.saturating_sub(counted));
            counted = kills;
        }
    }
}

/// Copies output to the log until nothing holds the pipe. It reads on when the log cannot be written, so
/// that a full disk does not block the workload.
async fn record(daemon: Arc<Daemon>, output: Descriptor) {
    while let Ok(text) = output.when_readable(|| output.try_read(log::RECORD_BYTES)).await
        && !text.is_empty()
    {
        daemon.write_log(|writer| writer.append(&text));
        // A command that never stops printing must not starve the API.
        tokio::task::yield_now().await;
    }
}

/// If this fails the log stays open, which tells its readers that its end may be missing.
async fn close_log(daemon: &Daemon) {
    let writer = daemon.log.lock().take();
    if let Some(writer) = writer {
        // The runtime's other threads may not enter its folder.
        let (done, closed) = tokio::sync::oneshot::channel();
        let _ = std::thread::Builder::new().spawn(move || done.send(writer.close()));
        let _ = closed.await;
    }
}
