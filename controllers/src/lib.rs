//! The control loops. Each is a client of the API server, woken by watches, and safe to run twice at once.
//!
//! Every loop observes, decides in a pure `plan`, and then acts with preconditions. Before anything is
//! deleted, the reason is read again from the server: a copy that lags never justifies a delete.

mod app;
mod collector;
mod expiry;
mod health;
mod image;
mod kinds;
mod lifetime;
mod namespace;
mod queue;
mod scheduler;
mod snapshot;
mod task;
mod template;
mod volume;

use hearth_client::events::Recorder;
use hearth_types::Site;
use kube::Client;

/// Runs every loop, without end.
pub async fn run(hearth: hearth_client::Client, site: Site) {
    let client = hearth.kube();
    let kinds = kinds::discover(&client).await;
    let (events, writing) = Recorder::new(client.clone(), "controllers");
    let (emptied, departures) = futures::channel::mpsc::channel(64);
    let mut loops = tokio::task::JoinSet::new();
    loops.spawn(writing);
    loops.spawn(run_scheduler(client.clone(), site.clone()));
    loops.spawn(lifetime::run(client.clone(), events.clone()));
    loops.spawn(snapshot::run(client.clone()));
    loops.spawn(task::run(client.clone(), events.clone()));
    loops.spawn(volume::run(client.clone()));
    loops.spawn(image::run(hearth, events.clone()));
    loops.spawn(app::run(client.clone(), events.clone(), site));
    loops.spawn(collector::run(client.clone(), kinds.clone(), emptied));
    loops.spawn(namespace::run(client.clone(), kinds, departures));
    loops.spawn(health::run(client.clone(), events));
    loops.spawn(expiry::run(client));
    // Only a panic ends a loop. Going on without it would look healthy and do nothing.
    loops.join_next().await;
}

/// Runs only the scheduler, without end.
pub async fn run_scheduler(client: Client, site: Site) {
    let (events, writing) = Recorder::new(client.clone(), "scheduler");
    tokio::join!(writing, scheduler::run(client, events, site));
}
