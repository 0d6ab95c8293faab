//! Tells the servers what each App and Service has been asked. With no traffic nothing is sent.

use std::sync::Arc;

use hearth_client::Client;
use hearth_types::traffic::{APPS_IN_A_REPORT, Attempts, INTERVAL, Rate, Report, Served};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep, timeout_at};

use super::counts::{NEWS, Tally, URGENT};
use super::routes::Routes;

/// Runs without end.
pub async fn report(cluster: Client, routes: Arc<RwLock<Routes>>) {
    loop {
        NEWS.notified().await;
        let mut since = Instant::now();
        // The last report is an empty one, which takes the rates back to zero.
        let mut is_busy = true;
        while is_busy {
            sleep(INTERVAL / 10).await;
            let _ = timeout_at(since + INTERVAL, URGENT.notified()).await;
            let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
            let report = take_report(&routes.read(), seconds);
            is_busy = !report.apps.is_empty() || !report.services.is_empty();
            if let Err(error) = cluster.report_traffic(&report).await {
                tracing::debug!("cannot report request rates: {error}");
            }
        }
    }
}

fn take_report(routes: &Routes, seconds: f64) -> Report {
    let apps = routes.apps().map(|route| (&route.app.id.namespace, &route.app.id.name, &*route.tally));
    let services = routes.ingresses.upstreams().map(|each| (&each.namespace, &each.service, &*each.tally));
    Report { apps: take_busiest(apps, seconds), services: take_busiest(services, seconds) }
}

fn take_busiest<'a>(
    all: impl Iterator<Item = (&'a String, &'a String, &'a Tally)>,
    seconds: f64,
) -> Vec<Served> {
    let per_second = |Attempts { all, failed }| Attempts { all: all / seconds, failed: failed / seconds };
    let mut served = Vec::new();
    for (namespace, name, tally) in all {
        let Some(counts) = tally.take() else { continue };
        let rate = Rate {
            namespace: namespace.clone(),
            name: name.clone(),
            requests_per_second: counts.answers.count() as f64 / seconds,
            failures_per_second: counts.answers.failures as f64 / seconds,
            in_flight: counts.open_seconds / seconds,
            canary: per_second(counts.canary),
            stable: per_second(counts.stable),
        };
        served.push(Served { rate, answers: counts.answers });
    }
    served.sort_by(|a, b| b.rate.requests_per_second.total_cmp(&a.rate.requests_per_second));
    served.truncate(APPS_IN_A_REPORT);
    served
}
