//! Every kind that the server stores, for the loops that treat all kinds alike.

use std::sync::Arc;

use hearth_client::retry::Backoff;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta};
use kube::discovery::{Discovery, Scope, verbs};
use kube::{Api, Client};

/// An object of any kind, of which only the metadata is read.
pub type Any = PartialObjectMeta<DynamicObject>;

pub struct Kind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

/// Sorted by plural, which puts Apps before Machines, and Machines before Placements.
pub async fn discover(client: &Client) -> Arc<[Kind]> {
    let mut backoff = Backoff::default();
    loop {
        match Discovery::new(client.clone()).run().await {
            Ok(discovery) => {
                let served = discovery.groups().flat_map(|group| group.recommended_resources());
                // The others are views, or are not kept at all.
                let served = served.filter(|(_, can)| can.supports_operation(verbs::DELETE_COLLECTION));
                let mut kinds: Vec<Kind> = served
                    .map(|(resource, can)| Kind { resource, is_namespaced: can.scope == Scope::Namespaced })
                    .collect();
                kinds.sort_by(|a, b| a.resource.plural.cmp(&b.resource.plural));
                return kinds.into();
            }
            Err(error) => tracing::warn!("cannot learn which kinds are served: {error}; trying again"),
        }
        backoff.wait().await;
    }
}

impl Kind {
    /// In one namespace, or with `None` in all.
    pub fn api(&self, client: &Client, namespace: Option<&str>) -> Api<Any> {
        match namespace.filter(|_| self.is_namespaced) {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }

    /// What exists now, whatever our watches have seen.
    pub async fn list(&self, client: &Client, namespace: Option<&str>) -> kube::Result<Vec<ObjectMeta>> {
        let list = self.api(client, namespace).list(&ListParams::default()).await?;
        Ok(list.into_iter().map(|object| object.metadata).collect())
    }
}
