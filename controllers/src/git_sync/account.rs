//! Requests with the rights of a GitSync's ServiceAccount. Its objects are read and written in no other way.

use futures::StreamExt;
use hearth_client::Client;
use hearth_manifests::{Declared, Kind};
use hearth_types::{GitSync, Reason};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::core::Request;
use kube::{Api, Error, ResourceExt, Result};
use serde_json::{Value, json};

use super::trouble::Trouble;

/// The owner of the fields that GitSyncs set.
pub const MANAGER: &str = "hearth-git-sync";
const CONCURRENT_REQUESTS: usize = 64;

pub struct Account(pub kube::Client);

impl Account {
    /// One that has been deleted has no rights, whatever bindings still name it.
    pub async fn of(sync: &GitSync, own: &Client) -> Result<Self, Trouble> {
        let namespace = sync.namespace().unwrap_or_default();
        let name = &sync.spec.service_account_name;
        let found = own.api::<ServiceAccount>(&namespace).get_opt(name).await?;
        let user = found.and_then(|_| format!("system:serviceaccount:{namespace}:{name}").parse().ok());
        let missing = format!(
            "the ServiceAccount {name} does not exist; create it, and bind it to a role such as `edit`"
        );
        Ok(Self(
            own.acting_as(user.ok_or_else(|| Trouble::stalled(Reason::ServiceAccountNotFound, missing))?)
                .kube(),
        ))
    }

    pub fn api(&self, kind: &Kind, namespace: &str) -> Api<DynamicObject> {
        kind.api(&self.0, Some(namespace))
    }

    /// For answers that are read as plain JSON.
    pub fn requests(&self, kind: &Kind, namespace: &str) -> Request {
        Request::new(self.api(kind, namespace).resource_url())
    }

    /// Gives the object as it then is.
    pub async fn apply(&self, declared: &Declared, dry_run: bool) -> Result<Value> {
        let params = PatchParams { dry_run, ..PatchParams::apply(MANAGER).force().validation_strict() };
        let request = self.requests(&declared.kind, &declared.namespace).patch(
            &declared.name,
            &params,
            &Patch::Apply(&declared.object),
        );
        self.0.request(request.map_err(Error::BuildRequest)?).await
    }

    /// Takes over the fields that `kubectl apply` set, so that those which the repository lacks are removed.
    pub async fn adopt(&self, declared: &Declared) -> Result<()> {
        let api = self.api(&declared.kind, &declared.namespace);
        let mut live = api.get(&declared.name).await?;
        for entry in live
            .managed_fields_mut()
            .iter_mut()
            .filter(|entry| entry.manager.as_deref() == Some(hearth_manifests::MANAGER))
        {
            entry.manager = Some(MANAGER.into());
            entry.operation = Some("Apply".into());
        }
        let change = json!({"metadata": {"managedFields": live.managed_fields()}});
        hearth_client::write::merge(&api, &live.metadata, change).await.map(drop)
    }
}

/// Awaits many requests, some at a time, and keeps their order.
pub async fn together<F: Future>(requests: Vec<F>) -> Vec<F::Output> {
    futures::stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}
