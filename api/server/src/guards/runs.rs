//! Lets one server's claims on a Host be committed side by side, where the Host's guard would make them take turns.
//!
//! The first claim of a run is judged on the cache, requires the guard to be unchanged, and writes a new token to it. The others share
//! out the room that it left, here in memory, and require only that the guard still holds that token. Any claim from outside the run
//! overwrites the token, and so fails those that are on their way. Room is never given back to a run, so a commit with an unknown
//! outcome stays counted.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use hearth_store::Txn;
use hearth_types::Host;
use hearth_types::placement::Load;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cache::{Object, State};
use crate::layout;
use crate::names::Names;
use crate::registry::Turn;

/// The latest run of each Host, and the room that it has left.
#[derive(Default)]
pub struct Runs(Mutex<HashMap<String, (Arc<Run>, Load)>>);

struct Run {
    token: Bytes,
    /// Of the Host, whose capacity may change.
    revision: hearth_store::Revision,
    stage: watch::Sender<Stage>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    Open,
    Over,
}

/// One claim's part in a run. If it is dropped before it has been committed, the next claim starts afresh.
pub struct Ticket {
    run: Arc<Run>,
    is_first: bool,
    is_committed: bool,
}

impl Runs {
    /// For a claim that fits in `room`, which is what `state` shows to be free on the Host.
    pub fn enter(&self, txn: Txn, state: &State, host: &Object, room: Load, wanted: Load) -> (Txn, Ticket) {
        let name = host.key.name();
        let mut runs = self.0.lock();
        let guard = layout::host_guard(name);
        let (txn, run, is_first) = match runs.get_mut(name) {
            Some((run, left))
                if *run.stage.borrow() != Stage::Over
                    && run.revision == host.revision
                    && wanted.fits_in(*left) =>
            {
                *left = *left - wanted;
                (txn.check_value(&guard, run.token.clone()), run.clone(), false)
            }
            _ => {
                // Some are of Hosts that have gone.
                if runs.len() > state.table(&Names::of::<Host>()).objects().len() {
                    runs.clear();
                }
                let token = uuid::Uuid::new_v4().to_string().into();
                let run = Arc::new(Run {
                    token,
                    revision: host.revision,
                    stage: watch::Sender::new(Stage::Opening),
                });
                runs.insert(name.into(), (run.clone(), room - wanted));
                (txn.check(&guard, state.guard(&guard)), run, true)
            }
        };
        (txn.put(guard, run.token.clone()), Ticket { run, is_first, is_committed: false })
    }
}

impl Turn for Ticket {
    /// A claim that overtook the first would not find the token, and would have to be planned again.
    fn wait(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if !self.is_first {
                let _ = self.run.stage.subscribe().wait_for(|stage| *stage != Stage::Opening).await;
            }
        })
    }

    fn committed(&mut self) {
        self.is_committed = true;
        if self.is_first && *self.run.stage.borrow() == Stage::Opening {
            self.run.stage.send_replace(Stage::Open);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.is_committed {
            self.run.stage.send_replace(Stage::Over);
        }
    }
}
