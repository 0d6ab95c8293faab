//! Marks the Pods of an unreachable Host as not ready, and deletes them once they no longer tolerate that.
//!
//! Such a Pod stays until its Host returns or is deleted, since it may still be running there.

use std::sync::Arc;

use hearth_client::write;
use hearth_types::kubernetes::scheduling::{Effect, UNREACHABLE_TAINT};
use hearth_types::kubernetes::{Condition, Pod, condition};
use hearth_types::{Host, Placement, Reason, clock};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt};

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

const DEFAULT_TOLERATION_SECONDS: i64 = 300;

struct LostPods {
    hosts: Arc<Index<Host>>,
    stored_hosts: Api<Host>,
    placements: Arc<Index<Placement>>,
    pods: Collection<Pod>,
}

pub fn add(manager: &mut Manager) {
    let lost = LostPods {
        hosts: manager.index(),
        stored_hosts: Api::all(manager.client("lost").kube()),
        placements: manager.index(),
        pods: manager.collection("lost"),
    };
    manager
        .add("lost-pods", lost)
        .on::<Host>(|this, host| {
            let placements =
                if host.is_unreachable() { this.placements.on_host(&host.name_any()) } else { Vec::new() };
            placements
                .iter()
                .filter(|placement| placement.spec.pod)
                .map(|placement| Key::of(&placement.metadata))
                .collect()
        })
        .on::<Pod>(|this, pod| Vec::from_iter(this.lost_host_of(pod).map(|_| Key::of(&pod.metadata))));
}

impl LostPods {
    fn lost_host_of(&self, pod: &Pod) -> Option<Arc<Host>> {
        let host = self.hosts.get(&Key::new("", pod.spec.node_name.as_ref()?))?;
        (host.is_unreachable() && !pod.is_finished() && !pod.waits_for_host()).then_some(host)
    }
}

impl Controller for LostPods {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(pod) = self.pods.get(&key) else { return Ok(Next::OnChange) };
        let Some(host) = self.lost_host_of(&pod) else { return Ok(Next::OnChange) };
        let Some(host) = self.stored_hosts.get_opt(&host.name_any()).await?.filter(Host::is_unreachable)
        else {
            return Ok(Next::OnChange);
        };
        let now = clock::now();
        if pod.is_ready() {
            let mut status = pod.status.clone();
            let message = format!("its host {} is unreachable", host.name_any());
            condition::set(
                &mut status.conditions,
                Condition::new("Ready", false).because(Reason::HostLost.as_str(), message),
                now,
            );
            write::unless_gone(self.pods.set_status(&pod.metadata, &status).await)?;
        }
        match end_of_toleration(&pod, &host).filter(|_| !pod.is_deleting()) {
            Some(end) if end <= now => self.pods.delete(&pod.metadata).await?,
            end => return Ok(Next::at(end)),
        }
        Ok(Next::OnChange)
    }
}

fn end_of_toleration(pod: &Pod, host: &Host) -> Option<Timestamp> {
    let seconds = match pod.spec.toleration(UNREACHABLE_TAINT, Effect::NoExecute) {
        Some(toleration) => toleration.toleration_seconds?,
        None => DEFAULT_TOLERATION_SECONDS,
    };
    let ready = host.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == "Ready")?;
    ready.last_transition_time.0.checked_add(SignedDuration::from_secs(seconds)).ok()
}
