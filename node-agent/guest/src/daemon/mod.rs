//! PID 1: reaps children, looks after the main process, and serves the API on a private socket.
//!
//! It runs on one thread, so nothing happens between starting a child and noting its ID.

mod api;
mod children;
mod launch;
mod probe;
mod setup;
mod supervisor;
mod user;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, OnceLock};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::children::Children;
use crate::protocol::{MainState, MainStatus};

/// What the API and the supervisor share.
#[derive(Default)]
struct Daemon {
    token: OnceLock<String>,
    children: Children,
    main: watch::Sender<MainStatus>,
    log_grew: watch::Sender<()>,
    is_stopping: watch::Sender<bool>,
}

impl Daemon {
    /// Stops the main process for good, and waits until it has ended.
    async fn stop(&self) {
        self.is_stopping.send_replace(true);
        if self.token.get().is_some() {
            let _ = self.main.subscribe().wait_for(|main| main.state == MainState::Ended).await;
        }
    }
}

/// Serves until SIGTERM. Standard input is the listening socket.
pub fn run() -> io::Result<()> {
    // It ends a workload by signalling every process that it can see.
    if std::process::id() != 1 {
        return Err(io::Error::other("this program runs only as PID 1 of a machine"));
    }
    // Keeps the workload, root or not, out of our memory and our descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    listener.set_nonblocking(true)?;

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let daemon = Arc::new(Daemon::default());
        let (exits, mut termination) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
        let stopper = daemon.clone();
        let stopped = async move {
            termination.recv().await;
            stopper.stop().await;
        };
        let server = axum::serve(tokio::net::UnixListener::from_std(listener)?, api::router(daemon.clone()));
        tokio::select! {
            result = server.with_graceful_shutdown(stopped) => result,
            () = daemon.children.reap(exits) => Ok(()),
        }
    })
}
