//! Where a machine's worker meets those who want something of that machine: requests, and Snapshots.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::guest::Guest;
use crate::uid::Uid;

/// How long a request waits for a machine that is starting or waking.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Handles(watch::Sender<HashMap<Uid, Arc<MachineHandle>>>);

impl Handles {
    /// Word of a machine can reach us just before its Placement does.
    pub async fn wait_for(&self, uid: &Uid) -> Option<Arc<MachineHandle>> {
        let registered =
            async { self.0.subscribe().wait_for(|all| all.contains_key(uid)).await.ok()?.get(uid).cloned() };
        tokio::time::timeout(PATIENCE, registered).await.ok()?
    }

    pub fn get(&self, uid: &Uid) -> Option<Arc<MachineHandle>> {
        self.0.borrow().get(uid).cloned()
    }

    pub fn register(&self, uid: &Uid) -> Arc<MachineHandle> {
        let visits = watch::Sender::new(Visits { open: 0, arrivals: 0, last: Instant::now() });
        let handle = Arc::new(MachineHandle {
            guest: Default::default(),
            visits,
            turn: Default::default(),
            removal: Default::default(),
        });
        self.0.send_modify(|all| drop(all.insert(uid.clone(), handle.clone())));
        handle
    }

    /// Its Placement is marked deleted.
    pub fn mark_removed(&self, uid: &Uid) {
        if let Some(handle) = self.0.borrow().get(uid) {
            handle.removal.cancel();
        }
    }

    pub fn forget(&self, uid: &Uid) {
        self.0.send_modify(|all| drop(all.remove(uid)));
    }
}

pub struct MachineHandle {
    /// The way to its daemon, while that takes requests.
    pub guest: watch::Sender<Option<Guest>>,
    pub visits: watch::Sender<Visits>,
    /// Held while it is started, frozen, saved, thawed or removed, and while its disk is read.
    pub turn: tokio::sync::Mutex<()>,
    removal: CancellationToken,
}

#[derive(Clone, Copy)]
pub struct Visits {
    pub open: usize,
    /// How many have ever begun.
    pub arrivals: u64,
    /// When the last one ended.
    pub last: Instant,
}

/// An open request. While it lasts, the machine is not idle.
pub struct Visit(Arc<MachineHandle>);

impl MachineHandle {
    /// Waits for `work`, but fails as soon as the machine is to be removed. Deletion waits for no guest or VMM.
    pub async fn unless_removed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.removal.run_until_cancelled(work).await.context("it is being deleted")?
    }

    /// Waits until the machine takes requests. Arriving is what wakes an idle one.
    pub async fn visit(self: Arc<Self>) -> Option<(Guest, Visit)> {
        // Counted before `guest` is looked at. The worker clears that before it looks at the count, so
        // either we find it cleared, or the worker finds us.
        self.visits.send_modify(|visits| {
            visits.open += 1;
            visits.arrivals += 1;
        });
        let mut current = self.guest.subscribe();
        let visit = Visit(self);
        let guest =
            tokio::time::timeout(PATIENCE, async { current.wait_for(Option::is_some).await.ok()?.clone() })
                .await;
        Some((guest.ok()??, visit))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.visits.send_modify(|visits| {
            visits.open -= 1;
            visits.last = Instant::now();
        });
    }
}
