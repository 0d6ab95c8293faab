//! What becomes of a project's ports once its services run.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hearth_client::Error;
use hearth_compose::{Plan, Unit};
use hearth_types::kubernetes::selector::has_all;
use hearth_types::kubernetes::service::{SERVICE_NAME, ServiceKind};
use hearth_types::kubernetes::{EndpointSlice, Pod, Service};
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;

use super::stack::Stack;
use crate::output::Coded;

/// A port that another has never opens.
const PATIENCE: Duration = Duration::from_secs(3);
const CHECK_INTERVAL: Duration = Duration::from_millis(25);

/// Waits until each Service of the project leads to its ready Pods, which comes a moment after they are ready.
pub async fn until_forwarded(stack: &Stack) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        match are_forwarded(stack).await {
            Ok(false) => tokio::time::sleep(CHECK_INTERVAL).await,
            Ok(true) => break,
            // One who may not read those goes without.
            Err(error) if matches!(error.downcast_ref(), Some(Error::Refused { status: 403, .. })) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn are_forwarded(stack: &Stack) -> Result<bool> {
    let services: Vec<Service> = stack.list().await?;
    let slices: Vec<EndpointSlice> = stack.list().await?;
    let mut pods: Vec<Pod> = stack.list().await?;
    pods.retain(|pod| pod.is_ready() && !pod.is_deleting());
    Ok(services.iter().all(|service| is_forwarded(service, &slices, &pods)))
}

fn is_forwarded(service: &Service, slices: &[EndpointSlice], ready: &[Pod]) -> bool {
    if service.spec.kind == ServiceKind::LoadBalancer && !service.is_balanced() {
        return false;
    }
    let own =
        slices.iter().filter(|slice| slice.labels().get(SERVICE_NAME) == service.metadata.name.as_ref());
    let endpoints = own.flat_map(|slice| &slice.endpoints).filter(|endpoint| endpoint.conditions.ready);
    let names = Vec::from_iter(endpoints.filter_map(|endpoint| endpoint.target_ref.as_ref()?.name.clone()));
    let selector = &service.spec.selector;
    let mut selected = ready.iter().filter(|pod| !selector.is_empty() && has_all(pod.labels(), selector));
    selected.all(|pod| names.contains(&pod.name_any()))
}

/// Only a host knows that another program has one of its ports.
pub async fn require_free(stack: &Stack, plan: &Plan, since: Timestamp) -> Result<()> {
    let Ok(events) = stack.api::<Event>().list(&ListParams::default().fields("reason=PortTaken")).await
    else {
        return Ok(());
    };
    let is_fresh = |event: &&Event| {
        event.last_timestamp.as_ref().is_some_and(|last| last.0.as_second() >= since.as_second())
    };
    for event in events.iter().filter(is_fresh) {
        let is_about = |unit: &&Unit| {
            unit.fronts
                .iter()
                .any(|front| front["metadata"]["name"].as_str() == event.involved_object.name.as_deref())
        };
        if let Some(unit) = plan.units.iter().find(is_about) {
            let why = event.message.as_deref().unwrap_or_default();
            bail!(Coded(
                "failed",
                format!("{}:{}: services.{}.ports: {why}", unit.file, unit.line, unit.service)
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_service_forwards_once_it_has_its_port_and_each_ready_pod_of_its_own() {
        let spec = json!({"type": "LoadBalancer", "selector": {"app": "web"}});
        let mut service: Service = from_value(json!({"metadata": {"name": "web"}, "spec": spec})).unwrap();
        let pod = |app| from_value(json!({"metadata": {"name": app, "labels": {"app": app}}})).unwrap();
        let pods: [Pod; 2] = [pod("web"), pod("db")];
        let slice = |service: &str, is_ready: bool| -> EndpointSlice {
            let endpoint = json!({"conditions": {"ready": is_ready}, "targetRef": {"name": "web"}});
            from_value(json!({"metadata": {"labels": {SERVICE_NAME: service}}, "endpoints": [endpoint]}))
                .unwrap()
        };
        assert!(!is_forwarded(&service, &[slice("web", true)], &pods));
        service.status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        assert!(is_forwarded(&service, &[slice("web", true)], &pods));
        assert!(!is_forwarded(&service, &[slice("web", false), slice("other", true)], &pods));
    }
}
