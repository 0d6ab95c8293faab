//! Runs a Job's Pods until enough have succeeded.
//!
//! Each result counts exactly once, whenever its Pod is deleted and whatever crashes. A finalizer keeps the Pod until the Job's
//! status lists it, and it moves from that list to the count once the finalizer is gone.

mod indexes;
mod plan;

use std::sync::Arc;

use hearth_client::write;
use hearth_types::clock;
use hearth_types::kubernetes::job::TRACKING_FINALIZER;
use hearth_types::kubernetes::{Job, Pod, controller_of};
use kube::api::{DeleteParams, Preconditions};
use kube::{Resource, ResourceExt};

use self::plan::is_tracked;
use super::members::{self, Pods, REFUSAL_PAUSE};
use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};

struct Jobs {
    jobs: Collection<Job>,
    pods: Pods,
}

/// Lets go of the Pods that no Job is left to count.
struct Strays {
    jobs: Collection<Job>,
    pods: Collection<Pod>,
}

pub fn add(manager: &mut Manager) {
    let pods = Pods { all: manager.collection("jobs"), events: manager.events() };
    let jobs = Jobs { jobs: manager.collection("jobs"), pods };
    manager
        .add("job", jobs)
        .on_each::<Job>()
        .on::<Pod>(|_, pod| Vec::from_iter(members::owner_key::<Job>(&pod.metadata)));
    let strays = Strays { jobs: manager.collection("jobs"), pods: manager.collection("jobs") };
    manager
        .add("job-strays", strays)
        .on::<Pod>(|_, pod| {
            if is_tracked(pod) && pod.is_deleting() { vec![Key::of(&pod.metadata)] } else { Vec::new() }
        })
        .on::<Job>(|this, job| {
            let pods = this.pods.controlled_by(&job.metadata);
            pods.iter().filter(|pod| pod.is_deleting()).map(|pod| Key::of(&pod.metadata)).collect()
        });
}

impl Controller for Jobs {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(job) = self.jobs.get_lasting(&key) else { return Ok(Next::OnChange) };
        let about = job.object_ref(&());
        let plan = plan::plan(&job, &self.pods.all.controlled_by(&job.metadata), clock::now());
        // First. It fails unless the Job is as we saw it, so that all below is done on the strength of the server's copy.
        if plan.status != job.status {
            self.jobs.set_status(&job.metadata, &plan.status).await?;
            match plan.status.result().filter(|_| job.status.result().is_none()) {
                Some(result) if result.name == "Complete" => {
                    self.pods.events.normal(about.clone(), "Completed", "Job completed")
                }
                Some(result) => self.pods.events.warning(about.clone(), &result.reason, &result.message),
                None => {}
            }
        } else if !plan.create.is_empty() || !plan.delete.is_empty() {
            let live = self.jobs.fetch(&key).await?;
            if live.is_none_or(|live| live.resource_version() != job.resource_version()) {
                return Ok(Next::OnChange);
            }
        }
        for pod in &plan.release {
            self.pods.all.release_and_wait(&pod.metadata, TRACKING_FINALIZER).await?;
        }
        self.pods.delete(&about, &plan.delete).await?;
        if self.pods.create(&about, &plan.create).await?.is_some() {
            return Ok(Next::After(REFUSAL_PAUSE));
        }
        if plan.is_expired {
            let preconditions = Preconditions { uid: job.uid(), resource_version: job.resource_version() };
            let params = DeleteParams::default().preconditions(preconditions);
            write::unless_gone(self.jobs.api(&key.namespace).delete(&key.name, &params).await)?;
            self.jobs.see_deleted(&job.metadata).await;
        }
        Ok(Next::at(plan.again))
    }
}

impl Controller for Strays {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(pod) = self.pods.get(&key).filter(|pod| is_tracked(pod)) else { return Ok(Next::OnChange) };
        if let Some((key, owner)) = members::owner_key::<Job>(&pod.metadata).zip(controller_of(&pod.metadata))
            && let Some(job) = self.jobs.fetch(&key).await?
            && write::may_have_uid(&job.metadata, &owner.uid)
            && job.metadata.deletion_timestamp.is_none()
        {
            return Ok(Next::OnChange);
        }
        self.pods.release_and_wait(&pod.metadata, TRACKING_FINALIZER).await?;
        Ok(Next::OnChange)
    }
}
