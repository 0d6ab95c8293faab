//! Empties a deleted Namespace, says what is left in it, and then lets it go.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::watch::Change;
use hearth_client::write;
use hearth_manifests::{Kind, Kinds};
use hearth_types::labels::NAMESPACE_FINALIZER;
use k8s_openapi::api::core::v1::{Namespace, NamespaceCondition, NamespaceStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt, Result};

use crate::framework::{Controller, Index, Key, Manager, Next, Pass, list_metadata, metadata_api};

/// In case a departure was missed while a watch was being renewed.
const REPAIR: Duration = Duration::from_secs(30);
const NAMES_SHOWN: usize = 3;

struct Namespaces {
    namespaces: Arc<Index<PartialObjectMeta<Namespace>>>,
    client: Client,
}

pub fn add(manager: &mut Manager) {
    let namespaces = Namespaces { namespaces: manager.index(), client: manager.client("namespace").kube() };
    manager.add("namespace", namespaces).on_each::<PartialObjectMeta<Namespace>>().on_any_kind(
        |this, _, change| match change {
            Change::Gone(meta) => {
                let key = Key::new("", meta.namespace.as_deref().unwrap_or_default());
                if this.is_deleted(&key) { vec![key] } else { Vec::new() }
            }
            Change::Put(_) | Change::Reset(_) => Vec::new(),
        },
    );
}

impl Namespaces {
    fn is_deleted(&self, key: &Key) -> bool {
        self.namespaces.get(key).is_some_and(|namespace| namespace.metadata.deletion_timestamp.is_some())
    }

    /// Gives what is left, in words. The server creates nothing in a deleted namespace, so once that is nothing it stays so.
    async fn empty(&self, namespace: &str) -> Result<Vec<String>> {
        // Only now, or a kind that was defined a moment ago could be missed.
        let kinds = Kinds::discover(&self.client).await?;
        // The data of its Volumes outlasts it.
        let mut kinds: Vec<&Arc<Kind>> = kinds
            .iter()
            .filter(|kind| kind.is_stored && kind.is_namespaced && kind.name() != "DeletedVolume")
            .collect();
        // This puts Apps before Machines, and Machines before Placements.
        kinds.sort_by_key(|kind| &kind.resource.plural);
        let mut remains = Vec::new();
        for kind in kinds {
            let mut objects = list_metadata(kind, &self.client, Some(namespace)).await?;
            if objects.iter().any(|object| object.deletion_timestamp.is_none()) {
                let api = metadata_api(kind, &self.client, Some(namespace));
                api.delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
                objects = list_metadata(kind, &self.client, Some(namespace)).await?;
            }
            remains.extend(describe(kind, &objects));
        }
        Ok(remains)
    }
}

impl Controller for Namespaces {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        if !self.is_deleted(&key) {
            return Ok(Next::OnChange);
        }
        // The one that we saw may have gone since, and its name be in use again.
        let api = Api::<Namespace>::all(self.client.clone());
        let awaits_us = |live: &Namespace| {
            live.metadata.deletion_timestamp.is_some()
                && live.finalizers().iter().any(|held| held == NAMESPACE_FINALIZER)
        };
        let Some(namespace) = api.get_opt(&key.name).await?.filter(awaits_us) else {
            return Ok(Next::OnChange);
        };
        let remains = self.empty(&key.name).await?;
        if remains.is_empty() {
            write::release(&api, &namespace.metadata, NAMESPACE_FINALIZER).await?;
            return Ok(Next::OnChange);
        }
        let status = status(&namespace, &remains);
        if namespace.status.as_ref() != Some(&status) {
            write::unless_gone(write::status(&api, &namespace.metadata, &status).await)?;
        }
        Ok(Next::After(REPAIR))
    }
}

fn status(namespace: &Namespace, remains: &[String]) -> NamespaceStatus {
    let advice = "A Machine goes when its host has stopped it; if that host will not return, delete its Host";
    let condition = NamespaceCondition {
        type_: "NamespaceContentRemaining".into(),
        status: "True".into(),
        reason: Some(hearth_types::Reason::SomeResourcesRemain.to_string()),
        message: Some(format!("waiting for {}. {advice}", remains.join(" and "))),
        last_transition_time: namespace.metadata.deletion_timestamp.clone(),
    };
    NamespaceStatus { conditions: Some(vec![condition]), ..namespace.status.clone().unwrap_or_default() }
}

fn describe(kind: &Kind, objects: &[ObjectMeta]) -> Option<String> {
    let finalizers = objects.first()?.finalizers.as_deref().unwrap_or_default().join(", ");
    let names: Vec<&str> =
        objects.iter().filter_map(|object| object.name.as_deref()).take(NAMES_SHOWN).collect();
    let more = if objects.len() > NAMES_SHOWN { " and more" } else { "" };
    Some(format!("{} {}{more} (held by {finalizers})", kind.resource.plural, names.join(", ")))
}
