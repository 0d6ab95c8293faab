//! Lets one server at a time run the controllers, by a Lease.
//!
//! This saves work, and is not what keeps them correct: every loop is safe to run twice. Like a host's, the Lease is timed on the
//! observer's own clock.

use std::time::Duration;

use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::clock;
use hearth_types::fleet::LEADER;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Result};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

const RENEWAL: Duration = Duration::from_secs(2);
/// A leader that has not renewed for this long stops.
const TERM: Duration = Duration::from_secs(6);
/// Another takes over after this long.
const DURATION: Duration = Duration::from_secs(8);
const RETRY: Duration = Duration::from_millis(300);

/// Runs `work` afresh each time that the server called `id` is elected. It returns only if that does.
pub async fn lead<F: Future<Output = ()>>(client: Client, id: String, work: impl Fn() -> F) {
    let api = Api::namespaced(client.clone(), HOST_LEASE_NAMESPACE);
    loop {
        let lease = campaign(&client, &api, &id).await;
        tracing::info!("this server runs the controllers");
        tokio::select! {
            () = work() => return,
            () = hold(&api, &id, lease) => tracing::warn!("this server could not keep its Lease, and stops its controllers"),
        }
    }
}

fn is_held_by(lease: &Lease, id: &str) -> bool {
    lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_deref() == Some(id))
}

async fn campaign(client: &Client, api: &Api<Lease>, id: &str) -> Lease {
    let named = Config::default().fields(&format!("metadata.name={LEADER}"));
    let mut changes = changes::<Lease>(Api::namespaced(client.clone(), HOST_LEASE_NAMESPACE), named);
    let mut seen = None;
    let mut due = None;
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.next() => {
                seen = match change {
                    Change::Reset(listed) => listed.into_iter().next(),
                    Change::Put(lease) => Some(lease),
                    Change::Gone(_) => None,
                };
                // After a restart it is still ours, and there is nobody to wait for.
                let is_anothers = seen.as_ref().is_some_and(|lease| !is_held_by(lease, id));
                due = Some(Instant::now() + if is_anothers { DURATION } else { Duration::ZERO });
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => match claim(api, id, seen.as_ref()).await {
                Ok(lease) => return lease,
                Err(_) => due = Some(Instant::now() + RETRY),
            },
        }
    }
}

/// Fails unless the Lease is still as it was `seen`.
async fn claim(api: &Api<Lease>, id: &str, seen: Option<&Lease>) -> Result<Lease> {
    let spec = Some(LeaseSpec {
        holder_identity: Some(id.into()),
        lease_duration_seconds: Some(DURATION.as_secs() as i32),
        renew_time: Some(MicroTime(clock::now())),
        ..Default::default()
    });
    match seen {
        Some(seen) => {
            api.replace(LEADER, &Default::default(), &Lease { spec, metadata: seen.metadata.clone() }).await
        }
        None => {
            api.create(
                &Default::default(),
                &Lease { spec, metadata: ObjectMeta { name: Some(LEADER.into()), ..Default::default() } },
            )
            .await
        }
    }
}

/// Returns once it is lost.
async fn hold(api: &Api<Lease>, id: &str, mut lease: Lease) {
    let mut end = Instant::now() + TERM;
    loop {
        sleep(RENEWAL).await;
        let renewed = async {
            loop {
                let sent = Instant::now();
                match claim(api, id, Some(&lease)).await {
                    Ok(renewed) => return Some((renewed, sent + TERM)),
                    Err(error) => tracing::debug!(
                        "the controllers' Lease is not renewed yet: {}",
                        write::explain(&error)
                    ),
                }
                sleep(RETRY).await;
                // A write that failed may have gone through.
                if let Ok(live) = api.get_opt(LEADER).await {
                    lease = live.filter(|live| is_held_by(live, id))?;
                }
            }
        };
        let Ok(Some(next)) = timeout_at(end, renewed).await else { return };
        (lease, end) = next;
    }
}
