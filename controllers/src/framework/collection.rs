//! One kind as one controller has it: the shared index to read, and its own client to write with.

use std::ops::Deref;
use std::sync::Arc;

use hearth_client::lifecycle::Namespaced;
use hearth_client::write;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::PostParams;
use kube::{Api, Client, Result};
use serde::Serialize;

use super::index::{Index, Indexed};
use super::key::Key;

pub struct Collection<K> {
    pub(super) index: Arc<Index<K>>,
    pub(super) client: Client,
}

impl<K> Deref for Collection<K> {
    type Target = Index<K>;

    fn deref(&self) -> &Index<K> {
        &self.index
    }
}

impl<K: Indexed + Namespaced> Collection<K> {
    pub fn api(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    fn api_of(&self, meta: &ObjectMeta) -> Api<K> {
        self.api(meta.namespace.as_deref().unwrap_or_default())
    }

    /// From the server, whatever the index has seen.
    pub async fn fetch(&self, key: &Key) -> Result<Option<K>> {
        self.api(&key.namespace).get_opt(&key.name).await
    }

    pub async fn create(&self, namespace: &str, object: &K) -> Result<K> {
        self.shown(self.api(namespace).create(&PostParams::default(), object).await).await
    }

    /// The object must still be at the version in `meta`.
    pub async fn set_status(&self, meta: &ObjectMeta, status: &impl Serialize) -> Result<K> {
        self.shown(write::status(&self.api_of(meta), meta, status).await).await
    }

    /// Deletes the object with this UID. One that is gone counts as done.
    pub async fn delete(&self, meta: &ObjectMeta) -> Result<()> {
        write::delete(&self.api_of(meta), meta).await?;
        self.index.see_deleted(meta).await;
        Ok(())
    }

    /// Removes one finalizer.
    pub async fn release(&self, meta: &ObjectMeta, finalizer: &str) -> Result<()> {
        write::release(&self.api_of(meta), meta, finalizer).await
    }

    /// Takes the result of a write, and gives it back once the index shows that.
    pub async fn shown<E>(&self, written: Result<K, E>) -> Result<K, E> {
        let object = written?;
        self.index.reach(object.meta()).await;
        Ok(object)
    }
}
