//! What the workers of a host share.

use std::sync::Arc;

use hearth_client::Client;
use hearth_client::events::Recorder;
use tokio::sync::{Semaphore, watch};

use crate::Node;
use crate::forwarding::Forwarder;
use crate::handle::Handles;
use crate::ledger::Ledger;
use crate::runtime::HostResources;
use crate::volume::Volumes;

pub struct Shared {
    /// The name of this Host.
    pub name: String,
    pub client: Client,
    pub events: Recorder,
    pub ledger: Ledger,
    pub volumes: Arc<Volumes>,
    pub handles: Arc<Handles>,
    pub forwarder: Option<Arc<Forwarder>>,
    pub host: Arc<dyn HostResources>,
    /// More starts at once than this has room for would only make each one slower.
    pub starts: Arc<Semaphore>,
    /// Told whenever a claim on this host may have gone or shrunk.
    pub room_made: watch::Sender<()>,
    /// Told when this host has been taken for lost, and is ready again.
    pub returned: watch::Sender<()>,
}

impl Shared {
    pub(crate) fn on(node: Arc<Node>) -> Self {
        Self {
            name: node.name.clone(),
            client: node.client.clone(),
            events: node.events.clone(),
            ledger: node.ledger.clone(),
            volumes: node.volumes.clone(),
            handles: node.handles.clone(),
            forwarder: node.forwarder.clone(),
            starts: node.starts.clone(),
            room_made: Default::default(),
            returned: node.returned.clone(),
            host: node,
        }
    }
}
