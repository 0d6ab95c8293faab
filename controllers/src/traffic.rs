//! The latest rates from the gateways, fetched once for all who ask at about the same time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hearth_client::Client;
use hearth_types::traffic::Rate;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::framework::Key;

/// Who looks this often sees each report of a gateway.
pub const TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Rates {
    pub apps: HashMap<Key, Rate>,
    pub services: HashMap<Key, Rate>,
}

pub struct Traffic {
    client: Client,
    latest: Mutex<Option<(Instant, Arc<Rates>)>>,
}

impl Traffic {
    pub fn new(client: Client) -> Self {
        Self { client, latest: Mutex::default() }
    }

    /// `None` if the server does not say.
    pub async fn rates(&self) -> Option<Arc<Rates>> {
        let mut latest = self.latest.lock().await;
        if let Some((fetched, rates)) = &*latest
            && fetched.elapsed() < TICK / 2
        {
            return Some(rates.clone());
        }
        let sample = self.client.traffic().await.ok()?;
        let by_key = |rates: Vec<Rate>| {
            rates.into_iter().map(|rate| (Key::new(&rate.namespace, &rate.name), rate)).collect()
        };
        let rates = Arc::new(Rates { apps: by_key(sample.apps), services: by_key(sample.services) });
        *latest = Some((Instant::now(), rates.clone()));
        Some(rates)
    }
}
