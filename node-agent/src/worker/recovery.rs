//! Starts a machine's worker again after a panic. Its steps are safe to repeat, so that is no worse than a restart of the agent.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use hearth_client::retry::Backoff;

use crate::uid::Uid;

/// How this agent came to know of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It saw the Placement being made.
    New,
    /// The machine may have a past, which the ledger or the cluster knows.
    Found,
}

/// Runs `work` until it returns. A later attempt knows nothing of the earlier ones, and so treats the machine as found.
pub async fn until_done<F: Future<Output = ()>>(uid: &Uid, mut origin: Origin, work: impl Fn(Origin) -> F) {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(60));
    while AssertUnwindSafe(work(origin)).catch_unwind().await.is_err() {
        tracing::error!("the worker of the machine {uid} panicked, and starts again from its record");
        origin = Origin::Found;
        backoff.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn a_worker_that_panics_starts_again_and_no_longer_takes_its_machine_for_new() {
        let uid = Uid::parse("0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e").unwrap();
        let attempts = Mutex::new(Vec::new());
        let attempts = &attempts;
        let work = move |origin| async move {
            attempts.lock().push(origin);
            tokio::task::yield_now().await;
            assert!(attempts.lock().len() > 2, "a fault in the worker");
        };
        until_done(&uid, Origin::New, work).await;
        assert_eq!(*attempts.lock(), [Origin::New, Origin::Found, Origin::Found]);
    }
}
