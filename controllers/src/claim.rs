//! Gives each PersistentVolumeClaim a Volume, and deletes that with the claim, once no Pod uses it.
//!
//! A Volume that is deleted keeps its data for 7 days, so deleting a claim can be undone.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::kubernetes::claim::{PROTECTION_FINALIZER, Reclaim, volume_name};
use hearth_types::kubernetes::{Claim, Pod, StorageClass};
use hearth_types::labels::OF_CLAIM;
use hearth_types::volume::MIN_BYTES;
use hearth_types::{Quantity, Volume};
use kube::api::ListParams;
use kube::{ResourceExt, Result};
use serde_json::json;

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

struct Claims {
    claims: Collection<Claim>,
    volumes: Collection<Volume>,
    pods: Collection<Pod>,
    classes: Arc<Index<StorageClass>>,
}

pub fn add(manager: &mut Manager) {
    let claims = Claims {
        claims: manager.collection("claims"),
        volumes: manager.collection("claims"),
        pods: manager.collection("claims"),
        classes: manager.index(),
    };
    manager
        .add("claim", claims)
        .on_each::<Claim>()
        .on::<Pod>(|_, pod| {
            let namespace = pod.namespace().unwrap_or_default();
            pod.spec.claim_names().into_iter().map(|name| Key::new(&namespace, name)).collect()
        })
        .on::<Volume>(|this, volume| {
            this.claims.keys_where(&volume.namespace().unwrap_or_default(), |claim| {
                volume_name(&claim.name_any()) == volume.name_any()
            })
        });
}

impl Controller for Claims {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(claim) = self.claims.get(&key) else { return Ok(Next::OnChange) };
        let name = volume_name(&key.name);
        let volume = self.volumes.get(&Key::new(&key.namespace, &name));
        if claim.metadata.deletion_timestamp.is_some() {
            self.let_go(&key, &claim, volume.as_deref()).await?;
            return Ok(Next::OnChange);
        }
        let wanted = claim.spec.resources.requests.storage.bytes().max(MIN_BYTES);
        let spec = json!({"size": Quantity::from_bytes(wanted)});
        let size = match volume {
            // That of an earlier claim of this name.
            Some(volume) if volume.metadata.deletion_timestamp.is_some() => return Ok(Next::OnChange),
            Some(volume) if volume.spec.size.bytes() >= wanted => volume.spec.size.clone(),
            Some(volume) => self.volumes.merge(&volume.metadata, json!({"spec": spec})).await?.spec.size,
            None => {
                let volume = json!({"metadata": {"name": name, "labels": {OF_CLAIM: "true"}}, "spec": spec});
                self.volumes.create_from(&key.namespace, &volume).await?.spec.size
            }
        };
        let modes = Vec::from_iter(claim.spec.access_modes.iter().map(|mode| format!("{mode:?}")));
        let status =
            json!({"phase": "Bound", "accessModes": modes, "capacity": {"storage": size.canonical()}});
        if status != claim.status {
            write::unless_gone(self.claims.set_status(&claim.metadata, &status).await)?;
        }
        Ok(Next::OnChange)
    }
}

impl Claims {
    async fn let_go(&self, key: &Key, claim: &Claim, volume: Option<&Volume>) -> Result<()> {
        let uses_it = |pod: &Pod| {
            !pod.waits_for_host() && !pod.is_finished() && pod.spec.claim_names().contains(&key.name)
        };
        let is_held = claim.finalizers().iter().any(|held| held == PROTECTION_FINALIZER);
        if !is_held || self.pods.within(&key.namespace).iter().any(|pod| uses_it(pod)) {
            return Ok(());
        }
        let live = self.claims.fetch(key).await?;
        let pods = self.pods.api(&key.namespace).list(&ListParams::default()).await?;
        if live.is_none_or(|live| live.uid() != claim.uid()) || pods.iter().any(uses_it) {
            return Ok(());
        }
        let class = self.classes.get(&Key::new("", &claim.spec.storage_class_name));
        let is_retained = class.is_some_and(|class| class.reclaim_policy == Reclaim::Retain);
        if let Some(volume) = volume.filter(|volume| volume.is_of_claim() && !is_retained) {
            self.volumes.delete(&volume.metadata).await?;
        }
        self.claims.release_and_wait(&claim.metadata, PROTECTION_FINALIZER).await
    }
}
