//! Where a machine's worker meets those who want something of that machine: requests, and Snapshots.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::guest::Guest;
use crate::ledger::Uid;

/// How long a request waits for a machine that is starting or waking.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Presences(watch::Sender<HashMap<Uid, Arc<Presence>>>);

impl Presences {
    /// Word of a machine can reach us just before its Placement does.
    pub async fn wait_for(&self, uid: &Uid) -> Option<Arc<Presence>> {
        let registered =
            async { self.0.subscribe().wait_for(|all| all.contains_key(uid)).await.ok()?.get(uid).cloned() };
        tokio::time::timeout(PATIENCE, registered).await.ok()?
    }

    pub(super) fn register(&self, uid: &Uid) -> Arc<Presence> {
        let visits = watch::Sender::new(Visits { open: 0, arrivals: 0, last: Instant::now() });
        let presence = Arc::new(Presence {
            door: Default::default(),
            visits,
            turn: Default::default(),
            doomed: Default::default(),
        });
        self.0.send_modify(|all| drop(all.insert(uid.clone(), presence.clone())));
        presence
    }

    /// Its Placement is marked deleted.
    pub(super) fn doom(&self, uid: &Uid) {
        if let Some(presence) = self.0.borrow().get(uid) {
            presence.doomed.cancel();
        }
    }

    pub(super) fn forget(&self, uid: &Uid) {
        self.0.send_modify(|all| drop(all.remove(uid)));
    }
}

pub struct Presence {
    /// The way to its daemon, while that takes requests.
    pub(super) door: watch::Sender<Option<Guest>>,
    pub(super) visits: watch::Sender<Visits>,
    /// Held while it is started, frozen, saved, thawed or removed, and while its disk is read.
    pub turn: tokio::sync::Mutex<()>,
    doomed: CancellationToken,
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
pub struct Visit(Arc<Presence>);

impl Presence {
    /// Waits for `work`, but fails as soon as the machine is to be removed. Deletion waits for no guest or VMM.
    pub async fn unless_removed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.doomed.run_until_cancelled(work).await.context("it is being deleted")?
    }

    /// Waits until the machine takes requests. Arriving is what wakes an idle one.
    pub async fn visit(self: Arc<Self>) -> Option<(Guest, Visit)> {
        // Counted before the door is looked at. The worker shuts the door before it looks at the count, so
        // either we find it shut, or the worker finds us.
        self.visits
            .send_modify(|visits| (visits.open, visits.arrivals) = (visits.open + 1, visits.arrivals + 1));
        let (mut door, visit) = (self.door.subscribe(), Visit(self));
        let guest =
            tokio::time::timeout(PATIENCE, async { door.wait_for(Option::is_some).await.ok()?.clone() })
                .await;
        Some((guest.ok()??, visit))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.visits.send_modify(|visits| (visits.open, visits.last) = (visits.open - 1, Instant::now()));
    }
}
