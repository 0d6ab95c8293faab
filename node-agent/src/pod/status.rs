//! Puts what has been observed of a Pod in the words of its status, and keeps the Pod saying that.

use std::net::IpAddr;
use std::time::Duration;

use hearth_client::retry::Backoff;
use hearth_client::write;
use hearth_types::kubernetes::container::Container;
use hearth_types::kubernetes::pod_status::{Address, ContainerStatus, Phase, PodStatus, State};
use hearth_types::kubernetes::{Condition, Pod, condition};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::timeout;

use super::context::{Context, Observed};

/// A start that takes less than this is reported once, when it is over.
const QUIET_START: Duration = Duration::from_secs(1);

/// Returns once the server has the status of a Pod that is over, or no longer has the Pod.
pub async fn report(context: &Context) {
    let mut observed = context.observed.subscribe();
    let mut versions = context.latest.subscribe();
    if context.pod().status.start_time.is_none() {
        let is_ready = |observed: &Observed| {
            context
                .spec
                .containers
                .iter()
                .all(|each| observed.containers.get(&each.name).is_some_and(|status| status.ready))
        };
        let _ = timeout(QUIET_START, context.until(|observed| observed.is_over || is_ready(observed))).await;
    }
    let api = kube::Api::<Pod>::namespaced(context.node.client.kube(), &context.namespace);
    let mut backoff = Backoff::default();
    loop {
        let pod = versions.borrow_and_update().clone();
        let seen = observed.borrow_and_update().clone();
        let status = render(&pod, &seen, context.node.address, Timestamp::now());
        // What the cluster knows to have finished has finished.
        if status != pod.status && !pod.is_finished() {
            match write::status(&api, &pod.metadata, &status).await {
                Ok(_) => backoff.reset(),
                Err(kube::Error::Api(refusal)) if refusal.is_not_found() => return,
                Err(error) => {
                    if write::is_conflict(&error) {
                        match api.get_opt(&pod.name_any()).await {
                            Ok(Some(live)) if live.uid() == pod.uid() => {
                                context.latest.send_replace(live.into());
                                continue;
                            }
                            Ok(_) => return,
                            Err(_) => {}
                        }
                    } else if backoff.is_reset() {
                        tracing::warn!(
                            "cannot report on {}: {}; trying until it works",
                            pod.name_any(),
                            write::explain(&error)
                        );
                    }
                    backoff.wait().await;
                    continue;
                }
            }
        }
        if seen.is_over {
            return;
        }
        tokio::select! {
            _ = observed.changed() => {}
            _ = versions.changed() => {}
        }
    }
}

/// It keeps the conditions that others have set.
fn render(pod: &Pod, observed: &Observed, host: IpAddr, now: Timestamp) -> PodStatus {
    let spec = &pod.spec;
    let status_of = |container: &Container| {
        let unseen = || ContainerStatus {
            name: container.name.clone(),
            image: container.image.clone(),
            ..Default::default()
        };
        let mut status = observed.containers.get(&container.name).cloned().unwrap_or_else(unseen);
        if status.state == State::default() {
            let reason =
                if spec.init_containers.is_empty() { "ContainerCreating" } else { "PodInitializing" };
            status.state = State::waiting(reason, observed.obstacle.clone().unwrap_or_default());
        }
        status
    };
    let init = Vec::from_iter(spec.init_containers.iter().map(status_of));
    let mains = Vec::from_iter(spec.containers.iter().map(status_of));
    let has_run = |status: &ContainerStatus| !status.container_id.is_empty();
    let phase = if !observed.is_over {
        if mains.iter().all(has_run) { Phase::Running } else { Phase::Pending }
    } else if observed.failure.is_none() && mains.iter().all(|status| status.state.has_succeeded()) {
        Phase::Succeeded
    } else {
        Phase::Failed
    };

    let mut incomplete = Vec::new();
    for (container, status) in spec.init_containers.iter().zip(&init) {
        let is_done = if container.is_sidecar() { status.started } else { status.ready };
        if !is_done && !mains.iter().any(has_run) {
            incomplete.push(container.name.as_str());
        }
    }
    let is_ready = |name: &str| init.iter().chain(&mains).any(|status| status.name == name && status.ready);
    let unready = Vec::from_iter(
        spec.lasting_containers().map(|each| each.name.as_str()).filter(|name| !is_ready(name)),
    );
    let closed_gate = spec
        .readiness_gates
        .iter()
        .find(|gate| !condition::holds(&pod.status.conditions, &gate.condition_type));
    let readiness = |name: &str| match phase {
        Phase::Succeeded => Condition::new(name, false).because("PodCompleted", ""),
        Phase::Failed => Condition::new(name, false).because("PodFailed", ""),
        _ if unready.is_empty() => Condition::new(name, true),
        _ => Condition::new(name, false).because(
            "ContainersNotReady",
            format!("containers with unready status: [{}]", unready.join(" ")),
        ),
    };
    let mut ready = readiness("Ready");
    if let Some(gate) = closed_gate.filter(|_| ready.holds()) {
        ready = Condition::new("Ready", false).because(
            "ReadinessGatesNotReady",
            format!("the condition {:?} is not true", gate.condition_type),
        );
    }
    let mut initialised = Condition::new("Initialized", incomplete.is_empty());
    if !incomplete.is_empty() {
        initialised = initialised.because(
            "ContainersNotInitialized",
            format!("containers with incomplete status: [{}]", incomplete.join(" ")),
        );
    } else if phase == Phase::Succeeded {
        initialised = initialised.because("PodCompleted", "");
    }
    let has_sandbox =
        Condition::new("PodReadyToStartContainers", observed.address.is_some() && !observed.is_over);
    let mut conditions = pod.status.conditions.clone();
    for each in [has_sandbox, initialised, ready, readiness("ContainersReady")] {
        condition::set(&mut conditions, each, now);
    }

    let (reason, message) = observed.failure.clone().unwrap_or_default();
    PodStatus {
        phase,
        reason,
        message,
        conditions,
        host_ip: Some(host),
        host_ips: vec![Address { ip: host }],
        pod_ip: observed.address,
        pod_ips: observed.address.iter().map(|address| Address { ip: (*address).into() }).collect(),
        start_time: observed.started_at.clone().or(pod.status.start_time.clone()),
        init_container_statuses: init,
        container_statuses: mains,
        qos_class: spec.qos_class().into(),
    }
}
