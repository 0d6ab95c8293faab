//! The commands that clients run in this machine, each under an ID of the client's choosing.

pub mod api;
mod input;
mod poll;
mod replay;
mod ring;
mod run;
mod spawn;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hearth_sandbox::exec::{Ending, MAIN_EXEC, Phase, Start, Summary};
use hearth_sandbox::limits::{ACKED_KEPT, RUNNING_EXECS, UNACKED_BYTES, UNACKED_EXECS};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use self::input::Input;
use self::replay::Replay;
use super::Daemon;
use super::children::Child;
use super::launch::Context;
use super::refusal::{Answer, Refused};
use crate::protocol::InPod;

pub struct Exec {
    /// What never changes of its summary.
    facts: Summary,
    note: Mutex<Option<String>>,
    child: Arc<Child>,
    /// It is the machine's own command, whose output also goes to the log.
    is_main: bool,
    input: Option<Input>,
    replay: Mutex<Replay>,
    /// Set once all of its output is in `replay`.
    ending: OnceLock<Ending>,
    acked_at: OnceLock<Instant>,
    /// Readers wait on this for more output, or for the end.
    grew: watch::Sender<()>,
    /// The writer waits on this for room.
    read: Notify,
    /// Asks for it to be ended, with all that it has started.
    must_end: Notify,
}

impl Exec {
    fn new(mut facts: Summary, child: Child, input: Option<Input>, replay: Replay) -> Self {
        facts.pid = child.pid.as_raw_pid();
        Self {
            note: facts.note.take().into(),
            facts,
            child: child.into(),
            is_main: false,
            input,
            replay: replay.into(),
            ending: Default::default(),
            acked_at: Default::default(),
            grew: Default::default(),
            read: Default::default(),
            must_end: Default::default(),
        }
    }

    fn phase(&self) -> Phase {
        match (self.ending.get(), self.acked_at.get()) {
            (None, _) => Phase::Running,
            (Some(_), None) => Phase::Exited,
            (Some(_), Some(_)) => Phase::Acked,
        }
    }

    fn summary(&self) -> Summary {
        let stdin_offset = self.input.as_ref().map(Input::offset);
        let replay = self.replay.lock();
        Summary {
            phase: self.phase(),
            offset: replay.end(),
            read_offset: replay.furthest_read(),
            stdin_offset,
            note: self.note.lock().clone(),
            ..self.facts.clone()
        }
    }
}

pub struct Execs(Mutex<Table>);

struct Table {
    by_id: HashMap<String, Arc<Exec>>,
    running: usize,
    foreground: usize,
    last_busy: Instant,
    /// Oldest first.
    unacked: VecDeque<Arc<Exec>>,
    /// The IDs that are known only so that a late retry starts nothing, oldest first.
    acked: VecDeque<(Instant, String)>,
}

impl Table {
    /// False if that had been done before.
    fn free_result(&mut self, exec: &Exec) -> bool {
        let is_first = exec.acked_at.set(Instant::now()).is_ok();
        if is_first {
            self.acked.push_back((Instant::now(), exec.facts.exec_id.clone()));
            exec.replay.lock().release();
            exec.note.lock().take();
        }
        is_first
    }
}

impl Default for Execs {
    fn default() -> Self {
        let (by_id, unacked, acked) = Default::default();
        Self(Mutex::new(Table {
            by_id,
            running: 0,
            foreground: 0,
            last_busy: Instant::now(),
            unacked,
            acked,
        }))
    }
}

impl Execs {
    /// Starts a command, unless its ID is known.
    fn start(daemon: &Arc<Daemon>, request: &Start) -> Answer<Arc<Exec>> {
        let mut table = daemon.execs.table();
        if let Some(exec) = table.by_id.get(&request.exec_id) {
            return Ok(exec.clone());
        }
        if table.running >= RUNNING_EXECS {
            let detail = format_args!("{RUNNING_EXECS} commands are running, which is the limit");
            return Err(Refused::new(StatusCode::TOO_MANY_REQUESTS, "too_many_execs", detail));
        }
        let (exec, watcher) = spawn::spawn(daemon, request)?;
        table.running += 1;
        table.foreground += usize::from(!request.background);
        table.by_id.insert(request.exec_id.clone(), exec.clone());
        tokio::spawn(watcher.run(daemon.clone(), exec.clone()));
        Ok(exec)
    }

    /// Starts the command of a Pod's container, so that clients can attach to it. Gives the task that records its output.
    pub(super) fn start_main(
        daemon: &Arc<Daemon>,
        context: &Context,
        words: &[String],
        pod: &InPod,
    ) -> io::Result<(Arc<Child>, JoinHandle<()>)> {
        let (exec, watcher) = spawn::spawn_main(daemon, context, words, pod)?;
        let mut table = daemon.execs.table();
        table.running += 1;
        table.by_id.insert(MAIN_EXEC.into(), exec.clone());
        Ok((exec.child.clone(), tokio::spawn(watcher.run(daemon.clone(), exec))))
    }

    fn get(&self, id: &str) -> Answer<Arc<Exec>> {
        let unknown = || {
            Refused::new(
                StatusCode::NOT_FOUND,
                "unknown_exec",
                format_args!("this machine knows no exec {id:?}"),
            )
        };
        self.table().by_id.get(id).cloned().ok_or_else(unknown)
    }

    fn all(&self) -> Vec<Arc<Exec>> {
        self.table().by_id.values().cloned().collect()
    }

    fn finish(&self, exec: &Arc<Exec>, ending: Ending) {
        let mut table = self.table();
        table.running -= 1;
        if !exec.facts.background {
            table.foreground -= 1;
            table.last_busy = Instant::now();
        }
        let mut bytes: u64 =
            table.unacked.iter().chain([exec]).map(|exec| exec.replay.lock().kept_bytes()).sum();
        while table.unacked.len() >= UNACKED_EXECS || bytes > UNACKED_BYTES {
            let Some(oldest) = table.unacked.pop_front() else { break };
            bytes -= oldest.replay.lock().kept_bytes();
            // Its ID stays known, so that a start that is repeated runs nothing twice.
            table.free_result(&oldest);
        }
        table.unacked.push_back(exec.clone());
        let _ = exec.ending.set(ending);
        exec.grew.send_replace(());
    }

    /// False if it had been acknowledged before.
    fn acknowledge(&self, exec: &Arc<Exec>) -> bool {
        let mut table = self.table();
        table.unacked.retain(|other| !Arc::ptr_eq(other, exec));
        table.free_result(exec)
    }

    /// Ends every command but the machine's own, and waits until each has.
    pub async fn end_all(&self) {
        let mut all = self.all();
        all.retain(|exec| !exec.is_main);
        for exec in all.iter() {
            exec.must_end.notify_one();
        }
        for exec in all {
            exec.child.wait().await;
        }
    }

    pub fn count(&self) -> usize {
        self.table().by_id.len()
    }

    /// How long no command has run in the foreground. `None` while one does.
    pub fn idle_for(&self) -> Option<Duration> {
        let table = self.table();
        (table.foreground == 0).then(|| table.last_busy.elapsed())
    }

    fn table(&self) -> parking_lot::MutexGuard<'_, Table> {
        let mut table = self.0.lock();
        while let Some((_, id)) = table.acked.pop_front_if(|(when, _)| when.elapsed() >= ACKED_KEPT) {
            table.by_id.remove(&id);
        }
        table
    }
}
