//! Keeps a StatefulSet's numbered Pods, and their claims.

mod plan;

use std::collections::BTreeSet;
use std::sync::Arc;

use hearth_client::write;
use hearth_types::clock;
use hearth_types::kubernetes::workload::{Fate, REVISION_HASH, claim_name};
use hearth_types::kubernetes::{Claim, ControllerRevision, Pod, StatefulSet};
use kube::{Resource, ResourceExt, Result};
use serde_json::{Value, json};

use self::plan::{Revisions, ordinal_in};
use super::members::{self, Pods, REFUSAL_PAUSE};
use super::revisions::{self, History, SET_HASH, revision_of};
use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};

struct StatefulSets {
    sets: Collection<StatefulSet>,
    revisions: Collection<ControllerRevision>,
    claims: Collection<Claim>,
    pods: Pods,
}

pub fn add(manager: &mut Manager) {
    let sets = StatefulSets {
        sets: manager.collection("workloads"),
        revisions: manager.collection("workloads"),
        claims: manager.collection("workloads"),
        pods: Pods { all: manager.collection("workloads"), events: manager.events() },
    };
    manager
        .add("stateful-set", sets)
        .on_each::<StatefulSet>()
        .on::<Pod>(|this, pod| members::concerned(&this.sets, &pod.metadata, |set| &set.spec.selector))
        .on::<Claim>(|this, claim| {
            this.sets.keys_where(&claim.namespace().unwrap_or_default(), |set| {
                ordinal_of_claim(set, claim).is_some()
            })
        });
}

fn ordinal_of_claim(set: &StatefulSet, claim: &Claim) -> Option<u32> {
    let templates = set.spec.volume_claim_templates.iter();
    templates
        .into_iter()
        .find_map(|template| ordinal_in(&claim.name_any(), &claim_name(template, &set.name_any())))
}

impl Controller for StatefulSets {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(set) = self.sets.get_lasting(&key) else { return Ok(Next::OnChange) };
        let spec = &set.spec;
        let history =
            revisions::record(&self.sets, &set, &spec.selector, &spec.template, SET_HASH, &self.revisions)
                .await?;
        let current = Some(&set.status.current_revision).filter(|name| history.template(name).is_some());
        let revisions = Revisions { current: current.unwrap_or(&history.latest), update: &history.latest };
        let pods = members::claim(&self.sets, &set, &spec.selector, &self.pods.all).await?;
        let plan = plan::plan(&set, &pods, revisions, clock::now());

        let mut create = Vec::new();
        for (ordinal, revision) in plan.create {
            if self.ensure_claims(&set, ordinal).await? {
                create.push(pod(&set, ordinal, revision, &history));
            }
        }
        let refusal = self.pods.create(&set.object_ref(&()), &create).await?;
        if !plan.delete.is_empty() && members::is_current(&self.sets, &set).await? {
            self.pods.delete(&set.object_ref(&()), &plan.delete).await?;
        }

        let pods = self.pods.all.controlled_by(&set.metadata);
        self.apply_retention(&set, &pods).await?;
        let (status, next) = plan::status(&set, &pods, revisions, clock::now());
        if status != set.status {
            write::unless_gone(self.sets.set_status(&set.metadata, &status).await)?;
        }
        let in_use = BTreeSet::from_iter(pods.iter().map(|pod| revision_of(pod)).chain([revisions.current]));
        history.trim(in_use, spec.revision_history_limit, &self.revisions).await?;
        Ok(if refusal.is_some() { Next::After(REFUSAL_PAUSE) } else { Next::at(next) })
    }
}

impl StatefulSets {
    /// False while an earlier claim of the same name is on its way out.
    async fn ensure_claims(&self, set: &StatefulSet, ordinal: u32) -> Result<bool> {
        let namespace = set.namespace().unwrap_or_default();
        for template in &set.spec.volume_claim_templates {
            let name = claim_name(template, &format!("{}-{ordinal}", set.name_any()));
            match self.claims.get(&Key::new(&namespace, &name)) {
                Some(claim) if claim.metadata.deletion_timestamp.is_some() => return Ok(false),
                Some(_) => {}
                None => {
                    let given = &template["metadata"];
                    let mut metadata =
                        json!({"name": name, "labels": given["labels"], "annotations": given["annotations"]});
                    for (key, value) in &set.spec.selector.match_labels {
                        metadata["labels"][key] = value.clone().into();
                    }
                    self.claims
                        .create_from(&namespace, &json!({"metadata": metadata, "spec": template["spec"]}))
                        .await?;
                }
            }
        }
        Ok(true)
    }

    /// A claim stays unless the StatefulSet says otherwise.
    async fn apply_retention(&self, set: &StatefulSet, pods: &[Arc<Pod>]) -> Result<()> {
        let retention = &set.spec.persistent_volume_claim_retention_policy;
        for claim in self.claims.within(&set.namespace().unwrap_or_default()) {
            let is_its_own = claim.metadata.deletion_timestamp.is_none()
                && hearth_types::kubernetes::selector::has_all(
                    claim.labels(),
                    &set.spec.selector.match_labels,
                );
            let Some(ordinal) = ordinal_of_claim(set, &claim).filter(|_| is_its_own) else { continue };
            let has_pod =
                pods.iter().any(|pod| ordinal_in(&pod.name_any(), &set.name_any()) == Some(ordinal));
            let is_scaled_away = !plan::ordinals(set).contains(&ordinal);
            // Only one whose Pod this has scaled away, and not one that was kept under an earlier policy.
            let is_condemned = claim.annotations().contains_key(CONDEMNED);
            let should_be_condemned =
                retention.when_scaled == Fate::Delete && is_scaled_away && (has_pod || is_condemned);
            if is_condemned && should_be_condemned && !has_pod {
                if members::is_current(&self.sets, set).await? {
                    self.claims.delete(&claim.metadata).await?;
                }
                continue;
            }
            let mut owners = claim.owner_references().to_vec();
            owners.retain(|owner| Some(&owner.uid) != set.metadata.uid.as_ref());
            if retention.when_deleted == Fate::Delete {
                owners.extend(set.owner_ref(&()));
            }
            if owners.len() != claim.owner_references().len() || is_condemned != should_be_condemned {
                let mark = should_be_condemned.then_some("true");
                let change =
                    json!({"metadata": {"ownerReferences": owners, "annotations": {CONDEMNED: mark}}});
                write::unless_gone(self.claims.merge(&claim.metadata, change).await)?;
            }
        }
        Ok(())
    }
}

/// An annotation of a claim: it is deleted once its Pod is gone.
const CONDEMNED: &str = "hearth.dev/scaled-away";

fn pod(set: &StatefulSet, ordinal: u32, revision: &str, history: &History) -> Value {
    let name = format!("{}-{ordinal}", set.name_any());
    let mut spec = set.spec.clone();
    spec.template = history.template(revision).unwrap_or(&set.spec.template).clone();
    let mut pod = members::from_template(&spec.template, members::reference_to(set));
    let labels = &mut pod["metadata"]["labels"];
    labels[REVISION_HASH] = revision.into();
    labels["statefulset.kubernetes.io/pod-name"] = name.clone().into();
    labels["apps.kubernetes.io/pod-index"] = ordinal.to_string().into();
    pod["spec"]["volumes"] = spec.volumes_of(&name);
    pod["spec"]["hostname"] = name.clone().into();
    pod["spec"]["subdomain"] = json!(spec.service_name);
    pod["metadata"]["generateName"] = format!("{}-", set.name_any()).into();
    pod["metadata"]["name"] = name.into();
    pod
}
