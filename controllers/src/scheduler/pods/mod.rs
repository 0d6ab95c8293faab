//! Gives each Pod a Placement, and takes it away when the Pod or its Host goes.

mod fit;
mod neighbours;
pub mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::kubernetes::pod::SCHEDULED;
use hearth_types::kubernetes::pod_status::Phase;
use hearth_types::kubernetes::{Claim, Condition, EndpointSlice, Pod, condition};
use hearth_types::labels::{MACHINE_FINALIZER, PLACEMENT_FINALIZER};
use hearth_types::{Host, Placement, Reason, clock};
use kube::{Api, Resource, ResourceExt, Result};
use serde_json::json;

use self::plan::Step;
use crate::framework::{Collection, Index, Key, Manager, Next};
use crate::services::network_policy::Policies;

/// How long the hosts get to take an endpoint out of their rules, before its Pod is told to stop.
const ENDPOINT_MARGIN: Duration = Duration::from_secs(1);
const ENDPOINT_CHECK: Duration = Duration::from_millis(50);

pub struct Pods {
    pub all: Collection<Pod>,
    claims: Arc<Index<Claim>>,
    slices: Arc<Index<EndpointSlice>>,
    policies: Policies,
    placements: Collection<Placement>,
    hosts: Api<Host>,
    events: Recorder,
}

impl Pods {
    pub fn new(manager: &mut Manager, events: Recorder) -> Self {
        Self {
            all: manager.collection("scheduler"),
            claims: manager.index(),
            slices: manager.index(),
            policies: Policies::new(manager),
            placements: manager.collection("scheduler"),
            hosts: Api::all(manager.client("scheduler").kube()),
            events,
        }
    }

    pub async fn place(&self, pod: &Pod, placement: Placement) -> Result<Placement> {
        let namespace = pod.namespace().unwrap_or_default();
        let placement = self.placements.api(&namespace).create(&Default::default(), &placement).await?;
        let message =
            format!("Successfully assigned {namespace}/{} to {}", pod.name_any(), placement.spec.host);
        self.events.normal(pod.object_ref(&()), "Scheduled", message);
        Ok(placement)
    }

    pub async fn take(&self, key: &Key, step: Step) -> Result<Next> {
        match step {
            Step::Rest | Step::Place { .. } => {}
            Step::Explain { pod, condition } => {
                let mut status = pod.status.clone();
                let message = condition.message.clone();
                condition::set(&mut status.conditions, condition, clock::now());
                write::unless_gone(self.all.set_status(&pod.metadata, &status).await)?;
                self.events.warning(pod.object_ref(&()), "FailedScheduling", message);
            }
            Step::AwaitEndpoints => return Ok(Next::After(ENDPOINT_CHECK)),
            Step::Withdraw { placement, was_endpoint } => {
                if was_endpoint {
                    tokio::time::sleep(ENDPOINT_MARGIN).await;
                }
                self.placements.delete(&placement).await?;
            }
            Step::WithdrawIfOrphaned { placement, pod_uid } => {
                let live = self.all.api(&key.namespace).get_metadata_opt(&key.name).await?;
                if live.is_none_or(|live| !write::may_have_uid(&live.metadata, &pod_uid)) {
                    self.placements.delete(&placement).await?;
                }
            }
            Step::LowerClaim(placement) => {
                let lowered =
                    json!({"spec": {"claim": {"cpu": "0", "memory": "0", "disk": "0"}, "volumes": null}});
                write::unless_gone(self.placements.merge(&placement, lowered).await)?;
            }
            Step::Release(pod) if !self.has_placement(key, &pod).await? => {
                self.all.release_and_wait(&pod.metadata, MACHINE_FINALIZER).await?;
            }
            Step::Fail(pod) if !self.has_placement(key, &pod).await? => {
                self.fail(&pod, Reason::PlacementDeleted, "its Placement was deleted".into()).await?;
            }
            // The watch is about to show that Placement.
            Step::Release(_) | Step::Fail(_) => {}
            Step::Abandon => self.abandon(key).await?,
        }
        Ok(Next::OnChange)
    }

    async fn has_placement(&self, key: &Key, pod: &Pod) -> Result<bool> {
        let placement = self.placements.fetch(key).await?;
        Ok(placement.is_some_and(|placement| Some(&placement.spec.machine_uid) == pod.metadata.uid.as_ref()))
    }

    async fn fail(&self, pod: &Pod, reason: Reason, message: String) -> Result<()> {
        let mut status = pod.status.clone();
        status.phase = Phase::Failed;
        status.reason = reason.to_string();
        status.message = message.clone();
        condition::set(
            &mut status.conditions,
            Condition::new("Ready", false).because("PodFailed", ""),
            clock::now(),
        );
        write::unless_gone(self.all.set_status(&pod.metadata, &status).await)?;
        self.events.warning(pod.object_ref(&()), reason.as_str(), message);
        Ok(())
    }

    /// Nobody is left to tear the Pod down, so its Placement goes without a report.
    async fn abandon(&self, key: &Key) -> Result<()> {
        let Some(placement) = self.placements.fetch(key).await?.filter(|placement| placement.spec.pod) else {
            return Ok(());
        };
        let spec = &placement.spec;
        let host = self.hosts.get_metadata_opt(&spec.host).await?;
        if host.is_some_and(|host| write::may_have_uid(&host.metadata, &spec.host_uid)) {
            return Ok(());
        }
        let pod =
            self.all.fetch(key).await?.filter(|pod| pod.metadata.uid.as_ref() == Some(&spec.machine_uid));
        if let Some(pod) =
            pod.filter(|pod| !pod.is_finished() && condition::holds(&pod.status.conditions, SCHEDULED))
        {
            self.fail(&pod, Reason::HostDeleted, format!("its Host {} was deleted", spec.host)).await?;
        }
        self.placements.delete(&placement.metadata).await?;
        match self.placements.fetch(key).await?.filter(|left| left.uid() == placement.uid()) {
            Some(left) => self.placements.release(&left.metadata, PLACEMENT_FINALIZER).await,
            None => Ok(()),
        }
    }
}
