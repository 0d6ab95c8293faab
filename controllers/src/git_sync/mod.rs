//! Keeps the manifests of Git repositories applied. Each GitSync has a worker of its own, so a slow remote holds up no other.
//!
//! `source` gives a commit's documents, and `revision` makes them objects. `account` reads and writes those with the
//! rights of the GitSync's ServiceAccount, and `live` watches them. `worker` decides what to do next.

mod account;
mod apply;
mod dependencies;
mod live;
mod memory;
mod prune;
mod revision;
mod source;
mod trouble;
mod worker;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use hearth_client::Client;
use hearth_client::events::Recorder;
use hearth_client::watch::{Change, changes};
use hearth_types::GitSync;
use ipnet::Ipv4Net;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::{Semaphore, broadcast, watch};
use tokio::task::JoinSet;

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
    syncs: watch::Sender<Syncs>,
    /// Each new commit, with the GitSync that found it. Others that follow the same branch then look too.
    commits: broadcast::Sender<(Arc<GitSync>, String)>,
    fetches: Semaphore,
}

fn key(sync: &GitSync) -> (String, String) {
    (sync.namespace().unwrap_or_default(), sync.name_any())
}

pub async fn run(client: Client, events: Recorder, settings: Settings) {
    let _ = tokio::fs::remove_dir_all(&settings.scratch).await;
    let mut changes = changes::<GitSync>(Api::all(client.kube()), Config::default());
    let (syncs, commits) = (watch::Sender::default(), broadcast::Sender::new(64));
    let shared = Arc::new(Shared {
        client,
        events,
        settings,
        syncs,
        commits,
        fetches: Semaphore::new(CONCURRENT_FETCHES),
    });
    let (mut tasks, mut workers) = (JoinSet::new(), HashMap::new());
    loop {
        tokio::select! {
            Some(change) = changes.next() => {
                let may_have_gone = !matches!(change, Change::Put(_));
                shared.syncs.send_modify(|syncs| match change {
                    Change::Reset(all) => *syncs = all.into_iter().map(|sync| (key(&sync), sync.into())).collect(),
                    Change::Put(sync) => drop(syncs.insert(key(&sync), sync.into())),
                    Change::Gone(sync) => drop(syncs.remove(&key(&sync))),
                });
                if may_have_gone {
                    let uids = shared.syncs.borrow().values().filter_map(|sync| sync.uid()).collect();
                    memory::forget_all_but(&shared.settings.memory, uids).await;
                }
            }
            // One that has panicked starts again with the next change.
            Some(_) = tasks.join_next() => continue,
        }
        let mut earlier = std::mem::take(&mut workers);
        for sync in shared.syncs.borrow().values() {
            let running =
                earlier.remove(&sync.uid()).filter(|task: &tokio::task::AbortHandle| !task.is_finished());
            workers.insert(
                sync.uid(),
                running.unwrap_or_else(|| tasks.spawn(worker::run(shared.clone(), sync.clone()))),
            );
        }
        earlier.into_values().for_each(|task| task.abort());
    }
}
