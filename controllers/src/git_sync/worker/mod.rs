//! One GitSync's loop: what wakes it, and what it knows between rounds. `round` has what it then does.
//!
//! A commit is fetched in the background and becomes the `candidate`. Once its dependencies are Ready and the server has
//! accepted a dry run of all of it, it becomes `current`, which is kept applied. So a remote that is down, or a bad
//! commit, leaves the last good one in force. A worker that has none recalls the one in the status from `memory`.

mod round;

use std::sync::Arc;
use std::time::Duration;

use hearth_client::retry::Backoff;
use hearth_types::{GitSync, GitSyncStatus};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::live::Live;
use super::revision::Revision;
use super::source::{self, Fetched};
use super::trouble::Trouble;
use super::{Shared, key, memory};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// Between rounds, so that changes are taken together, and a fight over a field stays slow.
const PAUSE: std::ops::RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_millis(500);

/// `None` if the remote has not changed.
type Fetch = Result<Option<Fetched>, Trouble>;

struct Worker {
    shared: Arc<Shared>,
    sync: Arc<GitSync>,
    /// Ahead of the one in `sync`, since only this worker writes it.
    status: GitSyncStatus,
    written: GitSyncStatus,
    /// How the last fetch for this generation went, with the remote's listing. `None` until one has ended.
    fetched: Option<Result<Vec<u8>, Trouble>>,
    /// At most one, with the request that it answers.
    fetching: JoinSet<(Option<String>, Fetch)>,
    next_fetch: Instant,
    refetches: Backoff,
    candidate: Option<Revision>,
    /// Why the server would not have the candidate, until it is tried again.
    refused: Option<Trouble>,
    current: Option<Revision>,
    /// At most one, which looks for the last good commit.
    recalling: JoinSet<Option<Fetched>>,
    /// It is tried at most once after each fetch.
    may_recall: bool,
    /// Whether `current` has been put in memory.
    is_remembered: bool,
    live: Live,
    /// Until then, what has been applied may not show in the status of the objects that name it.
    unsettled_until: Instant,
    next_try: Option<Instant>,
    retries: Backoff,
}

pub async fn run(shared: Arc<Shared>, sync: Arc<GitSync>) {
    let mut syncs = shared.syncs.subscribe();
    let mut commits = shared.commits.subscribe();
    let mut kinds = shared.kinds.clone();
    let status = sync.status.clone().unwrap_or_default();
    let mut worker = Worker {
        shared,
        sync,
        written: status.clone(),
        status,
        fetched: None,
        fetching: JoinSet::new(),
        next_fetch: Instant::now(),
        refetches: Backoff::new(FIRST_RETRY, LAST_RETRY),
        candidate: None,
        refused: None,
        current: None,
        recalling: JoinSet::new(),
        may_recall: false,
        is_remembered: false,
        live: Live::default(),
        unsettled_until: Instant::now(),
        next_try: None,
        retries: Backoff::new(FIRST_RETRY, LAST_RETRY),
    };
    let mut next_round = Some(Instant::now());
    let mut earliest = Instant::now();
    syncs.mark_changed();
    loop {
        let may_fetch = worker.fetching.is_empty() && worker.is_active();
        let due = next_round.into_iter().chain(worker.next_try).min();
        let is_news = tokio::select! {
                    biased;
                    Ok(()) = syncs.changed() => {
                        let latest = syncs.borrow_and_update().get(&key(&worker.sync)).cloned();
                        latest.is_some_and(|latest| worker.see(latest))
                    }
                    Some(Ok((request, result))) = worker.fetching.join_next() => {
                        worker.take(request, result);
                        earliest = Instant::now();
                        true
                    }
                    Some(Ok(recalled)) = worker.recalling.join_next() => worker.take_recalled(recalled),
                    () = sleep_until(worker.next_fetch), if may_fetch => {
                        worker.start_fetch();
                        false
                    }
                    () = sleep_until(due.unwrap_or(earliest)), if due.is_some() => {
                        let start = Instant::now();
                        worker.round().await;
        next_round = None;
        earliest = Instant::now() + start.elapsed().clamp(*PAUSE.start(), *PAUSE.end());
                        false
                    }
                    Ok((finder, commit)) = commits.recv() => {
                        worker.hear_of(&finder, &commit);
                        false
                    }
                    // The commit may have failed for the want of a kind.
                    Ok(()) = kinds.changed() => {
                        if worker.fetched.as_ref().is_some_and(Result::is_err) {
                            worker.next_fetch = Instant::now();
                        }
                        false
                    }
                    () = worker.live.change() => true,
                };
        next_round = is_news.then_some(earliest).or(next_round);
    }
}

