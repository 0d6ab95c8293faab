//! How an App goes from one template to the next, and which it has had.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::{MachineTemplate, Restart};
use crate::validation::Problems;
use crate::{Duration, labels};

const DEFAULT_SURGE_PERCENT: usize = 25;
const DEFAULT_DEADLINE_SECONDS: u64 = 600;
const DEFAULT_MIN_READY_SECONDS: u64 = 5;
const DEFAULT_CANARY_PERCENT: u8 = 10;
const MOST_CANARY_PERCENT: u8 = 50;
const DEFAULT_CANARY_SECONDS: u64 = 300;

/// A number of Machines, or a share of `replicas` such as `25%`.
pub type Amount = k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// How new Machines replace the old.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// How many Machines there may be beyond `replicas`. A percentage is rounded up. The default is 25%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<Amount>,
    /// How many fewer than `replicas` may be ready. A percentage is rounded down. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<Amount>,
    /// How long a new version must stay ready, with no restart, before old Machines go. It serves meanwhile. The default is 5s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_ready: Option<Duration>,
    /// After this long an unfinished rollout is Stalled. It goes on all the same. The default is 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Duration>,
    /// Send a share of the requests to a new version first, and give that up if it fails more often than the old one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
}

/// The trial of a new version on a share of the gateway's requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Canary {
    /// Its share, from 1 to 50. The default is 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<u8>,
    /// How long the trial lasts. The default is 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Duration>,
}

impl Canary {
    pub fn percent(&self) -> u8 {
        self.percent.unwrap_or(DEFAULT_CANARY_PERCENT)
    }

    pub fn duration(&self) -> Duration {
        self.duration.clone().unwrap_or(Duration::from_secs(DEFAULT_CANARY_SECONDS))
    }
}

/// Something that a revision has to pass before it replaces the old Machines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Check {
    /// How it stands.
    pub verdict: Verdict,
    /// For a release step: the Task that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// What was seen.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    #[default]
    Pending,
    Passed,
    Failed,
}

impl Check {
    pub fn ended(verdict: Verdict, message: String) -> Self {
        Self { verdict, task: None, message }
    }
}

/// One template that an App has had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    /// It counts up from 1. A template that comes back gets a new one.
    pub number: u64,
    /// The label `hearth.dev/template` of its Machines.
    pub hash: String,
    /// When its rollout began.
    pub started_at: Time,
    /// Whether all of the App's Machines have been ready with it, and it has proved itself.
    pub completed: bool,
    /// The template.
    pub template: MachineTemplate,
    /// The App's `suspendAfterIdle`, which its Machines have too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend_after_idle: Option<Duration>,
    /// What the tag in its `image` stood for when its first Machine started. All of its Machines run that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<String>,
    /// Why an App with a Volume gave it up, and went back to the last one that completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Its release step, if it has had to pass one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Check>,
    /// Its trial on a share of the requests, if it has had to pass one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Check>,
    /// Why it was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The Git commit that brought it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl Revision {
    /// Whether it has passed all that it has to.
    pub fn is_cleared(&self) -> bool {
        self.release.iter().chain(&self.canary).all(|check| check.verdict == Verdict::Passed)
    }

    /// Its template as an App's spec would have it.
    pub fn declared(&self) -> MachineTemplate {
        without_inputs(&self.template)
    }

    /// Whether it means the same as these fields of an App's spec, whatever its Secrets and ConfigMaps held.
    pub fn is_declared_as(&self, template: &MachineTemplate, suspend_after_idle: &Option<Duration>) -> bool {
        self.suspend_after_idle == *suspend_after_idle
            && self.declared().means_the_same_as(&without_inputs(template), Restart::Always)
    }
}

fn without_inputs(template: &MachineTemplate) -> MachineTemplate {
    let mut template = template.clone();
    template.annotations.remove(labels::INPUTS);
    template
}

/// In hundredths of a Machine. `None` if it is malformed.
fn hundredths(amount: &Amount, replicas: usize) -> Option<usize> {
    let count = |text: &str| text.trim().parse::<u16>().ok().map(usize::from);
    match amount {
        Amount::Int(number) => usize::try_from(*number).ok()?.checked_mul(100),
        Amount::String(text) => match text.strip_suffix('%') {
            Some(percent) => count(percent).map(|percent| percent * replicas),
            None => count(text).map(|count| count * 100),
        },
    }
}

impl Rollout {
    /// How many Machines there may be too many, and how many too few. They are never both 0.
    pub fn leeway(&self, replicas: usize) -> (usize, usize) {
        let of = |amount: &Option<Amount>| hundredths(amount.as_ref()?, replicas);
        let surge = of(&self.max_surge).unwrap_or(DEFAULT_SURGE_PERCENT * replicas).div_ceil(100);
        (surge, (of(&self.max_unavailable).unwrap_or(0) / 100).max(usize::from(surge == 0)))
    }

    pub fn min_ready(&self) -> Duration {
        self.min_ready.clone().unwrap_or(Duration::from_secs(DEFAULT_MIN_READY_SECONDS))
    }

    pub fn deadline(&self) -> Duration {
        self.deadline.clone().unwrap_or(Duration::from_secs(DEFAULT_DEADLINE_SECONDS))
    }

    pub(super) fn validate(&self, problems: &mut Problems) {
        for (field, amount) in [("maxSurge", &self.max_surge), ("maxUnavailable", &self.max_unavailable)] {
            if let Some(amount) = amount.as_ref().filter(|amount| hundredths(amount, 1).is_none()) {
                problems.invalid(
                    field,
                    serde_json::json!(amount),
                    "must be a number of Machines, or a percentage such as 25%",
                );
            }
        }
        let is_zero = |amount: &Amount| hundredths(amount, 1) == Some(0);
        if self.max_surge.as_ref().is_some_and(is_zero) && self.max_unavailable.as_ref().is_none_or(is_zero) {
            problems.forbidden(
                "maxSurge",
                "may be 0 only if maxUnavailable is not, or no Machine could ever be replaced",
            );
        }
        problems.at_least_a_second("deadline", self.deadline.as_ref());
        if let Some(canary) = &self.canary {
            if !(1..=MOST_CANARY_PERCENT).contains(&canary.percent()) {
                problems.invalid("canary.percent", canary.percent(), "must be from 1 to 50");
            }
            problems.at_least_a_second("canary.duration", canary.duration.as_ref());
        }
    }
}
