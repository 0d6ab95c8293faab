//! The facts about a Pod that its variables and its files can name.

use hearth_types::Quantity;
use hearth_types::kubernetes::Labels;
use hearth_types::kubernetes::container::{FieldRef, ResourceRef};
use kube::ResourceExt;

use super::context::Context;

pub fn field(context: &Context, field: &FieldRef) -> String {
    let pod = context.pod();
    let listed = |map: &Labels| {
        let lines =
            map.iter().map(|(key, value)| format!("{key}={}", serde_json::Value::from(value.as_str())));
        Vec::from_iter(lines).join("\n")
    };
    match (field.entry(), field.field_path.as_str()) {
        (Some(("metadata.labels", key)), _) => pod.labels().get(key).cloned().unwrap_or_default(),
        (Some((_, key)), _) => pod.annotations().get(key).cloned().unwrap_or_default(),
        (None, "metadata.labels") => listed(pod.labels()),
        (None, "metadata.annotations") => listed(pod.annotations()),
        (None, "metadata.name") => pod.name_any(),
        (None, "metadata.namespace") => context.namespace.clone(),
        (None, "metadata.uid") => context.uid.to_string(),
        (None, "spec.nodeName") => context.node.name.clone(),
        (None, "spec.serviceAccountName") => pod.spec.service_account_name.clone(),
        (None, "status.hostIP" | "status.hostIPs") => context.node.address.to_string(),
        (None, "status.podIP" | "status.podIPs") => {
            context.home.get().map(|home| home.slot.address.to_string()).unwrap_or_default()
        }
        (None, _) => String::new(),
    }
}

/// A limit that is not set is all that the host has. `container` is the one that asks.
pub fn resource(context: &Context, reference: &ResourceRef, container: &str) -> String {
    let name = reference.container_name.as_deref().unwrap_or(container);
    let resources = context
        .spec
        .all_containers()
        .find(|each| each.name == name)
        .map(|each| each.resources.clone())
        .unwrap_or_default();
    let host = &context.node.capacity;
    let amount = match reference.resource.split_once('.').unwrap_or_default() {
        ("requests", resource) => resources.requests.get(resource),
        (_, "cpu") => resources.limits.get("cpu").or(Some(&host.cpu)),
        (_, "memory") => resources.limits.get("memory").or(Some(&host.memory)),
        (_, resource) => resources.limits.get(resource).or(Some(&host.disk)),
    };
    let divisor =
        reference.divisor.as_ref().map(Quantity::millis).filter(|millis| *millis > 0).unwrap_or(1000);
    amount.map_or(0, Quantity::millis).div_ceil(divisor).to_string()
}
