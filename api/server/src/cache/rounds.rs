//! Lets many readers share one question to the store.
//!
//! Whoever waits for an answer drives the question. A lock would not do: a controller in this process may leave a read half done
//! while it makes another, and would then wait for itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hearth_store::{Result, Revision, Store};
use parking_lot::Mutex;

#[derive(Clone)]
struct Round {
    is_asked: Arc<AtomicBool>,
    answer: Shared<BoxFuture<'static, Result<Revision>>>,
}

#[derive(Default)]
pub struct Rounds(Mutex<Option<Round>>);

impl Rounds {
    /// The store's answer to a question that was asked after this call. One is open at a time.
    pub fn revision(&self, store: &Arc<dyn Store>) -> impl Future<Output = Result<Revision>> + use<> {
        let mut latest = self.0.lock();
        let earlier = latest.take_if(|round| round.is_asked.load(SeqCst));
        let next = || {
            let store = store.clone();
            let is_asked = Arc::new(AtomicBool::new(false));
            let flag = is_asked.clone();
            let ask = async move {
                if let Some(earlier) = earlier {
                    let _ = earlier.answer.await;
                }
                flag.store(true, SeqCst);
                store.revision().await
            };
            Round { is_asked, answer: ask.boxed().shared() }
        };
        latest.get_or_insert_with(next).answer.clone()
    }
}
