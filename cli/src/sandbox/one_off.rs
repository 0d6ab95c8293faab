//! The sandbox of `hearth run --app`, which has an App's image, variables, files and reach.

use anyhow::{Result, bail};
use hearth_types::app::one_off;
use hearth_types::machine::{Destination, PRIVATE_RANGES};
use hearth_types::{App, MachineSpec};

use crate::objects::Cluster;
use crate::output::Coded;

/// Of the App's latest revision, also if its release step has failed: that is when one needs to look.
pub async fn spec_of(cluster: &Cluster, name: &str) -> Result<MachineSpec> {
    let app = cluster.hearth.api::<App>(&cluster.namespace).get(name).await?;
    let app = cluster.hearth.until_app(&app, |_| true).await?;
    let Some(revision) = app.history().last() else {
        let why = app.outcome().map(|outcome| outcome.message).unwrap_or_default();
        bail!(Coded("not_found", format!("the App {name} has nothing to run yet: {why}")));
    };
    let mut spec = one_off(&revision.template.spec, Vec::new());
    if let Some(mount) = spec.volumes.iter().find(|mount| !mount.admits_others() && app.spec.replicas() > 0) {
        let advice = format!("use `hearth exec app/{name}`, or scale it to 0 first");
        bail!(Coded(
            "conflict",
            format!("the Volume {} has one writer, which is the App {name}; {advice}", mount.name)
        ));
    }
    if let (Some(image), Some(digest)) = (&mut spec.image, &revision.image_digest) {
        *image = format!("{image}@{digest}");
    }
    if spec.snapshot_ref.is_some() || spec.sandbox {
        return Ok(spec);
    }
    // A sandbox has other defaults than a replica.
    spec.fill_defaults();
    spec.sandbox = true;
    spec.network.ingress = None;
    let egress = spec.network.egress.get_or_insert_default();
    if !egress.denies_by_default() {
        let denied = egress.rules();
        let is_open = |range: &&ipnet::Ipv4Net| !denied.iter().any(|rule| rule.range.contains(*range));
        let open = PRIVATE_RANGES.iter().filter(is_open);
        egress.allow.extend(open.map(|range| Destination { cidr: range.to_string(), ports: Vec::new() }));
    }
    Ok(spec)
}
