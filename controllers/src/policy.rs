//! Passes each change of a NamespacePolicy on to the Placements of its namespace. A new Placement gets it from the server.

use std::collections::HashMap;

use futures::StreamExt;
use hearth_client::retry::Backoff;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::{NamespacePolicy, NamespacePolicySpec, Placement};
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt, Result};
use serde_json::json;

pub async fn run(client: Client) {
    let mut changes = changes::<NamespacePolicy>(Api::all(client.clone()), Config::default());
    while let Some(change) = changes.next().await {
        let placements: Api<Placement> = match change {
            Change::Reset(_) => Api::all(client.clone()),
            Change::Put(policy) | Change::Gone(policy) => Api::namespaced(client.clone(), &policy.name_any()),
        };
        let mut backoff = Backoff::default();
        while let Err(error) = pass_on(&client, &placements).await {
            if !write::is_conflict(&error) {
                tracing::warn!("cannot pass a NamespacePolicy on: {}; trying again", write::explain(&error));
            }
            backoff.wait().await;
        }
    }
}

async fn pass_on(client: &Client, placements: &Api<Placement>) -> Result<()> {
    // The Placements first, so that none has a newer policy than we do.
    let placements = placements.list(&Default::default()).await?;
    let policies = Api::<NamespacePolicy>::all(client.clone()).list(&Default::default()).await?;
    let policies: HashMap<String, NamespacePolicySpec> =
        policies.into_iter().map(|policy| (policy.name_any(), policy.spec)).collect();
    for placement in placements {
        let namespace = placement.namespace().unwrap_or_default();
        let wanted = policies.get(&namespace).cloned().unwrap_or_default();
        if placement.spec.policy == wanted {
            continue;
        }
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": placement.uid()},
            {"op": "add", "path": "/spec/policy", "value": wanted},
        ]);
        let patch = Patch::Json::<()>(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let api = Api::<Placement>::namespaced(client.clone(), &namespace);
        write::unless_gone(api.patch(&placement.name_any(), &PatchParams::default(), &patch).await)?;
    }
    Ok(())
}
