//! The steps of a build that are done in order, as in a Dockerfile.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::validate::command;
use crate::Digest;
use crate::machine::validate::{exactly_one, no_nul};
use crate::validation::Problems;

/// Each that runs or copies makes a layer.
pub const MAX_STEPS: usize = 100;

/// One step. Set exactly one of `run`, `copy`, `env` and `workingDir`, or only `user`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// A shell command. It runs in bash if the image has that, and at the user's home if there is no working folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// Files to add.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<CopyStep>,
    /// Variables for later steps and for Machines, each as `NAME=VALUE`. `$NAME` and `${NAME}` expand to earlier ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<String>,
    /// The working folder of later steps and of Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<String>,
    /// Who runs the command, or owns the files. By itself, it is the user of later steps and of Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Any text. With another, the step is done again, and so are those after it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cache_key: String,
}

/// Files from an archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CopyStep {
    /// A tar archive in the namespace's blob store.
    pub blob: Digest,
    /// A file in that archive, or a folder whose contents are meant.
    pub from: String,
    /// Where it goes. A relative path starts where a command would run.
    pub to: String,
    /// The mode for all of it, such as `0755`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

impl Step {
    pub(super) fn validate(&self, problems: &mut Problems) {
        let kinds =
            [self.run.is_some(), self.copy.is_some(), !self.env.is_empty(), self.working_dir.is_some()];
        if self.user.is_none() || kinds.contains(&true) {
            exactly_one("run, copy, env and workingDir", &kinds, problems);
        }
        if let Some(run) = &self.run {
            command("run", run, problems);
        }
        problems.each("env", &self.env, |variable, problems| {
            no_nul("", variable, problems);
            if variable.split_once('=').is_none_or(|(name, _)| name.is_empty()) {
                problems.invalid("", variable, "must be NAME=VALUE");
            }
        });
        for (field, text) in [("user", &self.user), ("workingDir", &self.working_dir)] {
            if let Some(text) =
                text.as_ref().filter(|text| text.is_empty() || text.contains(char::is_control))
            {
                problems.invalid(field, text, "must not be empty, or hold a control character");
            }
        }
        if let Some(copy) = &self.copy {
            no_nul("copy.from", &copy.from, problems);
            no_nul("copy.to", &copy.to, problems);
            let is_octal = |mode: &str| u16::from_str_radix(mode, 8).is_ok_and(|mode| mode <= 0o7777);
            if let Some(mode) = copy.mode.as_ref().filter(|mode| !is_octal(mode)) {
                problems.invalid("copy.mode", mode, "must be octal, such as 0755");
            }
        }
    }
}
