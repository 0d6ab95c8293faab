//! Copies a machine's log to the blob store as it grows, so that it outlasts the machine and this host.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hearth_guest::log::shipping::{self, Place};
use hearth_types::Placement;
use kube::ResourceExt;
use tokio::sync::{Mutex, watch};

use super::plan::Order;
use super::shared::Shared;
use crate::files::{self, Survives};
use crate::uid::Uid;

/// What a host that is lost takes with it of a log.
const INTERVAL: Duration = Duration::from_secs(5);
/// How long a deletion waits for a blob store that does not answer.
const LAST_CHANCE: Duration = Duration::from_secs(10);
/// Twice as many as a whole log has, so that one round ends however fast it grows.
const MOST_PIECES: usize = 256;
/// In the machine's folder: the last piece that was stored.
const SHIPPED: &str = "shipped.json";

pub struct Shipper {
    shared: Arc<Shared>,
    uid: Uid,
    /// With the byte of it that was last sent first.
    sent: Mutex<(Place, usize)>,
}

impl Shipper {
    pub fn new(shared: Arc<Shared>, uid: Uid) -> Self {
        let sent = std::fs::read(shared.ledger.folder(&uid).0.join(SHIPPED))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { shared, uid, sent: Mutex::new((sent.unwrap_or_default(), 0)) }
    }

    /// Runs without end.
    pub async fn run(&self, orders: watch::Receiver<Order>) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let order = orders.borrow().clone();
            if let Order::Run(placement) = order
                && let Err(error) = self.ship(&placement).await
            {
                tracing::debug!("the log of {} is not shipped for now: {error:#}", placement.name_any());
            }
        }
    }

    /// For a machine that is about to be erased.
    pub async fn finish(&self, placement: &Placement) {
        let shipped = tokio::time::timeout(LAST_CHANCE, self.ship(placement)).await;
        if let Err(error) = shipped.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("the end of the log of {} is not kept: {error:#}", placement.name_any());
        }
        if let Some(forwarder) = &self.shared.forwarder {
            forwarder.finish(&self.uid).await;
        }
    }

    async fn ship(&self, placement: &Placement) -> Result<()> {
        let (sent, start) = &mut *self.sent.lock().await;
        let folder = self.shared.ledger.folder(&self.uid);
        let before = *sent;
        let namespace = placement.namespace().unwrap_or_default();
        for _ in 0..MOST_PIECES {
            let next = match shipping::next_piece(&folder.state(), *sent) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
                next => next?,
            };
            let Some((place, records)) = next else { break };
            let name = placement.name_any();
            let uid = &placement.spec.machine_uid;
            let from = place.start_after(*sent, *start);
            self.shared
                .client
                .put_log(&namespace, &name, uid, (place.segment, place.offset), from, records[from..].into())
                .await?;
            *start = from;
            *sent = place;
        }
        if *sent != before {
            // Without it, the next agent only sends the same pieces again.
            let _ =
                files::replace(&folder.0.join(SHIPPED), &serde_json::to_vec(&*sent)?, 0o600, Survives::Kill);
        }
        Ok(())
    }
}
