//! The history of a StatefulSet or a DaemonSet, as the ControllerRevisions that `kubectl rollout` reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use hearth_types::kubernetes::workload::REVISION_HASH;
use hearth_types::kubernetes::{ControllerRevision, Pod, Selector};
use hearth_types::labels::CHANGE_CAUSE;
use kube::{ResourceExt, Result};
use serde_json::{Value, json};

use super::members;
use crate::framework::{Collection, Member};

/// The label with the hash of a StatefulSet's revision. That of a DaemonSet has [`REVISION_HASH`].
pub const SET_HASH: &str = "controller.kubernetes.io/hash";

pub struct History {
    /// The ID of the one with the owner's template.
    pub latest: String,
    /// From the oldest to the newest.
    all: Vec<Arc<ControllerRevision>>,
}

/// The ID of the revision that a Pod was made from.
pub fn revision_of(pod: &Pod) -> &str {
    pod.labels().get(REVISION_HASH).map_or("", String::as_str)
}

/// A DaemonSet's Pods name their revision by its hash, and a StatefulSet's by its name.
fn id_of(revision: &ControllerRevision) -> String {
    revision.labels().get(REVISION_HASH).cloned().unwrap_or_else(|| revision.name_any())
}

fn data_of(template: &Value) -> Value {
    let mut data = json!({"spec": {"template": template}});
    data["spec"]["template"]["$patch"] = "replace".into();
    data
}

/// Makes sure that the owner's template is its newest revision.
pub async fn record<O: Member>(
    owners: &Collection<O>,
    owner: &O,
    selector: &Selector,
    template: &Value,
    hash_label: &str,
    revisions: &Collection<ControllerRevision>,
) -> Result<History> {
    let mut all = members::claim(owners, owner, selector, revisions).await?;
    all.sort_by_key(|each| each.revision);
    let data = data_of(template);
    let next = all.last().map_or(0, |last| last.revision) + 1;
    let latest = match all.iter().position(|each| each.data == data).map(|place| all.remove(place)) {
        Some(same) if same.revision + 1 == next => same,
        Some(same) => revisions.merge(&same.metadata, json!({"revision": next})).await?.into(),
        None => {
            let hash = members::short_hash(&format!("{}{data}", O::kind(&())), 10);
            let mut metadata = json!({
                // It is also the value of a label.
                "name": hearth_types::name::derive(&owner.name_any().replace('.', "-"), &hash),
                "labels": template["metadata"]["labels"],
                "annotations": owner.annotations().get(CHANGE_CAUSE).map(|cause| json!({CHANGE_CAUSE: cause})),
                "ownerReferences": [members::reference_to(owner)],
            });
            metadata["labels"][hash_label] = hash.into();
            let new = json!({"metadata": metadata, "data": data, "revision": next});
            revisions.create_from(&owner.namespace().unwrap_or_default(), &new).await?.into()
        }
    };
    let id = id_of(&latest);
    all.push(latest);
    Ok(History { latest: id, all })
}

impl History {
    pub fn template(&self, revision: &str) -> Option<&Value> {
        self.all.iter().find(|each| id_of(each) == revision).map(|each| &each.data["spec"]["template"])
    }

    /// Deletes all but the newest `limit` of those that are not in use.
    pub async fn trim(
        &self,
        in_use: BTreeSet<&str>,
        limit: u32,
        revisions: &Collection<ControllerRevision>,
    ) -> Result<()> {
        let is_unused = |id: String| id != self.latest && !in_use.contains(id.as_str());
        let unused = Vec::from_iter(self.all.iter().rev().filter(|each| is_unused(id_of(each))));
        for revision in unused.into_iter().skip(limit as usize) {
            revisions.delete(&revision.metadata).await?;
        }
        Ok(())
    }
}
