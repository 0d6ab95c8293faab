//! A Service, and the EndpointSlices that say where it leads.

use std::collections::HashSet;

use hearth_store::Txn;
use hearth_types::kubernetes::service::{ServiceKind, TrafficPolicy};
use hearth_types::kubernetes::{EndpointSlice, IntOrText, Service};
use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::defaults;
use crate::admission::native::Native;
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::guards::{nodes, service_addresses};
use crate::registry::{Change, Column, NodeRequest, NodeVerdict, Resource, Rights, Strategy};
use crate::verb::Subresource;

const MOST_PORTS: usize = 100;

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["svc".into()],
        categories: vec!["all".into()],
        selectable: vec!["spec.clusterIP".into(), "spec.type".into()],
        columns: vec![
            Column::name(),
            Column::path("Type", "string", ".spec.type"),
            Column::computed("Cluster-IP", "string", |service| {
                service["spec"].get("clusterIP").cloned().unwrap_or("<none>".into())
            }),
            Column::computed("External-IP", "string", external_addresses),
            Column::computed("Port(s)", "string", ports),
            Column::age(),
        ],
        subresources: vec![Subresource::Status],
        returns_deleted: true,
        rights: Rights {
            view: &[(READ, "services"), ("get", "services/status")],
            edit: &[(WRITE, "services")],
            admin: &[],
        },
        strategy: Box::new(ServiceStrategy),
        ..Resource::native::<Service>("One lasting address and name for a set of Pods.")
    }
}

pub fn slices() -> Resource {
    Resource {
        columns: vec![
            Column::name(),
            Column::path("AddressType", "string", ".addressType"),
            Column::computed("Ports", "string", |slice| {
                joined(&slice["ports"], |port| port["port"].to_string())
            }),
            Column::computed("Endpoints", "string", |slice| {
                joined(&slice["endpoints"], |each| text(&each["addresses"][0]))
            }),
            Column::age(),
        ],
        has_generation: true,
        // Whoever writes one chooses where connections go, so only the cluster's administrators may.
        rights: Rights { view: &[(READ, "endpointslices")], edit: &[], admin: &[] },
        strategy: Box::new(SliceStrategy),
        ..Resource::native::<EndpointSlice>("Some of the addresses that a Service leads to.")
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn joined(list: &Value, show: impl Fn(&Value) -> String) -> Value {
    let shown = Vec::from_iter(list.as_array().into_iter().flatten().map(show));
    if shown.is_empty() { "<none>".into() } else { shown.join(",").into() }
}

fn external_addresses(service: &Value) -> Value {
    let given = &service["status"]["loadBalancer"]["ingress"];
    match service["spec"]["type"].as_str() {
        Some("ExternalName") => service["spec"]["externalName"].clone(),
        Some("LoadBalancer") if given.is_null() => "<pending>".into(),
        _ => joined(given, |entry| text(&entry["ip"])),
    }
}

fn ports(service: &Value) -> Value {
    joined(&service["spec"]["ports"], |port| match port.get("nodePort") {
        Some(on_hosts) => format!("{}:{on_hosts}/{}", port["port"], text(&port["protocol"])),
        None => format!("{}/{}", port["port"], text(&port["protocol"])),
    })
}

impl Native for Service {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn complete(object: &mut Value, stored: Option<&Value>) {
        let spec = &mut object["spec"];
        defaults::set(&mut spec["type"], "ClusterIP");
        let has_node_ports = spec["type"] == "NodePort" || spec["type"] == "LoadBalancer";
        let mut unwanted = Vec::new();
        if spec["type"] == "ExternalName" {
            unwanted.extend([
                "clusterIP",
                "clusterIPs",
                "ipFamilies",
                "ipFamilyPolicy",
                "internalTrafficPolicy",
            ]);
        } else {
            let earlier = stored.and_then(|stored| stored["spec"].get("clusterIP"));
            if let Some(address) = spec["clusterIPs"].get(0).or(earlier).cloned() {
                defaults::set(&mut spec["clusterIP"], address);
                spec["clusterIPs"] = json!([spec["clusterIP"]]);
            } else if let Some(address) = spec.get("clusterIP").cloned() {
                spec["clusterIPs"] = json!([address]);
            }
            defaults::set(&mut spec["ipFamilies"], json!(["IPv4"]));
            defaults::set(&mut spec["ipFamilyPolicy"], "SingleStack");
            defaults::set(&mut spec["internalTrafficPolicy"], "Cluster");
        }
        if has_node_ports {
            defaults::set(&mut spec["externalTrafficPolicy"], "Cluster");
        } else {
            unwanted.push("externalTrafficPolicy");
        }
        if spec["type"] == "LoadBalancer" {
            defaults::set(&mut spec["allocateLoadBalancerNodePorts"], true);
        } else {
            unwanted.push("allocateLoadBalancerNodePorts");
        }
        if let Some(fields) = spec.as_object_mut() {
            fields.retain(|name, _| !unwanted.contains(&name.as_str()));
        }
        if let Some(stored) = stored {
            carry_node_ports(spec, &stored["spec"], has_node_ports);
        }
    }

    fn validate(&self, _: &Value, stored: Option<&Value>, problems: &mut Problems) {
        let spec = &self.spec;
        problems.within("spec", |problems| {
            problems.labels("selector", &spec.selector);
            if spec.kind == ServiceKind::ExternalName {
                problems.name("externalName", spec.external_name.trim_end_matches('.'), name::dns_subdomain);
            } else if spec.ports.is_empty() && !spec.is_headless() {
                problems.required("ports", "only a headless Service can do without");
            }
            if !spec.cluster_ip.is_empty() && !spec.is_headless() && spec.address().is_none() {
                problems.invalid("clusterIP", &spec.cluster_ip, "must be an IPv4 address, or None");
            }
            if spec.is_headless() && spec.has_node_ports() {
                problems.invalid("clusterIP", "None", "a Service with ports on the hosts needs an address");
            }
            let earlier = stored.and_then(|stored| stored["spec"]["clusterIP"].as_str());
            if earlier.is_some_and(|earlier| !spec.cluster_ip.is_empty() && earlier != spec.cluster_ip) {
                problems.forbidden("clusterIP", "field is immutable");
            }
            if spec.internal_traffic_policy == TrafficPolicy::Local && spec.is_headless() {
                problems.forbidden(
                    "internalTrafficPolicy",
                    "a headless Service has no address that could keep traffic local",
                );
            }
            check_ports(self, problems);
        });
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({"loadBalancer": {}}));
    }
}

/// A port keeps the node port that it was given, for as long as the Service has such ports.
fn carry_node_ports(spec: &mut Value, stored: &Value, has_node_ports: bool) {
    let earlier = stored["ports"].as_array().map_or(&[][..], Vec::as_slice);
    for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
        let same = earlier.iter().find(|earlier| earlier["name"] == port["name"]);
        let Some(given) = same.and_then(|same| same.get("nodePort")) else { continue };
        if has_node_ports {
            defaults::set(&mut port["nodePort"], given.clone());
        } else if port["nodePort"] == *given
            && let Some(fields) = port.as_object_mut()
        {
            fields.remove("nodePort");
        }
    }
}

