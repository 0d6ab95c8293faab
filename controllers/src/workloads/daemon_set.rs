//! Keeps one Pod of a DaemonSet on each Host that suits it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hearth_client::write;
use hearth_types::kubernetes::scheduling::{UNREACHABLE_TAINT, UNSCHEDULABLE_TAINT};
use hearth_types::kubernetes::workload::{DaemonSetStatus, REVISION_HASH, StrategyKind};
use hearth_types::kubernetes::{ControllerRevision, DaemonSet, Pod, PodSpec};
use hearth_types::{Host, clock};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::members::{self, MOST_AT_ONCE, Pods, REFUSAL_PAUSE};
use super::revisions::{self, revision_of};
use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

struct DaemonSets {
    sets: Collection<DaemonSet>,
    revisions: Collection<ControllerRevision>,
    hosts: Arc<Index<Host>>,
    pods: Pods,
}

pub fn add(manager: &mut Manager) {
    let sets = DaemonSets {
        sets: manager.collection("workloads"),
        revisions: manager.collection("workloads"),
        hosts: manager.index(),
        pods: Pods { all: manager.collection("workloads"), events: manager.events() },
    };
    manager
        .add("daemon-set", sets)
        .on_each::<DaemonSet>()
        .on::<Pod>(|this, pod| members::concerned(&this.sets, &pod.metadata, |set| &set.spec.selector))
        .on::<Host>(|this, _| this.sets.all().iter().map(|set| Key::of(&set.metadata)).collect());
}

impl Controller for DaemonSets {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(set) = self.sets.get_lasting(&key) else { return Ok(Next::OnChange) };
        let spec = &set.spec;
        let Ok(pod_spec) = PodSpec::deserialize(&spec.template["spec"]) else { return Ok(Next::OnChange) };
        let history = revisions::record(
            &self.sets,
            &set,
            &spec.selector,
            &spec.template,
            REVISION_HASH,
            &self.revisions,
        )
        .await?;
        let hosts = self.hosts.all();
        let suits = |host: &&Arc<Host>| {
            host.status.as_ref().is_some_and(|status| status.runs_pods) && pod_spec.selects(host)
        };
        let hosts = BTreeSet::from_iter(hosts.iter().filter(suits).map(|host| host.name_any()));
        let pods = members::claim(&self.sets, &set, &spec.selector, &self.pods.all).await?;

        let (bare_hosts, delete) = plan(&set, &hosts, &pods, &history.latest, clock::now());
        let create =
            Vec::from_iter(bare_hosts.iter().take(MOST_AT_ONCE).map(|host| pod(&set, host, &history.latest)));
        let refusal = self.pods.create(&set.object_ref(&()), &create).await?;
        if !delete.is_empty() && members::is_current(&self.sets, &set).await? {
            self.pods.delete(&set.object_ref(&()), &delete).await?;
        }

        let pods = self.pods.all.controlled_by(&set.metadata);
        let now = clock::now();
        let status = status(&set, &hosts, &pods, &history.latest, now);
        if status != set.status {
            write::unless_gone(self.sets.set_status(&set.metadata, &status).await)?;
        }
        let in_use = BTreeSet::from_iter(pods.iter().map(|pod| revision_of(pod)));
        history.trim(in_use, spec.revision_history_limit, &self.revisions).await?;
        let (_, next) = members::availability(pods.iter().map(Arc::as_ref), spec.min_ready_seconds, now);
        Ok(if refusal.is_some() { Next::After(REFUSAL_PAUSE) } else { Next::at(next) })
    }
}

fn by_host(pods: &[Arc<Pod>]) -> BTreeMap<&str, Vec<&Arc<Pod>>> {
    let mut hosts: BTreeMap<&str, Vec<&Arc<Pod>>> = BTreeMap::new();
    for pod in pods {
        hosts.entry(pod.spec.node_name.as_deref().unwrap_or_default()).or_default().push(pod);
    }
    hosts
}

