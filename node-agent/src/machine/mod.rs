//! Gives each machine on this host a worker, and passes it the latest word on its Placement.

mod bootstrap;
mod claim;
mod doubt;
mod identity;
mod image;
mod layer;
mod microvm;
mod plan;
mod presence;
mod recovery;
mod report;
mod reporter;
mod shipper;
mod start;
mod suspension;
mod teardown;
mod volumes;
mod worker;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_types::Placement;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::plan::Order;
pub use self::presence::{Presence, Presences, Visit};
pub use self::teardown::{BRIEF_LINGER, halt};
use self::worker::Origin;
use crate::Node;
use crate::ledger::Uid;

/// `known` is what the ledger held at the start. Runs without end.
pub async fn supervise(node: Arc<Node>, known: HashSet<Uid>) {
    let ours = Config::default().fields(&format!("spec.host={}", node.name));
    let mut placements = changes::<Placement>(Api::all(node.client.kube()), ours);
    let mut crew = Crew { node, unvisited: known, orders: HashMap::new(), workers: JoinSet::new() };
    loop {
        tokio::select! {
            Some(change) = placements.next() => crew.see(change),
            Some(ended) = crew.workers.join_next() => match ended {
                Ok(uid) => crew.retire(uid),
                Err(error) => tracing::error!("the worker of a machine failed: {error}"),
            },
        }
    }
}

struct Crew {
    node: Arc<Node>,
    /// The machines in the ledger that have no worker yet.
    unvisited: HashSet<Uid>,
    orders: HashMap<Uid, watch::Sender<Order>>,
    workers: JoinSet<Uid>,
}

impl Crew {
    fn see(&mut self, change: Change<Placement>) {
        if !matches!(&change, Change::Put(placement) if placement.spec.claim.memory.bytes() > 0) {
            self.node.room_made.send_replace(());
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
                self.node.presences.doom(&uid);
            }
            return;
        }
        let (sender, orders) = watch::channel(order);
        self.unvisited.remove(&uid);
        self.workers.spawn(worker::run(self.node.clone(), uid.clone(), origin, orders));
        self.orders.insert(uid, sender);
    }
}
