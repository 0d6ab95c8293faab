//! What an owner does with the objects that its selector matches: it adopts, lets go of, creates and deletes them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::Digest;
use hearth_types::kubernetes::{Pod, Selector, controller_of};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt, Result};
use serde_json::{Value, json};

use crate::framework::{Collection, Index, Key, Member};

/// So that a pass over a huge workload ends, and sees a change of mind.
pub const MOST_AT_ONCE: usize = 64;
/// After the server has refused a Pod, as for a ServiceAccount that is missing.
pub const REFUSAL_PAUSE: Duration = Duration::from_secs(2);
/// No vowels, so that a hash spells no word.
const HASH_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub fn short_hash(text: &str, length: usize) -> String {
    let digest = Digest::of(text.as_bytes()).to_string();
    let pairs = digest
        .as_bytes()
        .rchunks(2)
        .filter_map(|pair| usize::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    pairs.take(length).map(|byte| char::from(HASH_LETTERS[byte % HASH_LETTERS.len()])).collect()
}

pub fn reference_to(owner: &impl Resource<DynamicType = ()>) -> OwnerReference {
    OwnerReference { block_owner_deletion: Some(true), ..owner.controller_owner_ref(&()).unwrap_or_default() }
}

/// The key of its controller, if that is of this kind.
pub fn owner_key<O: Resource<DynamicType = ()>>(meta: &ObjectMeta) -> Option<Key> {
    let owner = controller_of(meta)
        .filter(|owner| owner.kind == O::kind(&()) && owner.api_version == O::api_version(&()))?;
    Some(Key::new(meta.namespace.as_deref()?, &owner.name))
}

/// The owners that a change of this object concerns: its own, or if it has none, those that would adopt it.
pub fn concerned<O: Member>(owners: &Index<O>, meta: &ObjectMeta, selector: fn(&O) -> &Selector) -> Vec<Key> {
    if controller_of(meta).is_some() {
        return Vec::from_iter(owner_key::<O>(meta));
    }
    let labels = meta.labels.clone().unwrap_or_default();
    owners.keys_where(meta.namespace.as_deref().unwrap_or_default(), |owner| selector(owner).matches(&labels))
}

/// Whether the server still has it with this spec. A copy that may lag never justifies a delete.
pub async fn is_current<O: Member>(owners: &Collection<O>, owner: &O) -> Result<bool> {
    let live = owners.fetch(&Key::of(owner.meta())).await?;
    Ok(live
        .is_some_and(|live| live.uid() == owner.uid() && live.meta().generation == owner.meta().generation))
}

/// Gives the owner's members, after it has adopted the orphans that match and let go of those that no longer do.
pub async fn claim<O: Member, K: Member>(
    owners: &Collection<O>,
    owner: &O,
    selector: &Selector,
    members: &Collection<K>,
) -> Result<Vec<Arc<K>>> {
    let is_lasting = |member: &K| member.meta().deletion_timestamp.is_none();
    let mut changing = members.controlled_by(owner.meta());
    changing.retain(|member| !selector.matches(member.labels()));
    changing.extend(
        members
            .orphans(&owner.namespace().unwrap_or_default())
            .into_iter()
            .filter(|orphan| selector.matches(orphan.labels())),
    );
    changing.retain(|member| is_lasting(member));
    if !changing.is_empty() && is_current(owners, owner).await? {
        for member in changing {
            let mut references = member.owner_references().to_vec();
            references.retain(|reference| Some(&reference.uid) != owner.meta().uid.as_ref());
            if selector.matches(member.labels()) {
                references.push(reference_to(owner));
            }
            write::unless_gone(
                members.merge(member.meta(), json!({"metadata": {"ownerReferences": references}})).await,
            )?;
        }
    }
    Ok(members.controlled_by(owner.meta()))
}

/// A Pod or a Job, still without a name.
pub fn from_template(template: &Value, owner: OwnerReference) -> Value {
    let given = &template["metadata"];
    let metadata = json!({
        "labels": given["labels"],
        "annotations": given["annotations"],
        "finalizers": given["finalizers"],
        "ownerReferences": [owner],
    });
    json!({"metadata": metadata, "spec": template["spec"]})
}

/// How many of these Pods are available, and when the next one will be.
pub fn availability<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    min_ready_seconds: u32,
    now: Timestamp,
) -> (u32, Option<Timestamp>) {
    let (past, coming): (Vec<Timestamp>, Vec<Timestamp>) =
        pods.filter_map(|pod| pod.available_at(min_ready_seconds)).partition(|time| *time <= now);
    (past.len() as u32, coming.into_iter().min())
}

pub fn is_available(pod: &Pod, min_ready_seconds: u32, now: Timestamp) -> bool {
    pod.is_active() && pod.available_at(min_ready_seconds).is_some_and(|time| time <= now)
}

/// Creates and deletes Pods, with the Events that Kubernetes gives for that.
pub struct Pods {
    pub all: Collection<Pod>,
    pub events: Recorder,
}

impl Pods {
    /// Gives the server's words if it has refused one.
    pub async fn create(&self, owner: &ObjectReference, pods: &[Value]) -> Result<Option<String>> {
        let namespace = owner.namespace.as_deref().unwrap_or_default();
        // One first, so that a template which is refused costs one request.
        let (first, rest) = pods.split_at(pods.len().min(1));
        for batch in [first, rest] {
            for created in join_all(batch.iter().map(|pod| self.all.create_from(namespace, pod))).await {
                match created {
                    Ok(pod) => self.events.normal(
                        owner.clone(),
                        "SuccessfulCreate",
                        format!("Created pod: {}", pod.name_any()),
                    ),
                    Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 409 | 422) => {
                        self.events.warning(
                            owner.clone(),
                            "FailedCreate",
                            format!("Error creating: {}", status.message),
                        );
                        return Ok(Some(status.message));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(None)
    }

    pub async fn delete(&self, owner: &ObjectReference, pods: &[Arc<Pod>]) -> Result<()> {
        let deleted = join_all(pods.iter().map(|pod| self.all.delete(&pod.metadata))).await;
        for (pod, result) in pods.iter().zip(deleted) {
            result?;
            self.events.normal(owner.clone(), "SuccessfulDelete", format!("Deleted pod: {}", pod.name_any()));
        }
        Ok(())
    }
}

/// Sorts Pods so that those whose loss costs least come first.
pub fn sort_for_deletion(pods: &mut [Arc<Pod>]) {
    pods.sort_by_cached_key(|pod| {
        let cost = pod
            .annotations()
            .get("controller.kubernetes.io/pod-deletion-cost")
            .and_then(|cost| cost.parse().ok());
        let youth = std::cmp::Reverse((pod.restarts(), pod.creation_timestamp()));
        (pod.spec.node_name.is_some(), pod.status.phase, pod.is_ready(), cost.unwrap_or(0i32), youth)
    });
}
