//! What a project becomes: objects, and the order in which they may be applied.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::error::Error;

pub struct Plan {
    /// Each is after those that it needs.
    pub units: Vec<Unit>,
    pub builds: Vec<Build>,
    /// What the files ask for and Hearth does otherwise, or not at all.
    pub notes: Vec<Error>,
}

/// One service.
pub struct Unit {
    pub service: String,
    /// Where it is written.
    pub file: String,
    pub line: usize,
    pub life: Life,
    pub needs: Vec<Need>,
    /// Its claims, Secrets, name and policy. They change nothing for the version that runs, so they wait for nothing.
    pub groundwork: Vec<Value>,
    pub uploads: Vec<Upload>,
    /// A Deployment or a Job.
    pub workload: Value,
    /// What leads to it from outside. These change when the workload does.
    pub fronts: Vec<Value>,
    /// How long its healthcheck may fail at its start, if it has one.
    pub patience: Option<Duration>,
    /// Its `entrypoint` is empty, so its container has its `command` in the place of one.
    pub has_no_entrypoint: bool,
    /// `up` shows its output.
    pub is_attached: bool,
    /// The claims, Secrets and ConfigMaps that must be there already: each as its kind and name, and what to say if it is not.
    pub externals: Vec<(&'static str, String, Error)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    /// A Deployment.
    Lasting,
    /// A Job for whose success another service waits.
    Awaited,
    /// A Job that may end or run on.
    Unawaited,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub service: String,
    pub condition: Condition,
    pub is_required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Started,
    Healthy,
    Completed,
}

/// A Dockerfile to build. Services with the same `build` share one.
#[derive(Clone, Debug, PartialEq)]
pub struct Build {
    /// For its Image.
    pub name: String,
    pub context: PathBuf,
    /// Its path from the context.
    pub dockerfile: String,
    /// The Dockerfile itself, in place of that.
    pub inline: Option<String>,
    pub target: Option<String>,
    pub args: BTreeMap<String, String>,
    pub ignores_cache: bool,
    /// The first service that has it, and the key there.
    pub service: String,
    pub place: Error,
}

/// A bind that is too large for a Secret. Its archive must be sent to a Pod, which then runs `command`.
#[derive(Clone, Debug)]
pub struct Upload {
    pub claim: String,
    pub source: PathBuf,
    /// It changes when the files do.
    pub fingerprint: String,
    /// The spec of that Pod, which idles.
    pub pod: Value,
    /// Where the archive goes in it.
    pub archive: &'static str,
    pub command: Vec<String>,
    /// Why nothing else can apply it.
    pub refusal: Error,
}

impl Unit {
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.groundwork.iter().chain([&self.workload]).chain(&self.fronts)
    }
}

impl Plan {
    /// Each object once, with the first service that has it.
    pub fn objects(&self) -> Vec<(&Unit, &Value)> {
        let mut seen = HashSet::new();
        let all = self.units.iter().flat_map(|unit| unit.objects().map(move |object| (unit, object)));
        all.filter(|(_, object)| seen.insert((&object["kind"], &object["metadata"]["name"]))).collect()
    }

    pub fn unit(&self, service: &str) -> Option<&Unit> {
        self.units.iter().find(|unit| unit.service == service)
    }
}
