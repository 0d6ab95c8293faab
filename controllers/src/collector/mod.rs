//! Deletes objects whose owners are gone, and carries out foreground and orphan deletion.
//!
//! The graph only raises suspicion. Its watches are not in step with each other, so each object and
//! its owners are read from the server before anything is done.

mod graph;

use std::sync::Arc;

use hearth_client::write;
use hearth_manifests::Kinds;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client, Error, Result};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use self::graph::{Graph, Node, Propagation, Uid};
use crate::framework::{Any, Controller, Manager, Next, Pass, is_never_owned, list_metadata, metadata_api};

struct Collector {
    client: Client,
    kinds: watch::Receiver<Kinds>,
    graph: Mutex<Graph>,
}

pub fn add(manager: &mut Manager) {
    let collector = Collector {
        client: manager.client("collector").kube(),
        kinds: manager.kinds(),
        graph: Mutex::default(),
    };
    manager.add("collector", collector).on_any_kind(|this, kind, change| this.graph.lock().see(kind, change));
}

impl Controller for Collector {
    type Key = Uid;

    async fn reconcile(self: Arc<Self>, uid: Uid) -> Pass {
        let node = self.graph.lock().suspect(&uid).cloned();
        if let Some(node) = node {
            self.examine(&node).await?;
        }
        Ok(Next::OnChange)
    }
}

#[derive(PartialEq)]
enum Owner {
    Present,
    Gone,
    /// It is deleted, and stays until its dependents have gone.
    Waiting,
}

impl Collector {
    async fn examine(&self, node: &Node) -> Result<()> {
        let kind = self.kinds.borrow().iter().find(|kind| kind.id() == node.kind).cloned();
        let Some(kind) = kind else { return Ok(()) };
        let api = metadata_api(&kind, &self.client, node.namespace.as_deref());
        let Some(Any { metadata: meta, .. }) = api.get_opt(&node.name).await? else { return Ok(()) };
        match Propagation::of(&meta) {
            Some(propagation) => self.finish_deletion(&api, &meta, propagation).await,
            None if meta.deletion_timestamp.is_some() => Ok(()),
            None => self.check_owners(&api, &meta).await,
        }
    }

    async fn check_owners(&self, api: &Api<Any>, meta: &ObjectMeta) -> Result<()> {
        let owners = meta.owner_references.as_deref().unwrap_or_default();
        let mut kept = Vec::new();
        let mut is_awaited = false;
        for reference in owners {
            match self.look_up(reference, meta.namespace.as_deref()).await? {
                Owner::Present => kept.push(reference),
                Owner::Waiting => is_awaited = true,
                Owner::Gone => {}
            }
        }
        if kept.len() == owners.len() {
            return Ok(());
        }
        if !kept.is_empty() {
            return write::unless_gone(
                write::merge(api, meta, json!({"metadata": {"ownerReferences": kept}})).await,
            );
        }
        // At this version only: since we read it, someone may have given it another owner.
        let preconditions =
            Preconditions { uid: meta.uid.clone(), resource_version: meta.resource_version.clone() };
        let params = if is_awaited { DeleteParams::foreground() } else { DeleteParams::background() };
        write::unless_gone(
            api.delete(meta.name.as_deref().unwrap_or_default(), &params.preconditions(preconditions)).await,
        )
    }

    async fn look_up(&self, reference: &OwnerReference, namespace: Option<&str>) -> Result<Owner> {
        let kind = self.kinds.borrow().in_any_version(&reference.api_version, &reference.kind).cloned();
        let Some(kind) = kind.filter(|kind| kind.is_stored) else {
            // It may have gone with its definition. Otherwise, an owner that cannot be looked up is not known to be gone.
            return Ok(if self.graph.lock().saw_go(&reference.uid) { Owner::Gone } else { Owner::Present });
        };
        if (namespace.is_none() && kind.is_namespaced)
            || hearth_types::name::path_step(&reference.name).is_err()
        {
            return Ok(Owner::Present);
        }
        match metadata_api(&kind, &self.client, namespace).get(&reference.name).await {
            Ok(owner) if !write::may_have_uid(&owner.metadata, &reference.uid) => Ok(Owner::Gone),
            Ok(owner) if Propagation::of(&owner.metadata) == Some(Propagation::Foreground) => {
                Ok(Owner::Waiting)
            }
            Ok(_) => Ok(Owner::Present),
            // A version that is no longer served is not found either, but that answer names no object.
            Err(Error::Api(status)) if status.is_not_found() && status.details.is_some() => Ok(Owner::Gone),
            Err(Error::Api(status)) if status.is_not_found() && self.graph.lock().saw_go(&reference.uid) => {
                Ok(Owner::Gone)
            }
            Err(error) => Err(error),
        }
    }

    /// Lets a deleted owner go once no dependent holds it.
    async fn finish_deletion(
        &self,
        api: &Api<Any>,
        owner: &ObjectMeta,
        propagation: Propagation,
    ) -> Result<()> {
        let is_ours = |reference: &&OwnerReference| Some(&reference.uid) == owner.uid.as_ref();
        // Only now, or a dependent of a kind that was defined a moment ago could be missed.
        let kinds = Kinds::discover(&self.client).await?;
        for kind in kinds.iter().filter(|kind| !is_never_owned(kind)) {
            if owner.namespace.is_some() && !kind.is_namespaced {
                continue;
            }
            for meta in list_metadata(kind, &self.client, owner.namespace.as_deref()).await? {
                let (ours, others): (Vec<_>, Vec<_>) =
                    meta.owner_references.iter().flatten().partition(is_ours);
                match propagation {
                    Propagation::Foreground
                        if ours.iter().any(|ours| ours.block_owner_deletion == Some(true)) =>
                    {
                        return Ok(());
                    }
                    Propagation::Orphan if !ours.is_empty() => {
                        let api = metadata_api(kind, &self.client, meta.namespace.as_deref());
                        let change = json!({"metadata": {"ownerReferences": others}});
                        write::unless_gone(write::merge(&api, &meta, change).await)?;
                    }
                    Propagation::Foreground | Propagation::Orphan => {}
                }
            }
        }
        write::release(api, owner, propagation.finalizer()).await
    }
}
