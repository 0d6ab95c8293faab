//! Passes each change of a NamespacePolicy on to the Placements of its namespace. A new Placement gets it from the server.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::{NamespacePolicy, NamespacePolicySpec, Placement};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

struct Policy {
    policies: Arc<Index<NamespacePolicy>>,
    stored_policies: Api<NamespacePolicy>,
    placements: Collection<Placement>,
}

pub fn add(manager: &mut Manager) {
    let stored_policies = Api::all(manager.client("policy").kube());
    let policy =
        Policy { policies: manager.index(), stored_policies, placements: manager.collection("policy") };
    manager
        .add("policy", policy)
        .on::<NamespacePolicy>(|this, policy| {
            this.placements.keys_where(&policy.name_any(), |placement| this.seems_outdated(placement))
        })
        .on::<Placement>(|this, placement| {
            if this.seems_outdated(placement) { vec![Key::of(&placement.metadata)] } else { Vec::new() }
        });
}

impl Policy {
    fn seems_outdated(&self, placement: &Placement) -> bool {
        let policy = self.policies.get(&Key::new("", &placement.namespace().unwrap_or_default()));
        plan(placement, policy.as_deref()).is_some()
    }
}

impl Controller for Policy {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(placement) = self.placements.get(&key) else { return Ok(Next::OnChange) };
        // A new Placement may have a newer policy than our index has.
        let policy = self.stored_policies.get_opt(&key.namespace).await?;
        let Some(wanted) = plan(&placement, policy.as_ref()) else { return Ok(Next::OnChange) };
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": placement.uid()},
            {"op": "add", "path": "/spec/policy", "value": wanted},
        ]);
        let patch = Patch::Json::<()>(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let written =
            self.placements.api(&key.namespace).patch(&key.name, &PatchParams::default(), &patch).await;
        write::unless_gone(self.placements.shown(written).await)?;
        Ok(Next::OnChange)
    }
}

/// The policy that a Placement is to have, unless it has that.
fn plan(placement: &Placement, policy: Option<&NamespacePolicy>) -> Option<NamespacePolicySpec> {
    let wanted = policy.map(|policy| policy.spec.clone()).unwrap_or_default();
    (placement.spec.policy != wanted).then_some(wanted)
}
