//! Keeps the manifests of Git repositories applied. Each GitSync has a worker of its own, so a slow remote holds up no other.
//!
//! `source` gives a commit's documents, and `revision` makes them objects. `account` reads and writes those with the
//! rights of the GitSync's ServiceAccount, and `live` watches them. `worker` decides what to do next.

mod account;
mod apply;
mod carry;
mod dependencies;
mod hooks;
mod live;
mod memory;
mod prune;
mod revision;
mod source;
mod trouble;
mod turns;
mod worker;
mod workloads;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use hearth_client::Client;
use hearth_client::events::Recorder;
use hearth_manifests::Kinds;
use hearth_types::GitSync;
use ipnet::Ipv4Net;
use kube::ResourceExt;
use tokio::sync::{Mutex, Semaphore, broadcast, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::framework::{Controller, Index, Manager, Next, Pass};

const CONCURRENT_FETCHES: usize = 8;

/// What the server's operator has decided.
#[derive(Clone)]
pub struct Settings {
    /// Whether a repository may be on this computer: a path, or a loopback address.
    pub allows_local: bool,
    /// The addresses of Machines, which the server must not reach for another namespace.
    pub cluster_ranges: Vec<Ipv4Net>,
    /// For repositories while they are read. It is emptied at the start.
    pub scratch: PathBuf,
    /// For the objects of each GitSync's last good commit.
    pub memory: PathBuf,
}

/// By namespace and name.
type Syncs = HashMap<(String, String), Arc<GitSync>>;

/// What every worker has at hand.
struct Shared {
    client: Client,
    events: Recorder,
    settings: Settings,
    kinds: watch::Receiver<Kinds>,
    syncs: watch::Sender<Syncs>,
    /// Each new commit, with the GitSync that found it. Others that follow the same branch then look too.
    commits: broadcast::Sender<(Arc<GitSync>, String)>,
    fetches: Semaphore,
}

fn key(sync: &GitSync) -> (String, String) {
    (sync.namespace().unwrap_or_default(), sync.name_any())
}

/// Keeps one worker running for each GitSync.
struct Supervisor {
    syncs: Arc<Index<GitSync>>,
    shared: Arc<Shared>,
    /// `None` before the first pass.
    workers: Mutex<Option<Workers>>,
}

#[derive(Default)]
struct Workers {
    tasks: JoinSet<()>,
    by_uid: HashMap<String, AbortHandle>,
}

pub fn add(manager: &mut Manager, settings: Settings) {
    let shared = Shared {
        client: manager.client("git-sync"),
        events: manager.events(),
        settings,
        kinds: manager.kinds(),
        syncs: watch::Sender::default(),
        commits: broadcast::Sender::new(64),
        fetches: Semaphore::new(CONCURRENT_FETCHES),
    };
    let supervisor =
        Supervisor { syncs: manager.index(), shared: Arc::new(shared), workers: Mutex::default() };
    manager.add("git-sync", supervisor).on_change::<GitSync>(|_, _| vec![()]);
}

impl Controller for Supervisor {
    type Key = ();

    async fn reconcile(self: Arc<Self>, (): ()) -> Pass {
        let settings = &self.shared.settings;
        let mut workers = self.workers.lock().await;
        let is_first = workers.is_none();
        if is_first {
            let _ = tokio::fs::remove_dir_all(&settings.scratch).await;
        }
        let workers = workers.get_or_insert_default();
        while workers.tasks.try_join_next().is_some() {}

        let syncs = self.syncs.all();
        self.shared.syncs.send_replace(syncs.iter().map(|sync| (key(sync), sync.clone())).collect());
        let mut earlier = std::mem::take(&mut workers.by_uid);
        for sync in syncs {
            let uid = sync.uid().unwrap_or_default();
            // One that has panicked starts again.
            let running = earlier.remove(&uid).filter(|task| !task.is_finished());
            let task = running.unwrap_or_else(|| workers.tasks.spawn(worker::run(self.shared.clone(), sync)));
            workers.by_uid.insert(uid, task);
        }
        earlier.values().for_each(AbortHandle::abort);
        if is_first || !earlier.is_empty() {
            memory::forget_all_but(&settings.memory, workers.by_uid.keys().cloned().collect()).await;
        }
        Ok(Next::OnChange)
    }
}
