//! PID 1: reaps children, looks after the main process, and serves the API on a private channel.
//!
//! Only file work leaves its one thread, so nothing happens between starting a child and noting its ID.

mod api;
mod authority;
mod children;
mod descriptor;
mod exec;
mod family;
mod files;
mod fs_group;
mod launch;
mod listener;
mod probe;
mod processes;
mod refusal;
mod relay;
mod setup;
mod signals;
mod supervisor;
pub(crate) mod traffic;
mod usage;
pub(crate) mod user;
mod vm;
mod volume;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use hearth_sandbox::exec::NameOrId;
use http::StatusCode;
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::children::Children;
use self::exec::Execs;
use self::launch::Context;
use self::listener::Listener;
use self::refusal::{Answer, Refused};
use crate::container::init::{AMONG_OTHERS, NESTED, Nest};
use crate::protocol::{Bootstrap, MainState, MainStatus, STATE_PATH};

/// By then the code that starts a command has run.
const START: Duration = Duration::from_secs(3);

/// What the routes and the supervisor share.
#[derive(Default)]
struct Daemon {
    /// It is replaced only in a fork.
    bootstrap: watch::Sender<Option<Arc<Bootstrap>>>,
    children: Children,
    execs: Execs,
    watches: files::watch::Watches,
    usage: usage::History,
    /// The machine's own user, for when the workload has removed it from its files.
    own_user: std::sync::OnceLock<user::User>,
    traffic: traffic::Traffic,
    relays: Arc<relay::Relays>,
    main: watch::Sender<MainStatus>,
    log: parking_lot::Mutex<Option<crate::log::Writer>>,
    log_grew: watch::Sender<()>,
    is_stopping: watch::Sender<bool>,
    is_frozen: watch::Sender<bool>,
    is_fork: AtomicBool,
    /// In a microVM: the folder with all that the machine has written.
    upper: std::sync::OnceLock<File>,
    /// What went wrong when it caught up after a restore.
    failed_steps: parking_lot::Mutex<std::collections::BTreeSet<String>>,
}

type Shared = axum::extract::State<Arc<Daemon>>;

impl Daemon {
    fn bootstrap(&self) -> Answer<Arc<Bootstrap>> {
        self.bootstrap.borrow().clone().ok_or_else(|| {
            Refused::new(StatusCode::SERVICE_UNAVAILABLE, "not_bootstrapped", "the machine is starting")
        })
    }

    fn write_log(&self, write: impl FnOnce(&mut crate::log::Writer)) {
        let mut writer = self.log.lock();
        if writer.is_none() {
            let first_segment = self.bootstrap().map_or(0, |bootstrap| bootstrap.first_log_segment());
            *writer = crate::log::Writer::open(Path::new(STATE_PATH), first_segment).ok();
        }
        if let Some(writer) = writer.as_mut() {
            write(writer);
        }
        self.log_grew.send_replace(());
    }

    /// Waits until the machine's files have been written, which is before its first status.
    async fn wait_until_prepared(&self) {
        let _ = self.main.subscribe().wait_for(|main| main.version > 0).await;
    }

    /// The machine's own variables and folder, as its own user or as another.
    fn context(&self, user: Option<&NameOrId>, group: Option<&NameOrId>) -> Answer<Context> {
        let bootstrap = self.bootstrap()?;
        let mut who = user.map_or_else(|| bootstrap.main.user.clone(), NameOrId::to_string);
        if let Some(group) = group {
            who = format!("{}:{group}", who.split(':').next().unwrap_or_default());
        }
        let own = self.own_user.get().filter(|_| who == bootstrap.main.user);
        let found = user::User::find(&who).or_else(|unknown| own.cloned().ok_or(unknown));
        found.map(|user| Context::new(&bootstrap, user)).map_err(|unknown| {
            let error = match unknown {
                user::Unknown::User(_) => "unknown_user",
                user::Unknown::Group(_) => "unknown_group",
            };
            Refused::new(StatusCode::BAD_REQUEST, error, unknown.to_string())
        })
    }

    /// How long it has had no foreground exec, no relay and, in an App, no traffic. `None` while it is busy.
    fn idle_for(&self) -> Option<Duration> {
        let execs = self.execs.idle_for()?.min(self.relays.idle_for()?);
        let Some(port) = self.bootstrap().ok().and_then(|bootstrap| bootstrap.main.served_port) else {
            return Some(execs);
        };
        // A replica that is not ready must not pass for one that a request would make so.
        self.traffic
            .idle_for(port)
            .filter(|_| self.main.borrow().state == MainState::Ready)
            .map(|traffic| traffic.min(execs))
    }

    /// Lets gateways and other callers finish, stops the main process and every exec for good, and waits until they have ended.
    async fn stop(&self) {
        if let Ok(bootstrap) = self.bootstrap()
            && let Some(port) = bootstrap.main.served_port
            && !*self.is_stopping.borrow()
        {
            let callers = async {
                // One with a Volume has no successor until it has ended.
                if bootstrap.volumes.is_empty() {
                    traffic::callers_drained(port).await;
                }
            };
            let drained = futures::future::join(traffic::drained(port), callers);
            let _ = tokio::time::timeout(Duration::from_millis(bootstrap.main.grace_ms), drained).await;
        }
        self.is_stopping.send_replace(true);
        if let Ok(bootstrap) = self.bootstrap() {
            let execs =
                tokio::time::timeout(Duration::from_millis(bootstrap.main.grace_ms), self.execs.end_all());
            let _ = tokio::join!(execs, async {
                self.main.subscribe().wait_for(|main| main.state == MainState::Ended).await.is_ok()
            });
        }
    }
}

/// In a container it serves until SIGTERM, and standard input is the listening socket. A microVM's kernel runs it
/// as `/init`, and it serves until the host ends that.
pub fn run() -> io::Result<()> {
    if has_argument(AMONG_OTHERS) {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    } else if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as PID 1 of a machine"));
    }
    // Keeps the workload, root or not, out of our memory and our descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if std::env::args_os().next().is_some_and(|program| program == "/init") {
        return vm::boot().and_then(|()| serve(None)).or_else(|error| vm::give_up(&error));
    }
    serve(Some(io::stdin().as_fd().try_clone_to_owned()?.into()))
}

fn has_argument(wanted: &str) -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == wanted)
}

fn serve(listener: Option<UnixListener>) -> io::Result<()> {
    rustix::stdio::dup2_stdin(File::options().read(true).write(true).open("/dev/null")?)?;
    let children = Children::new(has_argument(NESTED).then(Nest::create).transpose()?);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().on_thread_start(crate::state::give_up_access).build()?.block_on(async {
        let daemon = Arc::new(Daemon { children, ..Default::default() });
        let exits = signal(SignalKind::child())?;
        let mut termination = signal(SignalKind::terminate())?;
        // SAFETY: the handler only reads its argument and uses atomics.
        unsafe { signal_hook_registry::register_sigaction(libc::SIGTERM, signals::note_termination) }?;
        let stopper = daemon.clone();
        let stopped = async move {
            while termination.recv().await.is_some() && !signals::IS_TERMINATED.load(SeqCst) {}
            stopper.stop().await;
        };
        // In a microVM the pages would stay in the guest's memory all the same.
        if listener.is_some() {
            tokio::spawn(async {
                tokio::time::sleep(START).await;
                crate::pages::give_back();
            });
        }
        let server = axum::serve(Listener::open(listener)?, api::router(daemon.clone()));
        tokio::select! {
            result = server.with_graceful_shutdown(stopped) => result,
            () = daemon.children.reap(exits) => Ok(()),
        }
    })
}
