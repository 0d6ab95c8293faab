//! Counts each App's requests, and tells the servers. With no traffic nothing is sent.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use hearth_client::Client;
use hearth_types::traffic::{APPS_IN_A_REPORT, INTERVAL, Rate, Report};
use http::StatusCode;
use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::routes::Routes;

/// Told of an App's first request since the last report.
static NEWS: Notify = Notify::const_new();

/// One App's answers since the last report.
#[derive(Default)]
pub struct Tally {
    requests: AtomicU32,
    failures: AtomicU32,
}

impl Tally {
    pub fn count(&self, status: StatusCode) {
        if status.is_server_error() {
            self.failures.fetch_add(1, Relaxed);
        }
        if self.requests.fetch_add(1, Relaxed) == 0 {
            NEWS.notify_one();
        }
    }
}

/// Runs without end.
pub async fn report(cluster: Client, routes: Arc<RwLock<Routes>>) {
    loop {
        NEWS.notified().await;
        let mut since = Instant::now();
        // The last report is an empty one, which takes the rates back to zero.
        let mut is_busy = true;
        while is_busy {
            tokio::time::sleep_until(since + INTERVAL).await;
            let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
            let apps = take_rates(&routes.read(), seconds);
            is_busy = !apps.is_empty();
            if let Err(error) = cluster.report_traffic(&Report { apps }).await {
                tracing::debug!("cannot report request rates: {error}");
            }
        }
    }
}

fn take_rates(routes: &Routes, seconds: f64) -> Vec<Rate> {
    let per_second = |count: &AtomicU32| f64::from(count.swap(0, Relaxed)) / seconds;
    // An App with several host names has been emptied by its second turn.
    let busy = routes.apps().filter(|route| route.tally.requests.load(Relaxed) > 0);
    let mut rates = Vec::from_iter(busy.map(|route| Rate {
        namespace: route.id.0.clone(),
        name: route.name.clone(),
        requests_per_second: per_second(&route.tally.requests),
        failures_per_second: per_second(&route.tally.failures),
    }));
    rates.sort_by(|a, b| b.requests_per_second.total_cmp(&a.requests_per_second));
    rates.truncate(APPS_IN_A_REPORT);
    rates
}
