//! The Volume kind: a disk on one host that outlives Machines.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::{BackupPolicy, BackupStatus};
use crate::condition::Condition;
use crate::machine::Isolation;
use crate::placement::Load;
use crate::transfer::{Source, Transfer};
use crate::validation::Problems;
use crate::{Host, Outcome, Quantity, Reason};

/// A filesystem with a journal needs about this much.
pub const MIN_BYTES: u64 = 16 << 20;

/// An annotation of a new Volume: it is not to start empty, but waits for a restore or an import.
pub const AWAITS_DATA: &str = "hearth.dev/awaits-data";

/// How large it is, and how it is backed up.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Volume",
    doc = "A disk that is made on the host of its first Machine, and outlives it. One Machine at a time has it.",
    namespaced,
    status = "VolumeStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "hearth",
    selectable = ".status.host",
    printcolumn = r#"{"name":"Size","type":"string","jsonPath":".spec.size"}"#,
    printcolumn = r#"{"name":"Used","type":"string","jsonPath":".status.used"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Machine","type":"string","jsonPath":".status.machine"}"#,
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".status.host"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Backup","type":"date","priority":1,"jsonPath":".status.backup.lastSucceededAt"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSpec {
    /// What is reserved on its host, and the most that it holds. It can grow, which a Machine sees
    /// when it next starts.
    pub size: Quantity,
    /// When it is backed up, and which backups are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupPolicy>,
}

/// Where it is, and who has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The Host that has it, and so gets every Machine that names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// That of its first Machine. It is a folder for containers and a disk for microVMs, so no other can have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    /// The Machine that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// About how much of its host's disk it takes up. It is set once the Volume has been made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<Quantity>,
    /// Its host has had its data, and no longer finds that.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub missing: bool,
    /// It has no data, and must not start empty. No Machine gets it before a restore, an import or a reset.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub awaits_data: bool,
    /// How its backups have gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupStatus>,
    /// The restore, move or reset that is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
    /// Why the last of those has failed, if it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer_error: Option<String>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl VolumeSpec {
    pub fn validate(&self, stored: Option<&Self>, problems: &mut Problems) {
        if let Some(backup) = &self.backup {
            problems.within("backup", |problems| backup.validate(problems));
        }
        if self.size.bytes() < MIN_BYTES {
            problems.invalid("size", &self.size, "must be at least 16Mi (a bare number counts bytes)");
        } else if let Some(stored) = stored.filter(|stored| stored.size.bytes() > self.size.bytes()) {
            problems.invalid(
                "size",
                &self.size,
                format_args!("cannot shrink from {}; copy its files to a new Volume", stored.size),
            );
        }
    }
}

impl Volume {
    pub fn host(&self) -> Option<&str> {
        self.status.as_ref()?.host.as_deref()
    }

    pub fn transfer(&self) -> Option<&Transfer> {
        self.status.as_ref()?.transfer.as_ref()
    }

    /// Whether a host has made it, wherever that is now.
    pub fn was_made(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.host.is_some() && status.used.is_some())
    }

    pub fn awaits_data(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.awaits_data)
    }

    /// Whether it has had data that is now out of reach. `host` is the Host that it is on, if that exists.
    pub fn is_lost(&self, host: Option<&Host>) -> bool {
        self.loss(host).is_some() || self.status.as_ref().is_some_and(|status| status.missing)
    }

    /// Why no Machine is given it for now, if that is so.
    pub fn withheld(&self) -> Option<Outcome> {
        let name = self.name_any();
        let has_no_data = self.status.as_ref().is_some_and(|status| status.awaits_data || status.missing);
        match self.transfer() {
            Some(transfer) if transfer.excludes_machines() || has_no_data => {
                let done = match transfer.request.source {
                    Source::Move => "moved",
                    Source::Backup | Source::Deleted => "restored",
                    Source::Empty => "reset",
                };
                Some(Outcome::reconciling(
                    Reason::WaitingForVolume,
                    format!("the Volume {name} is being {done}"),
                ))
            }
            _ if self.awaits_data() => Some(Outcome::stalled(
                Reason::VolumeMissing,
                format!(
                    "the Volume {name} has no data, and does not start empty unasked; {}",
                    ways_out(&name)
                ),
            )),
            _ => None,
        }
    }

    /// What is reserved for it on its host.
    pub fn load(&self) -> Load {
        if self.is_of_claim() { Load::default() } else { Load::of_volume(&self.spec.size) }
    }

    pub fn is_of_claim(&self) -> bool {
        self.labels().contains_key(crate::labels::OF_CLAIM)
    }

    /// The finalizers of other programs. Its data is erased only once they have all let go.
    pub fn held_by_others(&self) -> Vec<&str> {
        let finalizers = self.metadata.finalizers.iter().flatten().map(String::as_str);
        finalizers.filter(|name| *name != crate::labels::VOLUME_FINALIZER).collect()
    }

    /// Why it is out of reach, if it is. `host` is the Host that it is on, if that exists.
    pub fn loss(&self, host: Option<&Host>) -> Option<Outcome> {
        let state = match host {
            Some(host) if host.is_ready() => return None,
            Some(_) => "does not answer",
            None => "was deleted",
        };
        let name = self.name_any();
        let host = self.host()?;
        let advice = format!("start Hearth there again or, once that Host is deleted, {}", ways_out(&name));
        Some(Outcome::stalled(
            Reason::VolumeHostLost,
            format!("the Volume {name} is on the host {host}, which {state}; {advice}"),
        ))
    }
}

/// What a person can do about a Volume whose data is gone.
pub fn ways_out(name: &str) -> String {
    format!(
        "use `hearth volume restore {name} --backup latest`, or `hearth volume reset {name}` to start empty"
    )
}
