//! What a Machine reserves and may use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quantity;
use crate::validation::Problems;

/// The guest daemon and a small program need about this much.
const MIN_MEMORY: u64 = 8 << 20;
/// The kernel takes no CPU quota under 1 ms in each 100 ms.
const MIN_CPU_LIMIT_MILLIS: u64 = 10;
/// A distribution's kernel needs about this much to boot.
const MIN_MICROVM_MEMORY: u64 = 128 << 20;
const MIN_MICROVM_DISK: u64 = 16 << 20;
/// Firecracker's limit.
pub const MAX_VCPUS: u64 = 32;

/// CPU, memory and disk. Amounts are written as in Kubernetes: `500m`, `2`, `256Mi`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    /// The share of CPU that is reserved. It can use more while the host has some idle. The default is 100m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// The most CPU that it may use. There is no default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_limit: Option<Quantity>,
    /// The memory that is reserved, and the most that it may use. The default is 256Mi, and 1Gi for a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// The disk space that is reserved for what it writes, and the most that it may use. The default is 1Gi, and 4Gi for a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Quantity>,
}

impl Resources {
    const DEFAULT_CPU_MILLIS: u64 = 100;

    pub(crate) fn fill_defaults(&mut self, is_sandbox: bool) {
        if is_sandbox {
            self.memory.get_or_insert(Quantity::from_bytes(1 << 30));
            self.disk.get_or_insert(Quantity::from_bytes(4 << 30));
        }
        self.cpu = Some(self.cpu());
        self.memory = Some(self.memory());
        self.disk = Some(self.disk());
    }

    /// These, with the rest from those of a Snapshot. A disk never shrinks.
    pub fn inheriting(&self, source: &Self) -> Self {
        let disk = self.disk.clone().filter(|disk| disk.bytes() > source.disk().bytes());
        Self {
            cpu: self.cpu.clone().or_else(|| source.cpu.clone()),
            cpu_limit: self.cpu_limit.clone().or_else(|| source.cpu_limit.clone()),
            memory: self.memory.clone().or_else(|| source.memory.clone()),
            disk: disk.or_else(|| source.disk.clone()),
        }
    }

    /// Whether the memory of a microVM with these fits one with the `other`.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        (self.vcpus(), self.memory(), self.disk()) == (other.vcpus(), other.memory(), other.disk())
    }

    pub fn cpu(&self) -> Quantity {
        // A ceiling below the default share lowers the share, or `cpuLimit: 50m` alone would be refused.
        let ceiling = self.cpu_limit.as_ref().map_or(u64::MAX, Quantity::millis);
        self.cpu.clone().unwrap_or_else(|| Quantity::from_millis(ceiling.min(Self::DEFAULT_CPU_MILLIS)))
    }

    /// How many processors a microVM has: the larger of `cpu` and `cpuLimit`, rounded up.
    pub fn vcpus(&self) -> u64 {
        self.cpu().millis().max(self.cpu_limit.as_ref().map_or(0, Quantity::millis)).div_ceil(1000)
    }

    pub fn memory(&self) -> Quantity {
        self.memory.clone().unwrap_or_else(|| Quantity::from_bytes(256 << 20))
    }

    pub fn disk(&self) -> Quantity {
        self.disk.clone().unwrap_or_else(|| Quantity::from_bytes(1 << 30))
    }
}

impl Resources {
    fn validate_microvm(&self, problems: &mut Problems) {
        if self.memory().bytes() < MIN_MICROVM_MEMORY {
            problems.invalid(
                "memory",
                self.memory(),
                "must be at least 128Mi for a MicroVM, whose kernel lives in it",
            );
        }
        if self.disk().bytes() < MIN_MICROVM_DISK {
            problems.invalid("disk", self.disk(), "must be at least 16Mi for a MicroVM");
        }
        if self.vcpus() > MAX_VCPUS {
            let field = if self.cpu_limit.is_some() { "cpuLimit" } else { "cpu" };
            problems.invalid(field, self.vcpus(), "must be at most 32 for a MicroVM");
        }
    }

    pub fn validate(&self, is_microvm: bool, problems: &mut Problems) {
        let cpu = self.cpu();
        let memory = self.memory();
        let disk = self.disk();
        if cpu.millis() == 0 {
            problems.invalid("cpu", &cpu, "must be at least 1m");
        }
        match &self.cpu_limit {
            Some(limit) if limit.millis() < MIN_CPU_LIMIT_MILLIS => {
                problems.invalid("cpuLimit", limit, "must be at least 10m");
            }
            Some(limit) if limit.millis() < cpu.millis() => {
                problems.invalid("cpuLimit", limit, format_args!("must be at least cpu, which is {cpu}"));
            }
            _ => {}
        }
        let hint = "a bare number counts bytes, and `m` thousandths of a byte";
        if memory.bytes() < MIN_MEMORY {
            problems.invalid("memory", &memory, format_args!("must be at least 8Mi ({hint})"));
        }
        if disk.bytes() < 1 << 20 {
            problems.invalid("disk", &disk, format_args!("must be at least 1Mi ({hint})"));
        }
        if is_microvm {
            self.validate_microvm(problems);
        }
    }
}
