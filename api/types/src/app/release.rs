//! A command that must succeed before a new revision of an App gets any replica.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;
use crate::machine::{MachineSpec, MachineTemplate};
use crate::validation::Problems;

const DEFAULT_DEADLINE_SECONDS: u64 = 1800;

/// A command, such as a migration, that runs once for each new revision, with its image and variables. No replica rolls
/// until it has succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    /// The program and its arguments, as in the template's `command`.
    pub command: Vec<String>,
    /// It is stopped, and has failed, after this long. The default is 30m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Duration>,
}

impl Release {
    pub fn deadline(&self) -> Duration {
        self.deadline.clone().unwrap_or(Duration::from_secs(DEFAULT_DEADLINE_SECONDS))
    }

    pub(super) fn validate(&self, template: &MachineTemplate, problems: &mut Problems) {
        if self.command.is_empty() {
            problems.required("command", "name the program to run");
        }
        if self.command.iter().any(|word| word.contains('\0')) {
            problems.forbidden("command", "must not hold a NUL");
        }
        if template.spec.snapshot_ref.is_some() {
            problems.forbidden("command", "a Machine from a Snapshot runs no other command than that has");
        }
        if let Some(mount) = template.spec.volumes.iter().find(|mount| !mount.admits_others()) {
            let why = "has one writer, and the old version has it; mount it as `shared`, or migrate in the App's own command";
            problems.forbidden("command", format_args!("the Volume {} {why}", mount.name));
        }
        problems.at_least_a_second("deadline", self.deadline.as_ref());
    }
}

/// What a replica has, for a Machine that runs another command once and serves nothing.
pub fn one_off(replica: &MachineSpec, command: Vec<String>) -> MachineSpec {
    MachineSpec {
        command,
        args: Vec::new(),
        port: None,
        readiness: None,
        liveness: None,
        restart: None,
        expose: None,
        lifetime: Default::default(),
        ..replica.clone()
    }
}
