//! Tries the scheduler's decision out, for a Machine that can be created only once others have been stopped.

use hearth_client::watch::Change;
use hearth_types::{Host, Machine, Outcome, Placement, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::{Api, Client, Result};

use super::view::{Key, View};
use super::{fit, plan};

/// Why `successor` would get no host even if the `leaving` Machines were gone. `None` if it would get one.
pub async fn obstacle(
    client: &Client,
    successor: &Machine,
    leaving: &[ObjectMeta],
) -> Result<Option<Outcome>> {
    let all = ListParams::default();
    let mut view = View::default();
    view.see_host(Change::Reset(Api::<Host>::all(client.clone()).list(&all).await?.items));
    view.see_volume(Change::Reset(Api::<Volume>::all(client.clone()).list(&all).await?.items));

    let namespace = Key::of(&successor.metadata).namespace;
    let home = successor.spec.volumes.iter().find_map(|mount| {
        view.volumes.get(&Key { namespace: namespace.clone(), name: mount.name.clone() })?.host()
    });
    let rivals = match home {
        Some(host) => all.fields(&format!("spec.host={host}")),
        None => all,
    };
    let mut placements = Api::<Placement>::all(client.clone()).list(&rivals).await?.items;
    placements.retain(|placement| {
        leaving.iter().all(|meta| meta.uid.as_ref() != Some(&placement.spec.machine_uid))
    });
    view.see_placement(Change::Reset(placements));
    // The server has not filled these in yet.
    let mut successor = successor.clone();
    successor.spec.fill_defaults();
    Ok(plan::resolve(&view, &successor).and_then(|resolved| fit::choose(&view, &successor, &resolved)).err())
}
