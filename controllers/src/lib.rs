//! The controllers. Each is a client of the API server, is woken by watches, and is safe to run twice at once.
//!
//! Every one observes, decides in a pure `plan`, and then acts with preconditions. Before anything is deleted, the reason is read
//! again from the server: a copy that lags never justifies a delete. `framework` has what they all run on.

mod account;
mod acme;
mod app;
mod backup;
mod claim;
mod collector;
mod definition;
mod event_expiry;
mod framework;
mod git_sync;
mod health;
mod image;
pub mod leader;
mod lifetime;
mod lost;
mod lost_pods;
mod namespace;
mod peers;
mod policy;
mod quota;
mod roles;
mod rollout;
mod scheduler;
mod services;
mod snapshot;
mod task;
mod template;
mod traffic;
mod transfer;
mod volume;
mod workloads;

use hearth_types::Site;

pub use self::acme::Settings as AcmeSettings;
use self::framework::Manager;
pub use self::framework::register_metrics;
pub use self::git_sync::Settings as GitSettings;

/// Runs every controller, without end. `client_of` gives a client with the rights of the controller of that name.
pub async fn run(
    client_of: impl Fn(&'static str) -> hearth_client::Client + Send + 'static,
    site: Site,
    git: GitSettings,
    acme: Option<AcmeSettings>,
) {
    let mut manager = Manager::new(client_of);
    scheduler::add(&mut manager, site.clone());
    if let Some(settings) = acme {
        acme::add(&mut manager, site.clone(), settings);
    }
    app::add(&mut manager, site);
    account::add(&mut manager);
    backup::add(&mut manager);
    claim::add(&mut manager);
    collector::add(&mut manager);
    definition::add(&mut manager);
    event_expiry::add(&mut manager);
    git_sync::add(&mut manager, git);
    health::add(&mut manager);
    image::add(&mut manager);
    lifetime::add(&mut manager);
    lost::add(&mut manager);
    lost_pods::add(&mut manager);
    namespace::add(&mut manager);
    peers::add(&mut manager);
    policy::add(&mut manager);
    quota::add(&mut manager);
    roles::add(&mut manager);
    services::add(&mut manager);
    snapshot::add(&mut manager);
    task::add(&mut manager);
    transfer::add(&mut manager);
    volume::add(&mut manager);
    workloads::add(&mut manager);
    manager.run().await;
}
