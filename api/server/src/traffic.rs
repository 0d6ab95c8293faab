//! `/traffic`: the latest request rates from each gateway, and the stream of their sums. None of it enters the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::Response;
use hearth_types::traffic::{Rate, Report, Sample};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use crate::auth::{self, Access, Identity};
use crate::error::Result;
use crate::{Api, wire};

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
    fn sum(&self, namespace: &str) -> Vec<Rate> {
        let (reports, mut sums) = (self.0.lock(), BTreeMap::new());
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

/// For those who may list the Apps, and for as long as they may.
pub async fn follow(api: &Arc<Api>, identity: Identity, namespace: &str) -> Result<Response> {
    let (api, namespace) = (api.clone(), namespace.to_owned());
    wire::samples::each_second(move || {
        let access = Access {
            verb: "list",
            group: hearth_types::GROUP,
            resource: "apps",
            namespace: &namespace,
            ..Access::default()
        };
        let allowed = auth::require(&api.cache.read(), &identity, &access);
        std::future::ready(
            allowed.map(|()| Sample { time: Timestamp::now(), apps: api.traffic.sum(&namespace) }),
        )
    })
    .await
}
