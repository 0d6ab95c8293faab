//! One kind as one controller has it: the shared index to read, and its own client to write with.

use std::ops::Deref;
use std::sync::Arc;

use hearth_client::watch::Watchable;
use hearth_client::write;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{PostParams, Request};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Error, Resource, Result};
use serde::Serialize;
use serde_json::{Value, json};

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

/// A kind that is in namespaces, and that controllers write.
pub trait Member: Indexed + Watchable + Resource<DynamicType = (), Scope = NamespaceResourceScope> {}

impl<K: Indexed + Watchable + Resource<DynamicType = (), Scope = NamespaceResourceScope>> Member for K {}

impl<K: Member> Collection<K> {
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

    pub async fn create(&self, namespace: &str, object: &K) -> Result<K>
    where
        K: Serialize,
    {
        self.shown(self.api(namespace).create(&PostParams::default(), object).await).await
    }

    /// For a kind whose type does not have all of its fields.
    pub async fn create_from(&self, namespace: &str, object: &Value) -> Result<K> {
        let request = Request::new(K::url_path(&(), Some(namespace)))
            .create(&PostParams::default(), object.to_string().into());
        self.shown(self.client.request(request.map_err(Error::BuildRequest)?).await).await
    }

    /// If `meta` has a version, the object must still be at it.
    pub async fn merge(&self, meta: &ObjectMeta, change: Value) -> Result<K> {
        self.shown(write::merge(&self.api_of(meta), meta, change).await).await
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

    /// The same, but it returns only once the index shows that.
    pub async fn release_and_wait(&self, meta: &ObjectMeta, finalizer: &str) -> Result<()> {
        let others: Vec<&String> =
            meta.finalizers.iter().flatten().filter(|held| *held != finalizer).collect();
        write::unless_gone(
            write::merge(&self.api_of(meta), meta, json!({"metadata": {"finalizers": others}})).await,
        )?;
        self.index.see_changed(meta).await;
        Ok(())
    }

    /// Takes the result of a write, and gives it back once the index shows that.
    pub async fn shown<E>(&self, written: Result<K, E>) -> Result<K, E> {
        let object = written?;
        self.index.reach(object.meta()).await;
        Ok(object)
    }
}
