//! The answers on one HTTP/2 connection. Its client can stop reading one of them, and still take all that is written to the socket.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hearth_listener::Share;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Since when the client has not come back for the next part of an answer.
type Since = Mutex<Option<Instant>>;

#[derive(Default)]
pub struct Streams(Mutex<Vec<Weak<Since>>>);

/// One answer. It counts as a connection of its client's, since it has one to a Machine.
pub struct Unread {
    since: Arc<Since>,
    _share: Share<IpAddr>,
}

impl Streams {
    pub fn open(&self, share: Share<IpAddr>) -> Unread {
        let since = Arc::new(Mutex::new(Some(Instant::now())));
        let mut open = self.0.lock();
        open.retain(|answer| answer.strong_count() > 0);
        open.push(Arc::downgrade(&since));
        Unread { since, _share: share }
    }

    pub fn has_stalled(&self, patience: Duration) -> bool {
        let is_stalled = |answer: Arc<Since>| answer.lock().is_some_and(|since| since.elapsed() > patience);
        self.0.lock().iter().filter_map(Weak::upgrade).any(is_stalled)
    }
}

impl Unread {
    /// The client has asked for more. If it got none, it is we who keep it waiting.
    pub fn note(&self, got_more: bool) {
        *self.since.lock() = got_more.then(Instant::now);
    }
}
