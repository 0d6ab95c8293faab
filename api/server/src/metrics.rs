//! What `/metrics` shows.

use std::time::Duration;

use http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cache::State;
use crate::catalog;
use crate::error::{ApiError, Result};
use crate::request::Call;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    pub writes: Counter,
    pub dropped_readers: Counter,
    requests: Family<Labels<3>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    objects: Family<Labels<1>, Gauge>,
    registry: Registry,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut metrics = Self {
            writes: Counter::default(),
            dropped_readers: Counter::default(),
            requests: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 2.0, 14))),
            objects: Family::default(),
            registry: Registry::with_prefix("hearth"),
        };
        let registry = &mut metrics.registry;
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
}

impl Metrics {
    pub fn observe(&self, call: &Call, code: StatusCode, elapsed: Duration) {
        let result = if code.is_success() {
            "ok"
        } else if code.is_client_error() {
            "refused"
        } else {
            "failed"
        };
        let verb = ("verb", call.verb.name());
        self.requests.get_or_create(&[verb, ("resource", &call.resource.plural), ("result", result)]).inc();
        self.latency.get_or_create(&[verb]).observe(elapsed.as_secs_f64());
    }

    pub fn render(&self, state: &State) -> Result<String> {
        for resource in catalog::all().iter().filter(|resource| resource.is_stored()) {
            let count = state.table(resource).objects().len();
            self.objects.get_or_create(&[("resource", &resource.plural)]).set(count as i64);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map_err(ApiError::internal)?;
        Ok(text)
    }
}
