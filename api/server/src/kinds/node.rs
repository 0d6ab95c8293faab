//! A Host as a `v1/Node`. Its labels, its annotations and `unschedulable` can be patched through this.

use std::sync::Arc;

use hearth_types::Host;
use hearth_types::kubernetes::scheduling::UNSCHEDULABLE_TAINT;
use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::names::Names;
use crate::registry::{Column, Conversion, Nature, Resource};

const DESCRIPTION: &str = "A view of the Host of the same name.";
const ONLY_SHOWN: &str = "a Node only shows the Host of the same name; only its labels, its annotations and spec.unschedulable can be patched";
/// That of the Kubernetes API which Hearth serves.
const KUBELET_VERSION: &str = "v1.34.0+hearth";

pub fn resource(hosts: Resource) -> Resource {
    Resource {
        namespaced: false,
        short_names: vec!["no".into()],
        columns: vec![
            Column::name(),
            Column::computed("Status", "string", |node| {
                let ready =
                    if node["status"]["conditions"][0]["status"] == "True" { "Ready" } else { "NotReady" };
                let cordon = if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" };
                format!("{ready}{cordon}").into()
            }),
            Column::age(),
            Column::path("Version", "string", ".status.nodeInfo.kubeletVersion"),
            Column::path("Internal-IP", "string", ".status.addresses[0].address").wide(),
            Column::path("OS-Image", "string", ".status.nodeInfo.osImage").wide(),
            Column::path("Kernel-Version", "string", ".status.nodeInfo.kernelVersion").wide(),
        ],
        nature: Nature::View(Arc::new(hosts), ONLY_SHOWN),
        conversion: Some(Box::new(FromHost)),
        ..Resource::by_messages(Names::of::<Node>(), DESCRIPTION)
    }
}

struct FromHost;

impl Conversion for FromHost {
    fn to_served(&self, stored: Value) -> Value {
        let host = Host::deserialize(&stored).unwrap_or_default();
        let room = host.capacity();
        let status = host.status.clone().unwrap_or_default();
        let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
        let is_ready = match ready {
            _ if host.is_unreachable() => "Unknown",
            Some(ready) => &ready.status,
            None => "False",
        };
        let since = ready.map(|ready| &ready.last_transition_time);
        let amounts = json!({
            "cpu": status.capacity.cpu.to_string(),
            "memory": status.capacity.memory.to_string(),
            "ephemeral-storage": status.capacity.disk.to_string(),
            "pods": room.addresses.to_string(),
        });
        let is_cordoned = host.spec.unschedulable;
        let mut addresses =
            Vec::from_iter(status.address.map(|address| json!({"type": "InternalIP", "address": address})));
        addresses.push(json!({"type": "Hostname", "address": host.metadata.name}));
        let mut node = json!({"metadata": stored["metadata"]});
        let view = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"managedFields": null},
            "spec": {
                "podCIDR": host.spec.subnet,
                "unschedulable": is_cordoned.then_some(true),
                "taints": is_cordoned.then(|| json!([{"key": UNSCHEDULABLE_TAINT, "effect": "NoSchedule"}])),
            },
            "status": {
                "capacity": amounts,
                "allocatable": amounts,
                "addresses": addresses,
                "conditions": [
                    {"type": "Ready", "status": is_ready, "lastTransitionTime": since},
                    {"type": "DiskPressure", "status": if host.has_disk_pressure() { "True" } else { "False" }},
                ],
                "nodeInfo": {
                    "architecture": status.arch,
                    "operatingSystem": status.os,
                    "osImage": status.os_image,
                    "kernelVersion": status.kernel,
                    "kubeletVersion": KUBELET_VERSION,
                    "containerRuntimeVersion": format!("hearth://{}", status.version),
                    "kubeProxyVersion": "",
                    "bootID": "",
                    "machineID": "",
                    "systemUUID": "",
                },
            },
        });
        json_patch::merge(&mut node, &view);
        node
    }

    fn write_back(&self, wanted: Value, mut host: Value) -> Result<Value> {
        let shown = self.to_served(host.clone());
        if wanted["status"] != shown["status"] || wanted["spec"]["taints"] != shown["spec"]["taints"] {
            return Err(ApiError::unprocessable(ONLY_SHOWN));
        }
        for field in ["labels", "annotations", "resourceVersion", "uid"] {
            host["metadata"][field] = wanted["metadata"][field].clone();
        }
        host["spec"]["unschedulable"] = (wanted["spec"]["unschedulable"] == true).into();
        Ok(host)
    }
}
