//! The names and the sizes of what the containers of a Pod share.

use std::net::Ipv4Addr;

use hearth_guest::pod_folder::Layout;
use hearth_types::Quantity;
use hearth_types::kubernetes::PodSpec;
use hearth_types::kubernetes::container::Container;

use super::context::Context;
use super::names;

/// In the folder in memory: its `/dev/shm`.
pub const SHARED_MEMORY: &str = "shm";
const SHARED_MEMORY_BYTES: u64 = 64 << 20;
/// The most that a container or an `emptyDir` can write, if it names no limit. Nothing is reserved for it.
const DEFAULT_DISK_BYTES: u64 = 16 << 30;
const LEAST_DISK_BYTES: u64 = 1 << 20;

pub fn disk_bytes(limit: Option<&Quantity>) -> u64 {
    limit
        .map(Quantity::bytes)
        .filter(|bytes| *bytes > 0)
        .map_or(DEFAULT_DISK_BYTES, |bytes| bytes.max(LEAST_DISK_BYTES))
}

/// Where a volume is in the folder in memory.
pub fn volume(name: &str) -> String {
    format!("volume-{name}")
}

/// The file in that folder that a container can leave its last words in.
pub fn message_file(container: &Container) -> String {
    format!("message-{}", container.name)
}

pub fn layout(context: &Context, address: Ipv4Addr) -> Layout {
    let spec = &context.spec;
    let mut writable = vec![(SHARED_MEMORY.to_owned(), Some(SHARED_MEMORY_BYTES))];
    for each in &spec.volumes {
        if let Some(empty) = each.empty_dir.as_ref().filter(|empty| empty.medium.is_some()) {
            let own_limit = empty.size_limit.as_ref().map(Quantity::bytes).filter(|bytes| *bytes > 0);
            writable.push((volume(&each.name), own_limit.into_iter().chain(memory_limit(spec)).min()));
        }
    }
    let sysctls =
        spec.security_context.sysctls.iter().map(|sysctl| (sysctl.name.clone(), sysctl.value.clone()));
    Layout { writable, texts: names::files(&context.pod(), address), sysctls: sysctls.collect() }
}

/// If each of its containers has one. What a container leaves in memory outlasts that container's own limit.
fn memory_limit(spec: &PodSpec) -> Option<u64> {
    spec.lasting_containers().try_fold(0u64, |sum, container| {
        Some(sum.saturating_add(container.resources.limits.get("memory")?.bytes()))
    })
}
