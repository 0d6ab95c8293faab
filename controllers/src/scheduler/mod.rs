//! Gives each Machine and each Pod a Placement, and takes it away when that or its Host goes.
//!
//! The scheduler only proposes. The server checks each claim in the transaction that stores it, so any
//! number of schedulers can race, and one whose view lags merely gets a conflict.

mod act;
mod census;
mod fit;
mod plan;
mod pods;
mod recall;
mod resolve;
mod rooms;
pub mod successor;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use hearth_types::kubernetes::{Claim, Pod};
use hearth_types::{App, Host, Image, Machine, Placement, Site, Snapshot, Volume};
use parking_lot::Mutex;

use self::act::Actor;
use self::plan::Step;
use self::pods::Pods;
use self::view::View;
use crate::framework::{Controller, Inbox, Index, Key, Manager, Next, Pass};

struct Scheduler {
    actor: Actor,
    pods: Pods,
    placements: Arc<Index<Placement>>,
    inbox: Arc<Inbox<Key>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    view: View,
    /// How many Placements have been proposed, and not answered.
    proposals: usize,
    /// The Machines that found no room meanwhile. A proposal that fails may leave them some.
    crowded_out: HashSet<Key>,
}

pub fn add(manager: &mut Manager, site: Site) {
    let actor =
        Actor { client: manager.client("scheduler").kube(), events: manager.events_of("scheduler"), site };
    let pods = Pods::new(manager, actor.events.clone());
    let placements = manager.index();
    manager
        .add_with_inbox("scheduler", |inbox| Scheduler {
            actor,
            pods,
            placements,
            inbox,
            state: Mutex::default(),
        })
        .on_change::<Host>(|this, change| this.state.lock().view.see_host(change.clone()))
        .on_change::<Placement>(|this, change| this.state.lock().view.see_placement(change.clone()))
        .on_change::<Machine>(|this, change| this.state.lock().view.see_machine(change.clone()))
        .on_change::<Pod>(|this, change| this.state.lock().view.see_pod(change))
        .on_change::<Claim>(|this, _| this.state.lock().view.stuck_pods())
        .on_change::<Snapshot>(|this, change| this.state.lock().view.see_snapshot(change.clone()))
        .on_change::<Image>(|this, change| this.state.lock().view.see_image(change.clone()))
        .on_change::<Volume>(|this, change| this.state.lock().view.see_volume(change.clone()))
        .on_change::<App>(|this, change| this.state.lock().view.see_app(change.clone()));
}

impl Controller for Scheduler {
    type Key = Key;

    /// So that the store can commit many steps together.
    const CONCURRENCY: usize = 128;

    /// Decisions are made here, one by one. Only carrying them out happens side by side.
    fn reconcile(self: Arc<Self>, key: Key) -> impl Future<Output = Pass> + Send + 'static {
        let mut state = self.state.lock();
        let is_pod = match state.view.claims.get(&key) {
            Some(claim) => claim.is_of_pod,
            None => self.pods.all.get(&key).is_some(),
        };
        if is_pod {
            return self.clone().reconcile_pod(&mut state, key);
        }
        let step = plan::next_step(&state.view, &key);
        if !matches!(step, Step::Place { .. }) && state.proposals > 0 && state.view.is_unplaced(&key) {
            state.crowded_out.insert(key.clone());
        }
        let this = self.clone();
        let pass: BoxFuture<'static, Pass> = match step {
            Step::Rest => future::ok(Next::OnChange).boxed(),
            Step::Place { machine, resolved, host } => {
                let placement = act::placement(&machine, *resolved, &state.view.hosts[&host]);
                // The next decision must count this claim.
                state.view.assume(&placement);
                state.proposals += 1;
                async move { this.settle(key, this.actor.place(&machine, placement).await).await }.boxed()
            }
            step => async move {
                this.actor.take(&key, step).await?;
                Ok(Next::OnChange)
            }
            .boxed(),
        };
        pass
    }
}

impl Scheduler {
    fn reconcile_pod(self: Arc<Self>, state: &mut State, key: Key) -> BoxFuture<'static, Pass> {
        match pods::plan::next_step(&self.pods, &state.view, &key) {
            pods::plan::Step::Place { pod, placement } => {
                state.view.assume(&placement);
                state.proposals += 1;
                async move { self.settle(key, self.pods.place(&pod, *placement).await).await }.boxed()
            }
            step => {
                if state.proposals > 0 && state.view.is_unplaced(&key) {
                    state.crowded_out.insert(key.clone());
                }
                async move { Ok(self.pods.take(&key, step).await?) }.boxed()
            }
        }
    }

    /// Takes the server's answer to a proposal.
    async fn settle(&self, key: Key, placed: kube::Result<Placement>) -> Pass {
        if let Ok(placement) = &placed {
            self.placements.reach(&placement.metadata).await;
        }
        let mut state = self.state.lock();
        let was_proposed = state.view.withdraw_proposal(&key);
        if placed.is_err() && was_proposed {
            // Only its timer brings this one back, or failures would set each other off without a pause.
            state.crowded_out.remove(&key);
            self.inbox.wake(state.crowded_out.drain().collect());
        }
        state.proposals -= 1;
        if state.proposals == 0 {
            state.crowded_out.clear();
        }
        placed?;
        Ok(Next::OnChange)
    }
}
