//! Tells the servers each App's rate of requests. With no traffic nothing is sent.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use hearth_client::Client;
use hearth_types::traffic::{APPS_IN_A_REPORT, INTERVAL, Rate, Report};
use parking_lot::RwLock;
use tokio::time::Instant;

use super::counts::NEWS;
use super::routes::Routes;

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
    let busy = routes.apps().filter(|route| route.tally.requests.load(Relaxed) > 0);
    let mut rates = Vec::from_iter(busy.map(|route| Rate {
        namespace: route.app.id.namespace.clone(),
        name: route.app.id.name.clone(),
        requests_per_second: per_second(&route.tally.requests),
        failures_per_second: per_second(&route.tally.failures),
    }));
    rates.sort_by(|a, b| b.requests_per_second.total_cmp(&a.requests_per_second));
    rates.truncate(APPS_IN_A_REPORT);
    rates
}
