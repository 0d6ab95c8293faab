//! Tries the scheduler's decision out, for a Machine that can be created only once others have been stopped.

use std::sync::Arc;

use hearth_client::watch::Change;
use hearth_types::{Host, Machine, Outcome, Placement, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::view::View;
use super::{fit, resolve};

/// All that there is of each kind.
pub struct Cluster {
    pub hosts: Vec<Arc<Host>>,
    pub volumes: Vec<Arc<Volume>>,
    pub placements: Vec<Arc<Placement>>,
}

/// Why `successor` would get no host even if the `leaving` Machines were gone. `None` if it would get one.
pub fn obstacle(mut cluster: Cluster, successor: &Machine, leaving: &[ObjectMeta]) -> Option<Outcome> {
    cluster.placements.retain(|placement| {
        leaving.iter().all(|meta| meta.uid.as_ref() != Some(&placement.spec.machine_uid))
    });
    let mut view = View::default();
    view.see_host(Change::Reset(cluster.hosts));
    view.see_volume(Change::Reset(cluster.volumes));
    view.see_placement(Change::Reset(cluster.placements));
    // The server has not filled these in yet.
    let mut successor = successor.clone();
    successor.spec.fill_defaults();
    resolve::resolve(&view, &successor).and_then(|resolved| fit::choose(&view, &successor, &resolved)).err()
}
