//! Stores an Image, and follows its build on the terminal.

use anyhow::Result;

use hearth_client::lifecycle::Namespaced;

use hearth_client::write;
use hearth_types::image::ImageRef;
use hearth_types::image::contents::Contents;
use hearth_types::{Image, Reason};
use kube::ResourceExt;
use kube::api::PostParams;

use super::folder::note;
use crate::objects::{Cluster, Relay};
use crate::output::{self, Coded};

/// Creates or replaces an object with what `change` makes of the stored one.
pub async fn save<K: Namespaced>(
    cluster: &Cluster,
    name: &str,
    is_dry: bool,
    change: impl Fn(Option<K>) -> K,
) -> Result<K> {
    let api = cluster.hearth.api::<K>(&cluster.namespace);
    let params = PostParams { dry_run: is_dry, ..Default::default() };
    loop {
        let object = change(api.get_opt(name).await?);
        let saved = match object.resource_version() {
            Some(_) => api.replace(name, &params, &object).await,
            None => api.create(&params, &object).await,
        };
        match saved {
            Err(error) if write::is_conflict(&error) => {}
            saved => return Ok(saved?),
        }
    }
}

/// What an Image has been built into.
pub async fn contents(cluster: &Cluster, reference: ImageRef) -> Result<Contents> {
    let _waiting = output::notice(format_args!("The Image {} is being built", reference.name));
    Ok(cluster.hearth.contents(&cluster.namespace, reference).await?)
}

/// Waits until an Image that has just been stored is built, and shows what its Machines print meanwhile.
pub async fn build(cluster: &Cluster, image: &Image) -> Result<ImageRef> {
    let spinner = output::spinner("Building");
    let (mut relay, showing) = Relay::new(cluster);
    // Those of a build that was over before we came are not news.
    relay.seen = image.status.clone().filter(|_| image.pinned().is_ok()).unwrap_or_default().machines;
    let mut progress =
        output::waiting(&spinner, "Building", |reason| !matches!(reason, Reason::Pending | Reason::Building));
    let building = cluster.hearth.until_built(image, move |image| {
        image.outcome().iter().for_each(&mut progress);
        for machine in image.status.iter().flat_map(|status| &status.machines) {
            relay.add(machine);
        }
    });
    let has_run = |built: &hearth_client::Result<Image>| {
        built.as_ref().err().is_none_or(|error| ["build_failed", "deadline_exceeded"].contains(&error.code()))
    };
    let built = showing.until(building, &spinner, has_run).await;
    let built = built?;
    built.status.iter().flat_map(|status| &status.notes).for_each(note);
    Ok(built.pinned().map_err(|outcome| Coded("failed", outcome.message))?)
}
