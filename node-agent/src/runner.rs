//! Which VMM runs a microVM, as its record has it.

use hearth_types::host::VmmName;
use serde::{Deserialize, Serialize};

/// What the ledger holds of a machine's VMM.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runner {
    pub kind: Kind,
    pub platform: String,
    pub user: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Firecracker,
    Qemu,
    Emulated,
}

impl Kind {
    pub fn name(self) -> VmmName {
        match self {
            Self::Firecracker => VmmName::Firecracker,
            Self::Qemu => VmmName::Qemu,
            Self::Emulated => VmmName::Emulated,
        }
    }
}
