//! The control loops. Each is a client of the API server, woken by watches, and safe to run twice at once.
//!
//! Every loop observes, decides in a pure `plan`, and then acts with preconditions. Before anything is
//! deleted, the reason is read again from the server: a copy that lags never justifies a delete.

mod app;
mod collector;
mod expiry;
mod git_sync;
mod health;
mod image;
mod kinds;
pub mod leader;
mod lifetime;
mod lost;
mod namespace;
mod peers;
mod policy;
mod queue;
mod scheduler;
mod snapshot;
mod task;
mod template;
mod volume;

use hearth_client::events::Recorder;
use hearth_types::Site;
use kube::Client;

pub use self::git_sync::Settings as GitSettings;
pub use self::queue::register_metrics;

/// Runs every loop, without end. `client_of` gives a client with the rights of the loop of that name.
pub async fn run(
    client_of: impl Fn(&'static str) -> hearth_client::Client,
    site: Site,
    git: GitSettings,
    with_scheduler: bool,
) {
    let client = |name| client_of(name).kube();
    let kinds = kinds::discover(&client("collector")).await;
    let (events, writing) = Recorder::new(client("events"), "controllers");
    let (emptied, departures) = futures::channel::mpsc::channel(64);
    let mut loops = tokio::task::JoinSet::new();
    loops.spawn(writing);
    if with_scheduler {
        let (placing, writing) = Recorder::new(client("events"), "scheduler");
        loops.spawn(writing);
        loops.spawn(scheduler::run(client("scheduler"), placing, site.clone()));
    }
    loops.spawn(lifetime::run(client("lifetime"), events.clone()));
    loops.spawn(snapshot::run(client("snapshot")));
    loops.spawn(task::run(client("task"), events.clone()));
    loops.spawn(volume::run(client("volume")));
    loops.spawn(image::run(client_of("image"), events.clone()));
    loops.spawn(git_sync::run(client_of("git-sync"), events.clone(), git));
    loops.spawn(app::run(client("app"), events.clone(), site));
    loops.spawn(collector::run(client("collector"), kinds.clone(), emptied));
    loops.spawn(namespace::run(client("namespace"), kinds, departures));
    loops.spawn(lost::run(client("lost"), events.clone()));
    loops.spawn(policy::run(client("policy")));
    loops.spawn(peers::run(client("peers")));
    loops.spawn(health::run(client("health"), events));
    loops.spawn(expiry::run(client("expiry")));
    // Only a panic ends a loop. Going on without it would look healthy and do nothing.
    loops.join_next().await;
}

/// Runs only the scheduler, without end.
pub async fn run_scheduler(client: Client, site: Site) {
    let (events, writing) = Recorder::new(client.clone(), "scheduler");
    tokio::join!(writing, scheduler::run(client, events, site));
}