/// The Hosts that get a Pod, and the Pods to delete.
fn plan(
    set: &DaemonSet,
    hosts: &BTreeSet<String>,
    pods: &[Arc<Pod>],
    latest: &str,
    now: Timestamp,
) -> (Vec<String>, Vec<Arc<Pod>>) {
    let strategy = &set.spec.update_strategy;
    let is_rolling = strategy.kind == StrategyKind::RollingUpdate;
    let is_available = |pod: &Pod| members::is_available(pod, set.spec.min_ready_seconds, now);
    let on_hosts = by_host(pods);
    let pods_on = |host: &str| on_hosts.get(host).map_or(&[][..], Vec::as_slice);
    let surge = strategy.rolling_update.max_surge.share_rounded_up(hosts.len());
    let mut room = if surge > 0 {
        surge.saturating_sub(hosts.iter().filter(|host| pods_on(host).len() > 1).count())
    } else {
        let unserved = hosts.iter().filter(|host| !pods_on(host).iter().any(|pod| is_available(pod))).count();
        strategy.rolling_update.max_unavailable.share_rounded_up(hosts.len()).max(1).saturating_sub(unserved)
    };

    let is_unwanted = |pod: &&Arc<Pod>| {
        pod.is_finished() || !hosts.contains(pod.spec.node_name.as_deref().unwrap_or_default())
    };
    let mut delete =
        Vec::from_iter(pods.iter().filter(is_unwanted).filter(|pod| !pod.is_deleting()).cloned());
    let mut create = Vec::new();
    for host in hosts {
        let active = pods_on(host).iter().copied().filter(|pod| pod.is_active());
        let (mut current, old): (Vec<&Arc<Pod>>, Vec<&Arc<Pod>>) =
            active.partition(|pod| !is_rolling || revision_of(pod) == latest);
        current.sort_by_key(|pod| (!pod.is_ready(), pod.creation_timestamp()));
        delete.extend(current.iter().skip(1).map(|pod| Arc::clone(pod)));
        let is_old_needed =
            old.iter().any(|pod| is_available(pod)) && !current.first().is_some_and(|pod| is_available(pod));
        if !is_old_needed {
            delete.extend(old.iter().map(|pod| Arc::clone(pod)));
            // Without a surge, the last one must be gone.
            if current.is_empty() && (surge > 0 || pods_on(host).is_empty()) {
                create.push(host.clone());
            }
        } else if current.is_empty() && room > 0 {
            room -= 1;
            if surge > 0 {
                create.push(host.clone());
            } else {
                delete.extend(old.into_iter().cloned());
            }
        }
    }
    (create, delete)
}

fn pod(set: &DaemonSet, host: &str, revision: &str) -> Value {
    let mut pod = members::from_template(&set.spec.template, members::reference_to(set));
    pod["metadata"]["generateName"] = format!("{}-", set.name_any()).into();
    pod["metadata"]["labels"][REVISION_HASH] = revision.into();
    pod["spec"]["nodeName"] = host.into();
    let mut tolerations = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    tolerations.push(json!({"key": UNREACHABLE_TAINT, "operator": "Exists", "effect": "NoExecute"}));
    tolerations.push(json!({"key": UNSCHEDULABLE_TAINT, "operator": "Exists", "effect": "NoSchedule"}));
    pod["spec"]["tolerations"] = tolerations.into();
    pod
}

fn status(
    set: &DaemonSet,
    hosts: &BTreeSet<String>,
    pods: &[Arc<Pod>],
    latest: &str,
    now: Timestamp,
) -> DaemonSetStatus {
    let on_hosts = by_host(pods);
    let hosts_with = |test: &dyn Fn(&Pod) -> bool| {
        let has_one = |host: &&String| {
            on_hosts
                .get(host.as_str())
                .is_some_and(|pods| pods.iter().any(|pod| pod.is_active() && test(pod)))
        };
        hosts.iter().filter(has_one).count() as u32
    };
    let is_available = |pod: &Pod| members::is_available(pod, set.spec.min_ready_seconds, now);
    let number_available = hosts_with(&is_available);
    DaemonSetStatus {
        observed_generation: set.metadata.generation.unwrap_or_default(),
        desired_number_scheduled: hosts.len() as u32,
        current_number_scheduled: hosts_with(&|_| true),
        number_misscheduled: on_hosts.keys().filter(|host| !hosts.contains(**host)).count() as u32,
        number_ready: hosts_with(&Pod::is_ready),
        // During a surge, a Host counts only once its old Pod is going.
        updated_number_scheduled: hosts_with(&|_| true) - hosts_with(&|pod| revision_of(pod) != latest),
        number_available,
        number_unavailable: hosts.len() as u32 - number_available,
    }
}
