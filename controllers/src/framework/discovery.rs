//! Follows which kinds are served, and watches the metadata of those that no controller reads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hearth_client::retry::Backoff;
use hearth_client::watch::Change;
use hearth_client::write::explain;
use hearth_manifests::{Kind, Kinds};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DynamicObject, ListParams, PartialObjectMeta};
use kube::{Api, Client};
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};

use super::feed::{Feed, MetadataListener};
use super::list_watch::Source;

/// An object of any kind, of which only the metadata is read.
pub type Any = PartialObjectMeta<DynamicObject>;

/// In one namespace, or with `None` in all.
pub fn metadata_api(kind: &Kind, client: &Client, namespace: Option<&str>) -> Api<Any> {
    match namespace.filter(|_| kind.is_namespaced) {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource),
        None => Api::all_with(client.clone(), &kind.resource),
    }
}

/// What exists now, whatever the watches have seen.
pub async fn list_metadata(
    kind: &Kind,
    client: &Client,
    namespace: Option<&str>,
) -> kube::Result<Vec<ObjectMeta>> {
    let list = metadata_api(kind, client, namespace).list(&ListParams::default()).await?;
    Ok(list.into_iter().map(|object| object.metadata).collect())
}

/// Events are many, own nothing, and expire by themselves. A view is not an object of its own.
pub fn is_never_owned(kind: &Kind) -> bool {
    !kind.is_stored || kind.id() == "events"
}

pub struct Discovery {
    pub client: Client,
    pub kinds: watch::Sender<Kinds>,
    /// Rung when a definition has changed.
    pub is_stale: Arc<Notify>,
    /// The IDs of the kinds that have an index already.
    pub indexed: HashSet<String>,
    pub listeners: Arc<[MetadataListener]>,
}

impl Discovery {
    pub async fn follow(self) {
        let mut tasks = JoinSet::new();
        // By ID, with the version that is watched.
        let mut watches: HashMap<String, (String, AbortHandle)> = HashMap::new();
        loop {
            self.is_stale.notified().await;
            let kinds = self.discover().await;
            self.kinds.send_replace(kinds.clone());
            let mut earlier = std::mem::take(&mut watches);
            for kind in
                kinds.iter().filter(|kind| !is_never_owned(kind) && !self.indexed.contains(&kind.id()))
            {
                let version = &kind.resource.version;
                let task = match earlier.remove(&kind.id()) {
                    Some((watched, task)) if watched == *version => task,
                    other => {
                        for (_, task) in other.iter() {
                            task.abort();
                        }
                        tasks.spawn(self.watch(kind))
                    }
                };
                watches.insert(kind.id(), (version.clone(), task));
            }
            for (id, (_, task)) in earlier {
                task.abort();
                for listener in self.listeners.iter() {
                    listener(&id, &Change::Reset(Vec::new()));
                }
            }
            while tasks.try_join_next().is_some() {}
        }
    }

    async fn discover(&self) -> Kinds {
        let mut backoff = Backoff::default();
        loop {
            match Kinds::discover(&self.client).await {
                Ok(kinds) => return kinds,
                Err(error) => {
                    tracing::warn!("cannot learn which kinds are served: {}; trying again", explain(&error))
                }
            }
            backoff.wait().await;
        }
    }

    fn watch(&self, kind: &Kind) -> impl Future<Output = ()> + use<> {
        let path = metadata_api(kind, &self.client, None).resource_url().to_owned();
        let source = Source { client: self.client.clone(), path, only_metadata: true };
        let mut feed = Feed::<Any>::new(kind.id());
        feed.metadata_listeners = self.listeners.clone();
        async move { source.follow(&mut feed).await }
    }
}
