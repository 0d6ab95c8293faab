//! Writes the Pods that a Service selects to its EndpointSlices.

use std::collections::BTreeMap;
use std::sync::Arc;

use hearth_types::kubernetes::selector::has_all;
use hearth_types::kubernetes::service::{
    Endpoint, EndpointConditions, EndpointPort, SERVICE_NAME, ServiceKind,
};
use hearth_types::kubernetes::{EndpointSlice, Pod, Service};
use hearth_types::name;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};
use crate::workloads::members;

const MOST_ENDPOINTS: usize = 500;

struct Slices {
    services: Arc<Index<Service>>,
    pods: Arc<Index<Pod>>,
    slices: Collection<EndpointSlice>,
}

pub fn add(manager: &mut Manager) {
    let slices =
        Slices { services: manager.index(), pods: manager.index(), slices: manager.collection("services") };
    manager
        .add("endpoint-slice", slices)
        .on_each::<Service>()
        .on::<Pod>(|this, pod| {
            this.services.keys_where(&pod.namespace().unwrap_or_default(), |service| selects(service, pod))
        })
        .on::<EndpointSlice>(|_, slice| Vec::from_iter(members::owner_key::<Service>(&slice.metadata)));
}

fn has_selector(service: &Service) -> bool {
    !service.spec.selector.is_empty() && service.spec.kind != ServiceKind::ExternalName
}

fn selects(service: &Service, pod: &Pod) -> bool {
    has_selector(service) && has_all(pod.labels(), &service.spec.selector)
}

/// Whether a Service leads to a Pod that is being deleted: `Some(true)` while it may still send it new connections.
pub fn is_sent_connections(slices: &Index<EndpointSlice>, pod: &Pod) -> Option<bool> {
    let mut ours = slices.within(&pod.namespace().unwrap_or_default());
    ours.retain(|slice| members::owner_key::<Service>(&slice.metadata).is_some());
    let is_it = |endpoint: &&Endpoint| {
        endpoint.target_ref.as_ref().is_some_and(|target| target.uid == pod.metadata.uid)
    };
    let endpoints = ours.iter().flat_map(|slice| &slice.endpoints).filter(is_it);
    endpoints.map(|endpoint| !endpoint.conditions.terminating).max()
}

impl Controller for Slices {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(service) = self.services.get(&key) else { return Ok(Next::OnChange) };
        let mut stored = self.slices.controlled_by(&service.metadata);
        if service.metadata.deletion_timestamp.is_some() && stored.is_empty() {
            return Ok(Next::OnChange);
        }
        let labels = labels_of_slices(&service);
        for (name, ports, endpoints) in plan(&service, &self.pods.within(&key.namespace)) {
            let mut content = json!({"addressType": "IPv4", "ports": ports, "endpoints": endpoints});
            content["metadata"]["labels"] = json!(labels);
            match stored.iter().position(|slice| slice.name_any() == name).map(|place| stored.remove(place)) {
                Some(slice)
                    if slice.ports == ports && slice.endpoints == endpoints && *slice.labels() == labels => {}
                Some(slice) => {
                    for dropped in slice.labels().keys().filter(|key| !labels.contains_key(*key)) {
                        content["metadata"]["labels"][dropped] = Value::Null;
                    }
                    self.slices.merge(&slice.metadata, content).await?;
                }
                None => {
                    let mut slice = content;
                    slice["metadata"]["name"] = name.into();
                    slice["metadata"]["ownerReferences"] = json!([members::reference_to(&*service)]);
                    self.slices.create_from(&key.namespace, &slice).await?;
                }
            }
        }
        for slice in stored {
            self.slices.delete(&slice.metadata).await?;
        }
        Ok(Next::OnChange)
    }
}

fn labels_of_slices(service: &Service) -> BTreeMap<String, String> {
    let mut labels = service.labels().clone();
    labels.insert(SERVICE_NAME.into(), service.name_any());
    labels.insert("endpointslice.kubernetes.io/managed-by".into(), "endpointslice-controller.k8s.io".into());
    labels
}

/// Each slice, with its name. A named port can be another number in each Pod, and a slice has one set of numbers.
fn plan(service: &Service, pods: &[Arc<Pod>]) -> Vec<(String, Vec<EndpointPort>, Vec<Endpoint>)> {
    let mut groups: BTreeMap<Vec<EndpointPort>, Vec<Endpoint>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| selects(service, pod) && !pod.is_finished()) {
        if let Some(endpoint) = endpoint(service, pod) {
            groups.entry(ports(service, pod)).or_default().push(endpoint);
        }
    }
    let name = |text: String| {
        name::derive(&service.name_any(), &members::short_hash(&format!("{:?}{text}", service.uid()), 5))
    };
    if groups.is_empty() && has_selector(service) {
        return vec![(name("0/0".into()), Vec::new(), Vec::new())];
    }
    let mut slices = Vec::new();
    for (group, (ports, endpoints)) in groups.iter().enumerate() {
        for (part, some) in endpoints.chunks(MOST_ENDPOINTS).enumerate() {
            slices.push((name(format!("{group}/{part}")), ports.clone(), some.to_vec()));
        }
    }
    slices
}

fn ports(service: &Service, pod: &Pod) -> Vec<EndpointPort> {
    let resolved = service.spec.ports.iter().filter_map(|port| {
        Some(EndpointPort {
            name: port.name.clone(),
            protocol: port.protocol,
            port: pod.spec.port_number(&port.target_port, port.protocol)?,
            app_protocol: port.app_protocol.clone(),
        })
    });
    resolved.collect()
}

fn endpoint(service: &Service, pod: &Pod) -> Option<Endpoint> {
    let serving = pod.is_ready();
    let terminating = pod.is_deleting();
    let ready = service.spec.publish_not_ready_addresses || (serving && !terminating);
    Some(Endpoint {
        addresses: vec![pod.address()?],
        conditions: EndpointConditions { ready, serving, terminating },
        hostname: pod.spec.hostname.clone().filter(|_| pod.spec.subdomain == service.metadata.name),
        node_name: pod.spec.node_name.clone(),
        target_ref: Some(ObjectReference {
            api_version: None,
            resource_version: None,
            ..pod.object_ref(&())
        }),
    })
}
