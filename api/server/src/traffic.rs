//! `/traffic`: the latest request rates from each gateway, and their sums. None of it enters the store.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use hearth_types::traffic::{Rate, Report};
use parking_lot::Mutex;

/// The rates of a gateway that has gone silent count for this long.
const FRESH: Duration = Duration::from_secs(3);

/// By the gateway's host. The one in this process has none.
#[derive(Default)]
pub struct Traffic(Mutex<HashMap<String, (Instant, Vec<Rate>)>>);

impl Traffic {
    pub fn note(&self, gateway: &str, Report { apps }: Report) {
        let mut reports = self.0.lock();
        reports.retain(|_, (at, _)| at.elapsed() < FRESH);
        reports.insert(gateway.into(), (Instant::now(), apps));
    }

    /// Of one namespace, or with none of all.
    pub fn sum(&self, namespace: &str) -> Vec<Rate> {
        let reports = self.0.lock();
        let mut sums = BTreeMap::new();
        let rates = reports.values().filter(|(at, _)| at.elapsed() < FRESH).flat_map(|(_, rates)| rates);
        for rate in rates.filter(|rate| namespace.is_empty() || rate.namespace == namespace) {
            sums.entry((&rate.namespace, &rate.name))
                .and_modify(|sum: &mut Rate| {
                    sum.requests_per_second += rate.requests_per_second;
                    sum.failures_per_second += rate.failures_per_second;
                })
                .or_insert_with(|| rate.clone());
        }
        sums.into_values().collect()
    }
}
