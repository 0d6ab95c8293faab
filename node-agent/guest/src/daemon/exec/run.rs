//! Sees one command through: records its output, ends it when asked or late, and publishes how it ended.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hearth_sandbox::exec::{Ending, Stream};
use hearth_sandbox::limits::{KILL_GRACE, READER_STALL};
use rustix::process::Signal;
use tokio::time::{Instant, sleep, timeout};

use super::Exec;
use super::replay::APPEND_BYTES;
use crate::daemon::descriptor::Descriptor;
use crate::daemon::{Daemon, usage};
use crate::own_view;

/// How long after its exit a command's output may stay open before others are taken to hold it.
const MOMENT: Duration = Duration::from_millis(100);
/// The most that a pipe can hold, and so the most that a command can leave unread as it exits.
const PIPE_BYTES: usize = 1 << 20;

pub struct Watcher {
    pub outputs: Vec<(Stream, Descriptor)>,
    pub timeout: Option<Duration>,
    pub reaps_group: bool,
    /// How many processes had been killed for want of memory before it started.
    pub kills_before: u64,
}

impl Watcher {
    pub async fn run(self, daemon: Arc<Daemon>, exec: Arc<Exec>) {
        let recording =
            join_all(self.outputs.iter().map(|(stream, source)| record(&daemon, &exec, *stream, source)));
        let (timed_out, have_ended) = tokio::select! {
            ended = futures::future::join(self.see_out(&exec), recording) => ended,
            never = usage::keep_own_view(), if own_view::has_memory() => match never {},
        };
        let (code, signal) = exec.child.wait().await;
        let has_starved = || {
            daemon
                .bootstrap()
                .is_ok_and(|bootstrap| usage::out_of_memory_kills(&bootstrap) > self.kills_before)
        };
        let ending = Ending {
            out_of_memory: code != 0 && !timed_out && has_starved(),
            exit_code: signal.is_none().then_some(code),
            signal,
            timed_out,
            truncated: exec.replay.lock().is_truncated(),
            writers_may_be_alive: have_ended.contains(&false),
        };
        if let Some(input) = &exec.input {
            input.close();
        }
        daemon.execs.finish(&exec, ending);

        // Whatever it left in the background would die of SIGPIPE if we stopped reading.
        join_all(self.outputs.iter().map(|(_, source)| async {
            while source
                .when_readable(|| source.try_read(APPEND_BYTES))
                .await
                .is_ok_and(|bytes| !bytes.is_empty())
            {
                tokio::task::yield_now().await;
            }
        }))
        .await;
    }

    /// Waits until the command has exited, and says whether it ran out of time.
    async fn see_out(&self, exec: &Exec) -> bool {
        let timed_out = tokio::select! {
            biased;
            _ = exec.child.wait() => {
                if self.reaps_group {
                    exec.child.kill_family().await;
                }
                return false;
            }
            () = exec.must_end.notified() => false,
            () = sleep_while_awake(self.timeout.unwrap_or_default()), if self.timeout.is_some() => true,
        };
        exec.child.end_family();
        if exec.facts.tty {
            // An interactive shell ignores SIGTERM.
            exec.child.signal_group(Signal::HUP);
        }
        if timeout(KILL_GRACE, exec.child.wait()).await.is_err() {
            exec.child.kill_family().await;
        }
        timed_out
    }
}

/// A container's clock goes on while it is frozen. So this counts in steps, and a suspension costs only one.
async fn sleep_while_awake(mut left: Duration) {
    const STEP: Duration = Duration::from_millis(250);
    while !left.is_zero() {
        let began = Instant::now();
        sleep(left.min(STEP)).await;
        left = left.saturating_sub(began.elapsed().min(2 * STEP));
    }
}

/// Copies one stream to the replay, with all that the command itself wrote. False if others still hold it open.
async fn record(daemon: &Daemon, exec: &Exec, stream: Stream, source: &Descriptor) -> bool {
    let flowing = async {
        loop {
            wait_for_room(exec).await;
            if let Ok(Some(0)) | Err(_) =
                source.when_readable(|| transfer(daemon, exec, stream, source)).await
            {
                return;
            }
            tokio::task::yield_now().await;
        }
    };
    let overdue = async {
        exec.child.wait().await;
        sleep(MOMENT).await;
    };
    tokio::select! {
        () = flowing => return true,
        () = overdue => {}
    }
    // Either a slow reader has kept us from the end, or there is none. What is in the pipe now settles which.
    let mut left = PIPE_BYTES + 1;
    while left > 0 {
        wait_for_room(exec).await;
        match transfer(daemon, exec, stream, source) {
            Ok(Some(0)) => return true,
            Ok(count) => left = left.saturating_sub(count.unwrap_or(0)),
            Err(error) => return error.kind() != ErrorKind::WouldBlock,
        }
    }
    false
}

/// How many bytes were moved, with 0 at the end. `None` if a reader has attached since we found room.
fn transfer(daemon: &Daemon, exec: &Exec, stream: Stream, source: &Descriptor) -> io::Result<Option<usize>> {
    let mut replay = exec.replay.lock();
    let room @ 1.. = replay.room() else { return Ok(None) };
    let bytes = source.try_read(room)?;
    if exec.is_main && !bytes.is_empty() {
        daemon.write_log(|writer| writer.append(&bytes));
    }
    // Whoever attaches to the main command gets what it prints from then on, and what it answers to their input.
    let is_wanted = !exec.is_main || exec.input.is_some() || replay.has_readers();
    if is_wanted && !bytes.is_empty() {
        replay.append(stream, &bytes);
        exec.grew.send_replace(());
    }
    Ok(Some(bytes.len()))
}

async fn wait_for_room(exec: &Exec) {
    let freed = async {
        loop {
            let read = exec.read.notified();
            if exec.replay.lock().room() > 0 {
                return;
            }
            read.await;
        }
    };
    // Second by second, so that time spent suspended counts as one.
    let mut freed = std::pin::pin!(freed);
    for _ in 0..READER_STALL.as_secs() {
        if timeout(Duration::from_secs(1), &mut freed).await.is_ok() {
            return;
        }
    }
    exec.replay.lock().evict_stalled();
    exec.grew.send_replace(());
}
