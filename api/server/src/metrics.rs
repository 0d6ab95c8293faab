//! What `/metrics` shows.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hearth_types::placement::Load;
use hearth_types::{Host, Machine, Placement, Reason};
use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cache::{Cache, Object, State};
use crate::error::{ApiError, Result};
use crate::health_metrics::Health;
use crate::names::Names;
use crate::registry::{self, Resource};
use crate::request::Call;
use crate::traffic::Traffic;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    pub writes: Counter,
    pub dropped_readers: Counter,
    requests: Family<[(&'static str, Cow<'static, str>); 3], Counter>,
    latency: Family<Labels<1>, Histogram>,
    objects: Family<[(&'static str, Cow<'static, str>); 1], Gauge>,
    store_bytes: Gauge,
    unplaceable: Family<Labels<1>, Gauge<f64, AtomicU64>>,
    empty_hosts: Family<[(&'static str, String); 1], Gauge>,
    health: Health,
    registry: Shared,
}

/// The metrics of all the parts in one process.
pub type Shared = Arc<Mutex<Registry>>;

impl Metrics {
    pub fn new(shared: Shared) -> Self {
        let metrics = Self {
            writes: Counter::default(),
            dropped_readers: Counter::default(),
            requests: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 2.0, 14))),
            objects: Family::default(),
            store_bytes: Gauge::default(),
            unplaceable: Family::default(),
            empty_hosts: Family::default(),
            health: Health::default(),
            registry: shared.clone(),
        };
        let mut registry = shared.lock();
        registry.register_collector(Box::new(metrics.health.clone()));
        registry.register("store_bytes", "The JSON of all stored objects", metrics.store_bytes.clone());
        registry.register(
            "unplaceable",
            "The Machines that fit on no host, and the cores and bytes that they ask for",
            metrics.unplaceable.clone(),
        );
        registry.register(
            "host_empty",
            "1 for a Host that has no Placement and no Volume",
            metrics.empty_hosts.clone(),
        );
        registry.register(
            "store_writes",
            "Transactions that this server has committed",
            metrics.writes.clone(),
        );
        registry.register(
            "dropped_readers",
            "Lists and watches that were cut off because their client did not read",
            metrics.dropped_readers.clone(),
        );
        registry.register("api_requests", "Requests for resources", metrics.requests.clone());
        registry.register("api_request_seconds", "Time until a response starts", metrics.latency.clone());
        registry.register("objects", "Stored objects", metrics.objects.clone());
        metrics
    }

    pub fn observe(&self, call: &Call, code: StatusCode, elapsed: Duration) {
        let result = if code.is_success() {
            "ok"
        } else if code.is_client_error() {
            "refused"
        } else {
            "failed"
        };
        let verb = ("verb", call.verb.name());
        self.requests
            .get_or_create(&[
                ("verb", call.verb.name().into()),
                ("resource", label(&call.resource)),
                ("result", result.into()),
            ])
            .inc();
        self.latency.get_or_create(&[verb]).observe(elapsed.as_secs_f64());
    }

    pub fn render(&self, cache: &Cache, kinds: &registry::Registry, traffic: &Traffic) -> Result<String> {
        let registry = self.registry.lock();
        self.health.refresh(cache, traffic);
        let waiting = self.count(&cache.read(), kinds);
        let is_unplaceable = |machine: &Machine| {
            machine.outcome().is_some_and(|outcome| outcome.reason == Reason::Unplaceable)
        };
        let wanted = waiting.iter().filter_map(|machine| machine.typed().ok()).filter(is_unplaceable);
        let Load { cpu, memory, disk, addresses } =
            wanted.fold(Load::default(), |sum, machine| sum + Load::of(&(&machine.spec.resources).into()));
        for (resource, amount) in [
            ("machines", addresses as f64),
            ("cpu", cpu as f64 / 1000.0),
            ("memory", memory as f64),
            ("disk", disk as f64),
        ] {
            self.unplaceable.get_or_create(&[("resource", resource)]).set(amount);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map_err(ApiError::internal)?;
        Ok(text)
    }

    /// Sets what takes no parsing, and returns the Machines that have no Placement.
    fn count(&self, state: &State, kinds: &registry::Registry) -> Vec<Arc<Object>> {
        let mut bytes = 0;
        let mut served = kinds.all(state);
        served.dedup_by(|a, b| a.names == b.names);
        self.objects.clear();
        for resource in served.iter().filter(|resource| resource.is_stored()) {
            let objects = state.table(resource).objects();
            self.objects.get_or_create(&[("resource", label(resource))]).set(objects.len() as i64);
            bytes += objects.map(|object| object.json.len() as i64).sum::<i64>();
        }
        self.store_bytes.set(bytes);
        self.empty_hosts.clear();
        for host in state.table(&Names::of::<Host>()).objects().map(|host| host.key.name()) {
            self.empty_hosts
                .get_or_create(&[("host", host.into())])
                .set((state.load(host) == Load::default()).into());
        }
        let is_waiting =
            |machine: &&Arc<Object>| state.table(&Names::of::<Placement>()).get(&machine.key).is_none();
        state.table(&Names::of::<Machine>()).objects().filter(is_waiting).cloned().collect()
    }
}

/// A user's kind may have the plural of one that is built in.
fn label(resource: &Resource) -> Cow<'static, str> {
    if resource.definition.is_some() { resource.names.to_string().into() } else { resource.plural.clone() }
}
