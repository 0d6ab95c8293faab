//! The Deployment or the Job of a service.

use std::time::Duration;

use serde_json::{Value, json};

use super::container::Template;
use super::network;
use super::service::{Restart, Service};
use crate::error::Result;
use crate::marks;
use crate::plan::Life;

/// So long a new replica must stay up, before an old one goes.
const PROVING_SECONDS: u32 = 2;
const DEADLINE_SECONDS: u64 = 600;
/// For `on-failure` without a count, while others wait.
const AWAITED_RETRIES: u32 = 6;

pub fn deployment(
    service: &Service<'_>,
    template: Template,
    holds_data: bool,
    patience: Option<Duration>,
) -> Result<Value> {
    if service.restart()? == Restart::No {
        service.note("restart", "the service is started again all the same if it ends, since it is a server");
    }
    let replicas = service.replicas()?;
    let starts_first = match service.text("deploy.update_config.order") {
        Some(order) => order == "start-first",
        None => !holds_data || replicas > 1 || service.has("x-hearth.hosts"),
    };
    let strategy = if starts_first {
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})
    } else {
        json!({"type": "Recreate"})
    };
    let spec = json!({
        "replicas": replicas,
        "selector": {"matchLabels": service.selector()},
        "strategy": strategy,
        "minReadySeconds": if starts_first { PROVING_SECONDS } else { 0 },
        "progressDeadlineSeconds": (DEADLINE_SECONDS + patience.unwrap_or_default().as_secs()).min(i32::MAX as u64),
        // The Secrets of earlier versions are not kept.
        "revisionHistoryLimit": 0,
        "template": finished(service, template)?,
    });
    Ok(service.object("apps/v1", "Deployment", &service.object_name(), spec))
}

/// It is named after its spec, which cannot change.
pub fn job(service: &Service<'_>, mut template: Template, life: Life) -> Result<Value> {
    // A Job that gives up deletes a Pod that restarts in place, and its log with it. So only one that never does has those.
    let (policy, retries) = match (service.restart()?, life) {
        (Restart::Unsaid | Restart::No, _) => ("Never", 0),
        (Restart::OnFailure(Some(count)), _) => ("Never", count),
        (_, Life::Awaited) => ("Never", AWAITED_RETRIES),
        (_, Life::Lasting | Life::Unawaited) => ("OnFailure", i32::MAX as u32),
    };
    template.pod["restartPolicy"] = policy.into();
    let replicas = service.replicas()?;
    let spec = json!({"backoffLimit": retries, "completions": replicas, "parallelism": replicas, "template": finished(service, template)?});
    let mut job =
        service.object("batch/v1", "Job", &marks::hashed(&service.object_name(), spec.to_string()), spec);
    if life == Life::Unawaited {
        job["metadata"]["annotations"][marks::UNAWAITED] = "true".into();
    }
    Ok(job)
}

fn finished(
    service: &Service<'_>,
    Template { mut annotations, mut pod, container, .. }: Template,
) -> Result<Value> {
    // Its own name then leads to itself, as a server needs that listens on its name.
    if pod["hostname"].is_null() && service.replicas()? == 1 {
        pod["hostname"] = service.object_name().into();
    }
    pod["containers"] = json!([container]);
    let mut labels = service.labels();
    labels[marks::ROLE] = marks::REPLICA.into();
    for label in network::shared_labels(service) {
        labels[label] = "true".into();
    }
    annotations[marks::VERSION] = marks::hash(json!([labels, annotations, pod]).to_string()).into();
    Ok(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod}))
}
