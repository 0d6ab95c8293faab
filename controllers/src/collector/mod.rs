//! Deletes objects whose owners are gone, and carries out foreground and orphan deletion.
//!
//! The graph only raises suspicion. Its watches are not in step with each other, so each object and
//! its owners are read from the server before anything is done.

mod graph;

use std::sync::Arc;

use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, future, stream};
use hearth_client::watch::{self, Change};
use hearth_client::write;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Result};
use serde_json::json;

use self::graph::{Farewell, Graph, Node};
use crate::kinds::{Any, Kind};
use crate::queue::Queue;

const CONCURRENT_OBJECTS: usize = 32;

/// Also sends `departures` the namespace of each object that goes, since it watches every kind anyway.
pub async fn run(client: Client, kinds: Arc<[Kind]>, mut departures: mpsc::Sender<String>) {
    // Events are many, own nothing, and expire by themselves.
    let watched = kinds.iter().enumerate().filter(|(_, kind)| kind.resource.kind != "Event");
    let watches = watched.map(|(index, kind)| {
        watch::changes::<Any>(Api::all_with(client.clone(), &kind.resource), Config::default())
            .map(move |change| (index, change))
    });
    let mut changes = stream::select_all(watches.collect::<Vec<_>>());
    let collector = Collector { client, kinds };
    let (mut graph, mut queue) = (Graph::default(), Queue::new("collector"));
    let mut unlisted = changes.len();
    loop {
        tokio::select! {
            biased;
            Some((kind, change)) = changes.next() => {
                match &change {
                    Change::Reset(_) => unlisted = unlisted.saturating_sub(1),
                    Change::Gone(object) => drop(departures.send(object.metadata.namespace.clone().unwrap_or_default()).await),
                    Change::Put(_) => {}
                }
                queue.extend(graph.see(kind, change));
            }
            uids = queue.take(CONCURRENT_OBJECTS), if unlisted == 0 => {
                let nodes = uids.iter().filter_map(|uid| Some((uid, graph.get(uid)?)));
                let suspects: Vec<_> = nodes.filter(|(_, node)| node.farewell.is_some() || graph.is_in_doubt(node)).collect();
                let results = future::join_all(suspects.iter().map(|(_, node)| collector.examine(node))).await;
                for ((uid, _), result) in suspects.into_iter().zip(results) {
                    if let Err(error) = result {
                        queue.retry(uid.clone(), &error);
                    }
                }
            }
        }
    }
}

struct Collector {
    client: Client,
    kinds: Arc<[Kind]>,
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
        let api = self.kinds[node.kind].api(&self.client, node.namespace.as_deref());
        let Some(Any { metadata: meta, .. }) = api.get_opt(&node.name).await? else { return Ok(()) };
        match Farewell::of(&meta) {
            Some(farewell) => self.see_off(&api, &meta, farewell).await,
            None if meta.deletion_timestamp.is_some() => Ok(()),
            None => self.check_owners(&api, &meta).await,
        }
    }

    async fn check_owners(&self, api: &Api<Any>, meta: &ObjectMeta) -> Result<()> {
        let owners = meta.owner_references.as_deref().unwrap_or_default();
        let (mut kept, mut is_awaited) = (Vec::new(), false);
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
        let is_its_kind = |kind: &&Kind| {
            kind.resource.kind == reference.kind && kind.resource.api_version == reference.api_version
        };
        // An owner that cannot be looked up is not known to be gone.
        let Some(kind) =
            self.kinds.iter().find(is_its_kind).filter(|kind| namespace.is_some() || !kind.is_namespaced)
        else {
            return Ok(Owner::Present);
        };
        if hearth_types::name::path_step(&reference.name).is_err() {
            return Ok(Owner::Present);
        }
        Ok(match kind.api(&self.client, namespace).get_opt(&reference.name).await? {
            Some(owner) if write::may_have_uid(&owner.metadata, &reference.uid) => {
                match Farewell::of(&owner.metadata) {
                    Some(Farewell::DeleteThem) => Owner::Waiting,
                    Some(Farewell::OrphanThem) | None => Owner::Present,
                }
            }
            _ => Owner::Gone,
        })
    }

    /// Lets a deleted owner go once no dependent holds it.
    async fn see_off(&self, api: &Api<Any>, owner: &ObjectMeta, farewell: Farewell) -> Result<()> {
        let is_ours = |reference: &&OwnerReference| Some(&reference.uid) == owner.uid.as_ref();
        for kind in self.kinds.iter().filter(|kind| kind.resource.kind != "Event") {
            if owner.namespace.is_some() && !kind.is_namespaced {
                continue;
            }
            for meta in kind.list(&self.client, owner.namespace.as_deref()).await? {
                let (ours, others): (Vec<_>, Vec<_>) =
                    meta.owner_references.iter().flatten().partition(is_ours);
                match farewell {
                    Farewell::DeleteThem
                        if ours.iter().any(|ours| ours.block_owner_deletion == Some(true)) =>
                    {
                        return Ok(());
                    }
                    Farewell::OrphanThem if !ours.is_empty() => {
                        let (api, change) = (
                            kind.api(&self.client, meta.namespace.as_deref()),
                            json!({"metadata": {"ownerReferences": others}}),
                        );
                        write::unless_gone(write::merge(&api, &meta, change).await)?;
                    }
                    Farewell::DeleteThem | Farewell::OrphanThem => {}
                }
            }
        }
        write::release(api, owner, farewell.finalizer()).await
    }
}
