//! What this computer is and has.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use hearth_types::host::{Capacity, Vmm, VmmName};
use hearth_types::machine::Isolation;
use hearth_types::{HostStatus, Quantity, labels, name};
use oci_spec::image::{Arch, Os};

use crate::Config;

pub struct Facts {
    pub labels: BTreeMap<String, String>,
    /// Without conditions.
    pub status: HostStatus,
}

impl Facts {
    pub fn discover(config: &Config, port: u16, tunnel_key: Option<String>) -> Result<Self> {
        let cpus = std::thread::available_parallelism().context("cannot count the processors")?.get() as u64;
        let system = rustix::system::sysinfo();
        let memory = system.totalram as u64 * u64::from(system.mem_unit);
        let disk = hearth_disk::Space::of(&config.folder).context("cannot measure the disk")?.total_bytes;
        let os = Os::default().to_string();
        let arch = Arch::default().to_string();
        let mut labels =
            BTreeMap::from([(labels::OS.into(), os.clone()), (labels::ARCH.into(), arch.clone())]);
        if name::label_value(&config.name).is_ok() {
            labels.insert(labels::HOSTNAME.into(), config.name.clone());
        }
        let status = HostStatus {
            capacity: Capacity {
                cpu: config
                    .cpu
                    .clone()
                    .unwrap_or_else(|| Quantity::from_millis(cpus * 1000 - kept_millis(cpus))),
                memory: config.memory.clone().unwrap_or_else(|| rounded(memory - kept_memory(memory))),
                disk: config.disk.clone().unwrap_or_else(|| rounded(disk - kept_disk(disk))),
            },
            tunnel_key,
            address: Some(config.advertise),
            endpoint: Some((config.advertise, port).into()),
            os,
            arch,
            os_image: distribution(),
            kernel: crate::linux::release(),
            runs_pods: true,
            copies_volumes: true,
            version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        };
        Ok(Self { labels, status })
    }

    pub fn set_isolations(&mut self, has_containers: bool, vmm: Vmm) {
        self.status.isolations.clear();
        if has_containers {
            self.status.isolations.push(Isolation::Container);
        }
        if !matches!(vmm.name, VmmName::None | VmmName::Checking) {
            self.status.isolations.push(Isolation::MicroVM);
        }
        self.status.vmm = vmm;
    }
}

/// What the host keeps of its processors for itself and for Hearth.
fn kept_millis(cpus: u64) -> u64 {
    90 + 10 * cpus
}

fn kept_memory(total: u64) -> u64 {
    (total / 20).clamp(256 << 20, 4 << 30).min(total / 2)
}

/// For images, logs, the store, and the journals and tables of machines' filesystems.
fn kept_disk(total: u64) -> u64 {
    total / 10
}

/// Down to whole GiB when that is a small part of it, and otherwise to whole MiB.
fn rounded(bytes: u64) -> Quantity {
    let unit = if bytes >= 16 << 30 { 1 << 30 } else { 1 << 20 };
    Quantity::from_bytes(bytes - bytes % unit)
}

fn distribution() -> String {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))
        .unwrap_or("Linux")
        .trim_matches('"')
        .into()
}

/// The name that the agent in `folder` has had so far, or else one made from the computer's host name.
pub fn default_name(folder: &Path) -> String {
    match fs::read_to_string(folder.join(super::NAME_FILE)) {
        Ok(name) if !name.trim().is_empty() => name.trim().into(),
        _ => as_dns_name(&rustix::system::uname().nodename().to_string_lossy()),
    }
}

fn as_dns_name(hostname: &str) -> String {
    let cleaned =
        hostname.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    let parts: Vec<&str> =
        cleaned.split('.').map(|part| part.trim_matches('-')).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { "host".into() } else { parts.join(".") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_gives_a_valid_name() {
        let cases = [
            ("Ada's_Laptop.local.", "ada-s-laptop.local"),
            ("(none)", "none"),
            ("", "host"),
            ("db-1", "db-1"),
        ];
        for (hostname, expected) in cases {
            assert_eq!(as_dns_name(hostname), expected);
        }
    }
}
