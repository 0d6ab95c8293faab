//! Runs one controller: takes its keys from the queue, reconciles each, and brings back those that failed or asked for it.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use hearth_client::write;
use hearth_types::clock;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::queue::Queue;

/// After a lost race, the watch needs about this long to show the winner's write.
const CONFLICT_DELAY: Duration = Duration::from_millis(20);
const FAILURE_DELAY: Duration = Duration::from_secs(1);
/// A timer stands still while a laptop sleeps, and the wall clock does not.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub trait Controller: Send + Sync + 'static {
    type Key: Clone + Debug + Eq + Hash + Send + Sync + 'static;

    /// How many keys are reconciled at once. One key never is twice at once.
    const CONCURRENCY: usize = 32;

    /// Reads how things stand, plans in a pure function, and writes. Any `.await` in it may be the last thing that runs.
    ///
    /// It is called in the order of the queue. What it returns runs in a task of its own.
    fn reconcile(self: Arc<Self>, key: Self::Key) -> impl Future<Output = Pass> + Send + 'static;
}

/// How one reconciliation ended.
pub type Pass = Result<Next, Failure>;

/// When a key is to be looked at again, if no change asks for that sooner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    OnChange,
    After(Duration),
}

impl Next {
    pub fn after(wait: Option<Duration>) -> Self {
        wait.map_or(Self::OnChange, Self::After)
    }

    pub fn at(time: Option<Timestamp>) -> Self {
        let until =
            |time: Timestamp| Duration::try_from(time.duration_since(clock::now())).unwrap_or_default();
        Self::after(time.map(|time| until(time).min(LONGEST_SLEEP)))
    }
}

pub enum Failure {
    /// A write lost a race.
    Conflict,
    Other(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        if write::is_conflict(&error) { Self::Conflict } else { Self::Other(write::explain(&error)) }
    }
}

impl From<hearth_client::Error> for Failure {
    fn from(error: hearth_client::Error) -> Self {
        match error {
            hearth_client::Error::Refused { status: 409, .. } => Self::Conflict,
            other => Self::Other(other.to_string()),
        }
    }
}

/// The way into a controller's queue.
pub struct Inbox<K> {
    queue: Mutex<Queue<K>>,
    bell: Notify,
}

impl<K: Clone + Eq + Hash> Inbox<K> {
    pub fn new(name: &'static str) -> Self {
        Self { queue: Mutex::new(Queue::new(name)), bell: Notify::new() }
    }

    pub fn wake(&self, keys: Vec<K>) {
        if !keys.is_empty() {
            let mut queue = self.queue.lock();
            for key in keys {
                queue.push(key);
            }
            self.bell.notify_one();
        }
    }
}

/// It returns only if a reconciliation has panicked.
pub async fn run<C: Controller>(name: &'static str, controller: Arc<C>, inbox: Arc<Inbox<C::Key>>) {
    let mut passes = JoinSet::new();
    let take = || inbox.queue.lock().take(Instant::now());
    loop {
        while passes.len() < C::CONCURRENCY
            && let Some(key) = take()
        {
            let pass = controller.clone().reconcile(key.clone());
            passes.spawn(finish(name, inbox.clone(), key, Box::pin(pass)));
        }
        let timer = inbox.queue.lock().next_timer().filter(|_| passes.len() < C::CONCURRENCY);
        tokio::select! {
            Some(ended) = passes.join_next() => if ended.is_err() { return },
            () = inbox.bell.notified() => {}
            () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
        }
    }
}

async fn finish<K: Clone + Debug + Eq + Hash>(
    name: &str,
    inbox: Arc<Inbox<K>>,
    key: K,
    pass: futures::future::BoxFuture<'static, Pass>,
) {
    let wait = match pass.await {
        Ok(Next::OnChange) => None,
        Ok(Next::After(wait)) => Some(wait),
        Err(Failure::Conflict) => Some(CONFLICT_DELAY),
        Err(Failure::Other(why)) => {
            tracing::warn!("{name} {key:?}: {why}; trying again");
            Some(FAILURE_DELAY)
        }
    };
    let again = wait.and_then(|wait| Instant::now().checked_add(wait));
    inbox.queue.lock().done(key, again);
}
