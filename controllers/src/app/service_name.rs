//! Keeps the addresses that an App's name resolves to.

use hearth_types::{App, ServiceName, ServiceNameSpec};
use kube::api::PostParams;
use kube::{ResourceExt, Result};

use super::plan::Plan;
use super::replica::Replica;
use crate::framework::{Collection, Key};
use crate::template;

/// Every host hears of each change.
const MOST_ADDRESSES: usize = 256;

/// Before `plan` is carried out, so that a Machine leaves the name before it is stopped.
pub async fn publish(
    names: &Collection<ServiceName>,
    app: &App,
    replicas: &[Replica],
    plan: &Plan,
) -> Result<()> {
    let leaving: std::collections::HashSet<_> = plan.delete.iter().map(|meta| &meta.uid).collect();
    let staying =
        replicas.iter().filter(|replica| !leaving.contains(&replica.meta.uid) && !replica.is_canary);
    let key = Key::of(&app.metadata);
    let stored = names.get(&key);
    let spec = ServiceNameSpec {
        cluster_ip: stored.as_ref().and_then(|stored| stored.spec.cluster_ip),
        addresses: staying.filter_map(|replica| replica.address).take(MOST_ADDRESSES).collect(),
    };
    // The first release gave none.
    let needs_address = spec.cluster_ip.is_none() && !spec.addresses.is_empty();
    let mut wanted = ServiceName::new(&key.name, spec);
    wanted.metadata.owner_references = template::owner_reference(app);
    match stored {
        // Also with no address, or the name would be looked for outside.
        None => names.create(&key.namespace, &wanted).await.map(drop),
        Some(stored)
            if stored.spec == wanted.spec
                && !needs_address
                && template::is_owned_by(&stored.metadata, &app.metadata) =>
        {
            Ok(())
        }
        Some(stored) => {
            wanted.metadata.resource_version = stored.resource_version();
            let written = names.api(&key.namespace).replace(&key.name, &PostParams::default(), &wanted).await;
            names.shown(written).await.map(drop)
        }
    }
}
