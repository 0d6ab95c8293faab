//! Deletes the objects of a deleted CustomResourceDefinition, and then lets that go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hearth_client::watch::Change;
use hearth_client::write;
use hearth_manifests::Kinds;
use hearth_types::labels::DEFINITION_FINALIZER;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DeleteParams, ListParams, PartialObjectMeta};
use kube::{Api, Client, ResourceExt};

use crate::framework::{Controller, Index, Key, Manager, Next, Pass, list_metadata, metadata_api};

/// In case a departure was missed while a watch was being renewed.
const REPAIR: Duration = Duration::from_secs(30);

type Definition = PartialObjectMeta<CustomResourceDefinition>;

struct Definitions {
    definitions: Arc<Index<Definition>>,
    client: Client,
}

pub fn add(manager: &mut Manager) {
    let definitions =
        Definitions { definitions: manager.index(), client: manager.client("definitions").kube() };
    manager.add("definitions", definitions).on_each::<Definition>().on_any_kind(|this, kind, change| {
        let key = matches!(change, Change::Gone(_)).then(|| Key::new("", kind));
        key.filter(|key| this.definitions.get(key).is_some_and(|definition| awaits_us(&definition)))
            .into_iter()
            .collect()
    });
}

fn awaits_us(definition: &Definition) -> bool {
    definition.metadata.deletion_timestamp.is_some()
        && definition.finalizers().iter().any(|held| held == DEFINITION_FINALIZER)
}

impl Controller for Definitions {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        if !self.definitions.get(&key).is_some_and(|definition| awaits_us(&definition)) {
            return Ok(Next::OnChange);
        }
        // The one that we saw may have gone since, and its name be in use again.
        let api = Api::<Definition>::all(self.client.clone());
        let Some(definition) = api.get_opt(&key.name).await?.filter(awaits_us) else {
            return Ok(Next::OnChange);
        };
        let kinds = Kinds::discover(&self.client).await?;
        let Some(kind) = kinds.iter().find(|kind| kind.id() == key.name) else {
            return Ok(Next::After(REPAIR));
        };

        // The server creates no more of them, so once there are none it stays so.
        let mut objects = list_metadata(kind, &self.client, None).await?;
        let undeleted = objects.iter().filter(|object| object.deletion_timestamp.is_none());
        let namespaces: BTreeSet<Option<String>> = undeleted.map(|object| object.namespace.clone()).collect();
        for namespace in &namespaces {
            let api = metadata_api(kind, &self.client, namespace.as_deref());
            api.delete_collection(&DeleteParams::default(), &ListParams::default()).await?;
        }
        if !namespaces.is_empty() {
            objects = list_metadata(kind, &self.client, None).await?;
        }
        if !objects.is_empty() {
            return Ok(Next::After(REPAIR));
        }
        write::release(&api, &definition.metadata, DEFINITION_FINALIZER).await?;
        Ok(Next::OnChange)
    }
}
