//! Gives each PersistentVolumeClaim a Volume with its size and backup policy, and deletes that with the claim, once no Pod uses it.
//!
//! A Volume that is deleted keeps its data for 7 days, so deleting a claim can be undone.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::backup::BackupPolicy;
use hearth_types::kubernetes::claim::{PROTECTION_FINALIZER, Reclaim, volume_name};
use hearth_types::kubernetes::{Claim, Pod, StorageClass};
use hearth_types::labels::OF_CLAIM;
use hearth_types::validation::Problems;
use hearth_types::volume::MIN_BYTES;
use hearth_types::{Quantity, Volume, VolumeSpec};
use kube::api::{ListParams, Patch};
use kube::{ResourceExt, Result};
use serde_json::json;

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

/// An annotation of a Volume: its `spec.backup` comes from its claim.
const POLICY_OF_CLAIM: &str = "hearth.dev/policy-of-claim";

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
        let volume = match volume {
            // That of an earlier claim of this name.
            Some(volume) if volume.metadata.deletion_timestamp.is_some() => return Ok(Next::OnChange),
            Some(volume) => self.adjust(&claim, &volume, wanted).await?,
            None => {
                let mut volume =
                    Volume::new(&name, VolumeSpec { size: Quantity::from_bytes(wanted), backup: None });
                volume.labels_mut().insert(OF_CLAIM.into(), "true".into());
                follow_policy(&claim, &mut volume);
                self.volumes.create(&key.namespace, &volume).await?
            }
        };
        let size = volume.spec.size;
        let modes = Vec::from_iter(claim.spec.access_modes.iter().map(|mode| format!("{mode:?}")));
        let status =
            json!({"phase": "Bound", "accessModes": modes, "capacity": {"storage": size.canonical()}});
        if status != claim.status {
            write::unless_gone(self.claims.set_status(&claim.metadata, &status).await)?;
        }
        Ok(Next::OnChange)
    }
}

/// Gives a Volume the backup policy of its claim. One that was set on the Volume itself stays while the claim has none.
fn follow_policy(claim: &Claim, volume: &mut Volume) {
    let mut problems = Problems::default();
    let policy = BackupPolicy::of_annotations(claim.annotations(), &mut problems);
    if !problems.is_empty() {
        return;
    }
    if policy.is_some() {
        volume.annotations_mut().insert(POLICY_OF_CLAIM.into(), "true".into());
        volume.spec.backup = policy;
    } else if volume.annotations().contains_key(POLICY_OF_CLAIM) {
        volume.annotations_mut().remove(POLICY_OF_CLAIM);
        volume.spec.backup = None;
    }
}

impl Claims {
    async fn adjust(&self, claim: &Claim, volume: &Volume, size: u64) -> Result<Volume> {
        let mut wanted = volume.clone();
        if volume.spec.size.bytes() < size {
            wanted.spec.size = Quantity::from_bytes(size);
        }
        follow_policy(claim, &mut wanted);
        if wanted == *volume {
            return Ok(wanted);
        }
        let operations = json!([
            {"op": "add", "path": "/metadata/resourceVersion", "value": volume.resource_version()},
            {"op": "add", "path": "/metadata/annotations", "value": wanted.annotations()},
            {"op": "add", "path": "/spec/size", "value": wanted.spec.size},
            {"op": "add", "path": "/spec/backup", "value": wanted.spec.backup},
        ]);
        let patch = Patch::Json::<()>(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
        let api = self.volumes.api(&volume.namespace().unwrap_or_default());
        self.volumes.shown(api.patch(&volume.name_any(), &Default::default(), &patch).await).await
    }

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