fn check_ports(service: &Service, problems: &mut Problems) {
    let spec = &service.spec;
    if !problems.at_most("ports", spec.ports.len(), MOST_PORTS) {
        return;
    }
    let mut names = HashSet::new();
    let mut numbers = HashSet::new();
    problems.each("ports", &spec.ports, |port, problems| {
        if spec.ports.len() > 1 || !port.name.is_empty() {
            problems.name("name", &port.name, name::dns_label);
        }
        if !names.insert(port.name.clone()) {
            problems.duplicate("name", &port.name);
        }
        if port.port == 0 {
            problems.invalid("port", 0, "must be from 1 to 65535");
        } else if !numbers.insert((port.port, port.protocol)) {
            problems.duplicate("port", port.port);
        }
        if matches!(port.target_port, IntOrText::Int(..=0 | 65536..)) {
            problems.invalid("targetPort", &port.target_port, "must be from 1 to 65535, or a name");
        }
        if port.node_port.is_some() && !spec.has_node_ports() {
            problems.forbidden("nodePort", "only the types NodePort and LoadBalancer have one");
        }
    });
}

struct ServiceStrategy;

impl Strategy for ServiceStrategy {
    fn authorise_node(&self, _: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        nodes::if_follows_all(request)
    }

    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        if change.changes_spec() { service_addresses::assign(txn, state, change) } else { Ok(txn) }
    }
}

impl Native for EndpointSlice {
    /// Clients that are generated from Kubernetes' schema need the list, also when it is empty.
    fn complete(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["endpoints"], json!([]));
    }

    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        problems.each("endpoints", &self.endpoints, |endpoint, problems| {
            if let Some(hostname) = &endpoint.hostname {
                problems.name("hostname", hostname, name::dns_label);
            }
        });
    }
}

struct SliceStrategy;

impl Strategy for SliceStrategy {
    fn authorise_node(&self, _: &State, request: &NodeRequest<'_>) -> NodeVerdict {
        nodes::if_follows_all(request)
    }

    /// The firewall judges a connection by the address that was dialled, so a Service must not lead out of the cluster.
    fn guard(&self, txn: Txn, _: &State, change: &mut Change<'_>) -> Result<Txn> {
        let slice = EndpointSlice::deserialize(&*change.object).map_err(ApiError::internal)?;
        let ranges = &change.settings.cluster_ranges;
        let mut problems = Problems::default();
        problems.each("endpoints", &slice.endpoints, |endpoint, problems| {
            for address in endpoint
                .addresses
                .iter()
                .filter(|address| !ranges.iter().any(|range| range.contains(*address)))
            {
                problems.invalid(
                    "addresses",
                    address,
                    "must be that of a Pod; for a server outside, use a Service of the type ExternalName",
                );
            }
        });
        problems
            .into_result()
            .map_err(|problems| ApiError::invalid(change.kind, change.key.name(), &problems))?;
        Ok(txn)
    }
}
