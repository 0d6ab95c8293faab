//! What every request has at hand.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use hearth_store::Store;

use crate::agents::Agents;
use crate::audit::Audit;
use crate::auth::Identity;
use crate::blobs::Blobs;
use crate::cache::Cache;
use crate::discovery::Documents;
use crate::keys::Keys;
use crate::layout::Layout;
use crate::metrics::Metrics;
use crate::overload::{Lanes, Limits};
use crate::registry::{Registry, Settings};
use crate::repository::Turns;
use crate::sessions::Sessions;
use crate::store_health::StoreHealth;
use crate::traffic::Traffic;

pub struct Api {
    pub store: Arc<dyn Store>,
    pub store_health: StoreHealth,
    pub layout: Arc<Layout>,
    pub cache: Cache,
    pub registry: Registry,
    pub settings: Settings,
    pub agents: Agents,
    pub metrics: Metrics,
    pub traffic: Traffic,
    pub keys: Keys,
    pub url: String,
    pub certificate_lifetime: Duration,
    pub blobs: Blobs,
    pub documents: Documents,
    pub turns: Turns,
    pub is_ready: AtomicBool,
    pub audit: Audit,
    pub limits: Limits,
    pub lanes: Lanes,
    pub sessions: Sessions,
    /// Makes a client whose requests come back to this server.
    pub connect: fn(&Arc<Api>, Identity) -> hearth_client::Client,
    pub this: Weak<Api>,
}

impl Api {
    pub fn client(&self, identity: Identity) -> hearth_client::Client {
        (self.connect)(&self.this.upgrade().expect("it is only ever used through its Arc"), identity)
    }
}
