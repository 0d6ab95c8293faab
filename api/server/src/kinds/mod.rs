//! The kinds that are built in. All that is particular to one is in its module: its names, columns, rights, admission and guards.

mod app;
mod autoscaler;
mod claim;
mod config_map;
mod custom;
mod definition;
mod deleted_volume;
mod disruption_budget;
mod event;
mod git_sync;
mod host;
mod image;
mod ingress;
mod jobs;
mod lease;
mod machine;
mod namespace;
mod namespace_policy;
mod network_policy;
mod node;
mod placement;
mod pod;
mod quota;
mod rbac;
mod reviews;
mod revocation;
mod secret;
mod service;
mod service_account;
mod service_name;
mod snapshot;
mod task;
mod usage;
mod volume;
mod webhook;
mod workloads;

use crate::registry::{Definer, Registry};

pub fn registry() -> Registry {
    // In the order in which clients try them, if a name fits several.
    let mut kinds = vec![
        config_map::resource(),
        event::resource(),
        namespace::resource(),
        node::resource(host::resource()),
        claim::resource(),
        pod::resource(machine::resource()),
        secret::resource(),
        service_account::resource(),
        service::resource(),
        definition::resource(),
        lease::resource(),
        app::resource(),
        deleted_volume::resource(),
        git_sync::resource(),
        host::resource(),
        image::resource(),
        machine::resource(),
        namespace_policy::resource(),
        placement::resource(),
        revocation::resource(),
        service_name::resource(),
        snapshot::resource(),
        task::resource(),
        volume::resource(),
    ];
    kinds.extend(workloads::resources());
    kinds.extend(jobs::resources());
    kinds.extend([
        autoscaler::resource(),
        service::slices(),
        claim::classes(),
        disruption_budget::resource(),
        network_policy::resource(),
        ingress::resource(),
        ingress::classes(),
    ]);
    kinds.extend(quota::resources());
    kinds.extend(webhook::resources());
    kinds.extend(reviews::resources());
    kinds.extend(rbac::resources());
    kinds.extend(usage::resources());
    Registry::new(kinds, Definer { kind: definition::resource().names, read: custom::resources })
}

#[cfg(test)]
pub fn of<K: crate::names::Typed>() -> std::sync::Arc<crate::registry::Resource> {
    registry().find_built_in(&crate::names::Names::of::<K>()).expect("the kind is built in")
}
