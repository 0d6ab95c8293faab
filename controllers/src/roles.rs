//! Gives each ClusterRole that has an aggregation rule the rules of the roles that it selects.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::kubernetes::Selector;
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::json;

use crate::framework::{Controller, Index, Key, Manager, Next, Pass};

struct Roles {
    api: Api<ClusterRole>,
    roles: Arc<Index<ClusterRole>>,
}

pub fn add(manager: &mut Manager) {
    let roles = Roles { api: Api::all(manager.client("roles").kube()), roles: manager.index() };
    manager
        .add("role-aggregation", roles)
        .on::<ClusterRole>(|this, _| this.roles.keys_where("", |role| role.aggregation_rule.is_some()));
}

impl Controller for Roles {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(role) = self.roles.get(&key) else { return Ok(Next::OnChange) };
        let mut all = self.roles.all();
        all.sort_by_key(|role| role.name_any());
        let Some(rules) = aggregate(&role, &all) else { return Ok(Next::OnChange) };
        if rules != role.rules.as_deref().unwrap_or_default() {
            let change = json!({"metadata": {"resourceVersion": role.resource_version()}, "rules": rules});
            let written = self.api.patch(&key.name, &PatchParams::default(), &Patch::Merge(change)).await;
            if let Ok(written) = &written {
                self.roles.reach(&written.metadata).await;
            }
            write::unless_gone(written)?;
        }
        Ok(Next::OnChange)
    }
}

/// `None` if the role's rules are its own.
fn aggregate(role: &ClusterRole, all: &[Arc<ClusterRole>]) -> Option<Vec<PolicyRule>> {
    let selectors =
        Vec::<Selector>::deserialize(json!(role.aggregation_rule.as_ref()?.cluster_role_selectors)).ok()?;
    let mut rules = Vec::new();
    for selector in selectors {
        for other in all.iter().filter(|other| other.uid() != role.uid() && selector.matches(other.labels()))
        {
            for rule in other.rules.iter().flatten() {
                if !rules.contains(rule) {
                    rules.push(rule.clone());
                }
            }
        }
    }
    Some(rules)
}
