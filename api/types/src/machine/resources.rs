//! What a Machine reserves and may use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quantity;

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
    /// The disk space that is reserved for what it writes. The default is 1Gi, and 4Gi for a sandbox.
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
