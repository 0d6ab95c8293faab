//! Gives each machine and each Pod on this host a worker, and passes it the latest word on its Placement.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use hearth_client::watch::{Change, changes};
use hearth_types::Placement;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::plan::Order;
use super::recovery::Origin;
use super::run;
use super::shared::Shared;
use crate::uid::Uid;

/// The worker of a Pod.
pub type RunPod = Box<dyn Fn(Uid, watch::Receiver<Order>) -> BoxFuture<'static, ()> + Send>;

/// `known` are the machines and the Pods that the ledger held at the start. Runs without end.
pub async fn supervise(shared: Arc<Shared>, known: HashSet<Uid>, run_pod: RunPod) {
    let ours = Config::default().fields(&format!("spec.host={}", shared.name));
    let mut placements = changes::<Placement>(Api::all(shared.client.kube()), ours);
    let mut workers =
        Workers { shared, run_pod, unvisited: known, orders: HashMap::new(), tasks: JoinSet::new() };
    loop {
        tokio::select! {
            Some(change) = placements.next() => workers.see(change),
            Some(ended) = workers.tasks.join_next() => match ended {
                Ok(uid) => workers.retire(uid),
                Err(error) => tracing::error!("the worker of a machine failed: {error}"),
            },
        }
    }
}

struct Workers {
    shared: Arc<Shared>,
    run_pod: RunPod,
    /// The machines in the ledger that have no worker yet.
    unvisited: HashSet<Uid>,
    orders: HashMap<Uid, watch::Sender<Order>>,
    tasks: JoinSet<Uid>,
}

impl Workers {
    fn see(&mut self, change: Change<Placement>) {
        if !matches!(&change, Change::Put(placement) if placement.spec.claim.memory.bytes() > 0) {
            self.shared.room_made.send_replace(());
        }
        match change {
            Change::Put(placement) => drop(self.pass_on(placement, Origin::New)),
            Change::Gone(placement) => {
                let Some(orders) =
                    Uid::parse(&placement.spec.machine_uid).and_then(|uid| self.orders.get(&uid))
                else {
                    return;
                };
                orders.send_replace(match Order::of(placement) {
                    Order::Run(_) => Order::Unknown,
                    order => order,
                });
            }
            Change::Reset(placements) => {
                let listed: HashSet<Uid> = placements
                    .into_iter()
                    .filter_map(|placement| self.pass_on(placement, Origin::Found))
                    .collect();
                let unlisted = self.orders.keys().chain(&self.unvisited).filter(|uid| !listed.contains(uid));
                for uid in unlisted.cloned().collect::<Vec<_>>() {
                    if !self
                        .orders
                        .get(&uid)
                        .is_some_and(|orders| matches!(*orders.borrow(), Order::Remove(_)))
                    {
                        self.order(uid, Order::Unknown, Origin::Found);
                    }
                }
            }
        }
    }

    /// A new Placement of the same Machine may have reached its worker too late.
    fn retire(&mut self, uid: Uid) {
        let Entry::Occupied(orders) = self.orders.entry(uid.clone()) else { return };
        if orders.get().is_closed()
            && let Order::Run(placement) = orders.remove().send_replace(Order::Unknown)
        {
            self.order(uid, Order::Run(placement), Origin::Found);
        }
    }

    fn pass_on(&mut self, placement: Placement, origin: Origin) -> Option<Uid> {
        let Some(uid) = Uid::parse(&placement.spec.machine_uid) else {
            tracing::warn!("skipping the Placement {}: its machineUid is not a UID", placement.name_any());
            return None;
        };
        self.order(uid.clone(), Order::of(placement), origin);
        Some(uid)
    }

    fn order(&mut self, uid: Uid, order: Order, origin: Origin) {
        let is_removed = matches!(order, Order::Remove(_));
        if let Some(orders) = self.orders.get(&uid).filter(|orders| !orders.is_closed()) {
            orders.send_replace(order);
            if is_removed {
                self.shared.handles.mark_removed(&uid);
            }
            return;
        }
        let is_pod = match &order {
            Order::Run(placement) | Order::Remove(placement) => placement.spec.pod,
            Order::Unknown => self.shared.ledger.inspect(&uid).into_record().pod.is_some(),
        };
        let (sender, orders) = watch::channel(order);
        self.unvisited.remove(&uid);
        if is_pod {
            let ended = uid.clone();
            self.tasks.spawn((self.run_pod)(uid.clone(), orders).map(|()| ended));
        } else {
            self.tasks.spawn(run::worker(self.shared.clone(), uid.clone(), origin, orders));
        }
        self.orders.insert(uid, sender);
    }
}
