//! `/traffic`: the latest request rates from each gateway, and their sums. None of it enters the store.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use hearth_types::traffic::{Answers, Rate, Report, Sample, Served};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

/// The rates of a gateway that has gone silent count for this long.
const FRESH: Duration = Duration::from_secs(3);
/// A scrape of the metrics forgets what has been deleted. This bounds a server that nobody scrapes.
const MOST_TOTALS: usize = 20_000;

/// Of an App or a Service: its kind, its namespace and its name.
pub type Name = (&'static str, String, String);

#[derive(Default)]
pub struct Traffic {
    /// By the gateway's host. The one in this process has none.
    reports: Mutex<HashMap<String, (Instant, Report)>>,
    /// Since this server started.
    totals: Mutex<BTreeMap<Name, Answers>>,
}

impl Traffic {
    pub fn note(&self, gateway: &str, report: Report) {
        let mut totals = self.totals.lock();
        for (kind, all) in [("App", &report.apps), ("Service", &report.services)] {
            for Served { rate, answers } in all {
                let name = (kind, rate.namespace.clone(), rate.name.clone());
                if totals.len() < MOST_TOTALS || totals.contains_key(&name) {
                    totals.entry(name).or_default().add(answers);
                }
            }
        }
        drop(totals);
        let mut reports = self.reports.lock();
        reports.retain(|_, (at, _)| at.elapsed() < FRESH);
        reports.insert(gateway.into(), (Instant::now(), report));
    }

    /// Of one namespace, or with none of all.
    pub fn sample(&self, namespace: &str) -> Sample {
        let reports = self.reports.lock();
        let fresh = || reports.values().filter(|(at, _)| at.elapsed() < FRESH).map(|(_, report)| report);
        Sample {
            time: Timestamp::now(),
            apps: sum(fresh().flat_map(|report| &report.apps), namespace),
            services: sum(fresh().flat_map(|report| &report.services), namespace),
        }
    }

    /// Of all that `exists`. The rest is forgotten.
    pub fn totals(&self, exists: impl Fn(&Name) -> bool) -> BTreeMap<Name, Answers> {
        let mut totals = self.totals.lock();
        totals.retain(|name, _| exists(name));
        totals.clone()
    }
}

fn sum<'a>(served: impl Iterator<Item = &'a Served>, namespace: &str) -> Vec<Rate> {
    let mut sums = BTreeMap::new();
    let rates = served.map(|served| &served.rate);
    for rate in rates.filter(|rate| namespace.is_empty() || rate.namespace == namespace) {
        sums.entry((&rate.namespace, &rate.name))
            .and_modify(|sum: &mut Rate| {
                sum.requests_per_second += rate.requests_per_second;
                sum.failures_per_second += rate.failures_per_second;
                sum.in_flight += rate.in_flight;
                sum.canary.add(rate.canary, 1.0);
                sum.stable.add(rate.stable, 1.0);
            })
            .or_insert_with(|| rate.clone());
    }
    sums.into_values().collect()
}
