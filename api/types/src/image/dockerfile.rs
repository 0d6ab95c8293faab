//! The Dockerfile that an Image is built from.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits;
use crate::machine::validate::no_nul;
use crate::validation::Problems;

/// A Dockerfile, whose context is the Image's `source`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dockerfile {
    /// Where it is in the source. The default is `Dockerfile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The Dockerfile itself, in place of `path`. With it, an uploaded source is taken whole, whatever `.dockerignore` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The stage to build. The default is the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Values for its `ARG` instructions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub args: BTreeMap<String, String>,
}

impl Dockerfile {
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or("Dockerfile")
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        if let Some(path) = &self.path {
            no_nul("path", path, problems);
            if path.is_empty() || Path::new(path).components().any(|part| part == Component::ParentDir) {
                problems.invalid("path", path, "must be a file of the source, without '..'");
            }
        }
        if let Some(text) = &self.text {
            no_nul("text", text, problems);
            if self.path.is_some() {
                problems.forbidden("text", "cannot be used together with `path`");
            }
            if text.len() > limits::BUILD_FILE_BYTES {
                problems.forbidden("text", "is larger than the limit of 64 KiB");
            }
        }
        if problems.at_most("args", self.args.len(), limits::LIST_ENTRIES) {
            for (name, value) in &self.args {
                no_nul("args", value, problems);
                if name.is_empty() || name.contains(['=', '\0']) {
                    problems.invalid("args", name, "must be a name without '='");
                }
            }
        }
    }
}
