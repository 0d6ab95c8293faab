//! Gives each Machine a Placement, and takes it away when the Machine or its Host goes.
//!
//! The scheduler only proposes. The server checks each claim in the transaction that stores it, so any
//! number of schedulers can race, and one whose view lags merely gets a conflict.

mod act;
mod fit;
mod plan;
mod recall;
mod rooms;
pub mod successor;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use hearth_client::events::Recorder;
use hearth_client::watch::changes;
use hearth_types::{Placement, Site};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Result};
use tokio::task::JoinSet;

use self::act::Actor;
use self::plan::Step;
use self::view::{Key, View};
use crate::queue::Queue;

/// Decisions are made one by one. This many are carried out at once, so that the store can commit them together.
const CONCURRENT_STEPS: usize = 128;

pub async fn run(client: Client, events: Recorder, site: Site) {
    let mut hosts = changes(Api::all(client.clone()), Config::default());
    let mut placements = changes(Api::all(client.clone()), Config::default());
    let mut machines = changes(Api::all(client.clone()), Config::default());
    let mut snapshots = changes(Api::all(client.clone()), Config::default());
    let mut images = changes(Api::all(client.clone()), Config::default());
    let mut volumes = changes(Api::all(client.clone()), Config::default());
    let mut apps = changes(Api::all(client.clone()), Config::default());
    let mut scheduler = Scheduler {
        actor: Arc::new(Actor { client, events, site }),
        view: View::default(),
        queue: Queue::new("scheduler"),
        steps: JoinSet::new(),
        busy: HashMap::new(),
        crowded_out: HashSet::new(),
    };
    loop {
        let Scheduler { view, queue, steps, .. } = &mut scheduler;
        let free = CONCURRENT_STEPS - steps.len();
        tokio::select! {
            // News first, so that each decision is made on all that has arrived.
            biased;
            Some(change) = hosts.next() => queue.extend(view.see_host(change)),
            Some(change) = placements.next() => queue.extend(view.see_placement(change)),
            Some(change) = machines.next() => queue.extend(view.see_machine(change)),
            Some(change) = snapshots.next() => queue.extend(view.see_snapshot(change)),
            Some(change) = images.next() => queue.extend(view.see_image(change)),
            Some(change) = volumes.next() => queue.extend(view.see_volume(change)),
            Some(change) = apps.next() => queue.extend(view.see_app(change)),
            Some(ended) = steps.join_next() => match ended {
                Ok((key, result)) => scheduler.finish(key, result),
                // It has panicked, which is as if the loop had.
                Err(_) => return,
            },
            keys = queue.take(free), if view.is_complete() && free > 0 => {
                keys.into_iter().for_each(|key| scheduler.start(key));
            }
        }
    }
}

struct Scheduler {
    actor: Arc<Actor>,
    view: View,
    queue: Queue<Key>,
    steps: JoinSet<(Key, Result<Option<Placement>>)>,
    /// The Machines with a step under way, and whether there has been news of each meanwhile.
    busy: HashMap<Key, bool>,
    /// Those that found no room while steps were under way. A proposal that fails may leave them some.
    crowded_out: HashSet<Key>,
}

impl Scheduler {
    fn start(&mut self, key: Key) {
        if let Some(has_news) = self.busy.get_mut(&key) {
            return *has_news = true;
        }
        let (actor, step) = (self.actor.clone(), plan::next_step(&self.view, &key));
        if !matches!(step, Step::Place { .. }) && !self.busy.is_empty() && self.view.is_unplaced(&key) {
            self.crowded_out.insert(key.clone());
        }
        if step == Step::Rest {
            return;
        }
        self.busy.insert(key.clone(), false);
        match step {
            Step::Place { machine, resolved, host } => {
                let placement = act::placement(&machine, *resolved, &self.view.hosts[&host]);
                // The next decision must count this claim.
                self.view.assume(&placement);
                self.steps.spawn(async move { (key, actor.place(&machine, placement).await.map(Some)) })
            }
            step => self.steps.spawn(async move {
                let result = Box::pin(actor.take(&key, step)).await;
                (key, result.map(|()| None))
            }),
        };
    }

    fn finish(&mut self, key: Key, result: Result<Option<Placement>>) {
        let was_proposed = self.view.settle(&key, result.as_ref().ok().and_then(Option::as_ref));
        let has_news = self.busy.remove(&key) == Some(true);
        match result {
            Ok(_) => self.queue.extend(has_news.then_some(key)),
            Err(error) => {
                // Only its timer brings it back, or failures would set each other off without a pause.
                self.crowded_out.remove(&key);
                self.queue.extend(was_proposed.then(|| self.crowded_out.drain()).into_iter().flatten());
                self.queue.retry(key, &error);
            }
        }
        if self.busy.is_empty() {
            self.crowded_out.clear();
        }
    }
}