impl Worker {
    fn is_active(&self) -> bool {
        !self.sync.spec.suspend && self.sync.metadata.deletion_timestamp.is_none()
    }

    /// Takes the latest GitSync, after any has changed. Says whether a round is due.
    fn see(&mut self, latest: Arc<GitSync>) -> bool {
        if latest.metadata.uid != self.sync.metadata.uid {
            return false;
        }
        let before = std::mem::replace(&mut self.sync, latest);
        let is_new =
            before.spec != self.sync.spec || before.metadata.generation != self.sync.metadata.generation;
        if is_new || before.request() != self.sync.request() {
            self.next_fetch = Instant::now();
        }
        // All that was learnt was for another source, or with other rights.
        if is_new || !self.is_active() {
            (self.fetching, self.fetched, self.candidate, self.refused, self.current) = Default::default();
            self.recalling = JoinSet::new();
            self.live = Live::default();
        }
        is_new
            || before.metadata.deletion_timestamp != self.sync.metadata.deletion_timestamp
            || (self.candidate.is_some() && self.refused.is_none())
    }

    fn hear_of(&mut self, finder: &GitSync, commit: &str) {
        let is_ours = finder.metadata.namespace == self.sync.metadata.namespace
            && self.sync.spec.follows(&finder.spec.url, finder.spec.reference.as_deref());
        if is_ours && self.status.commit.as_ref().is_none_or(|known| known.id != commit) {
            self.next_fetch = Instant::now();
        }
    }

    fn start_fetch(&mut self) {
        let request = self.sync.request().cloned();
        let known = self.fetched.clone().and_then(Result::ok);
        let held = self.status.inventory.iter().map(|entry| entry.file.clone()).collect();
        let fetch =
            source::fetch(self.shared.clone(), self.sync.clone(), known, held, self.unmerged_commit());
        self.fetching.spawn(async { (request, fetch.await) });
        self.next_fetch =
            Instant::now() + self.sync.spec.interval().min(Duration::from_secs(u32::MAX.into()));
    }

    fn unmerged_commit(&self) -> Option<String> {
        self.status.revision.clone().filter(|_| !self.status.merges_lists)
    }

    /// For when the latest commit cannot be applied, and no other is in force.
    fn start_recall(&mut self) {
        if !std::mem::take(&mut self.may_recall) || !self.recalling.is_empty() {
            return;
        }
        // To go back over a part of a later commit could run an old migration again.
        let is_whole =
            self.status.applying.is_none() && self.status.source == Some(memory::source_of(&self.sync));
        if let Some(id) = self.status.revision.clone().filter(|_| is_whole) {
            self.recalling.spawn(memory::recall(
                self.shared.clone(),
                self.sync.clone(),
                id,
                self.unmerged_commit(),
            ));
        }
    }

    /// Says whether a round is due.
    fn take_recalled(&mut self, recalled: Option<Fetched>) -> bool {
        let Some(Fetched { commit, documents: Ok(documents), .. }) = recalled else { return false };
        if self.current.is_some() {
            return false;
        }
        self.current = Revision::new(&self.sync, commit, documents, &self.shared.kinds.borrow()).ok();
        self.is_remembered = false;
        true
    }

    fn take(&mut self, request: Option<String>, result: Result<Option<Fetched>, Trouble>) {
        self.may_recall = true;
        self.status.handled_request = request;
        self.refused = None;
        let Fetched { listing, commit, documents } = match result {
            Ok(Some(fetched)) => fetched,
            Ok(None) => return,
            Err(trouble) => {
                self.next_fetch = self.next_fetch.min(Instant::now() + self.refetches.delay());
                return self.fetched = Some(Err(trouble));
            }
        };
        self.refetches.reset();
        self.retries.reset();
        if self.status.commit.replace(commit.clone()).is_none_or(|known| known.id != commit.id) {
            let _ = self.shared.commits.send((self.sync.clone(), commit.id.clone()));
        }
        let kinds = self.shared.kinds.borrow().clone();
        match documents.and_then(|documents| Revision::new(&self.sync, commit, documents, &kinds)) {
            Ok(mut revision) => {
                if let Some(current) = &self.current {
                    revision.learn_from(current);
                }
                self.candidate = Some(revision);
                self.fetched = Some(Ok(listing));
            }
            Err(trouble) => {
                self.candidate = None;
                self.fetched = Some(Err(trouble));
            }
        }
    }
}
