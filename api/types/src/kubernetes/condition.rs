//! The conditions of Kubernetes' kinds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(skip_serializing_if = "is_default")]
    pub last_transition_time: Option<Time>,
    /// Only a Deployment's have it.
    #[serde(skip_serializing_if = "is_default")]
    pub last_update_time: Option<Time>,
}

/// Times are stored in whole seconds, and must compare equal after that.
pub fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

impl Condition {
    pub fn new(name: &str, holds: bool) -> Self {
        Self { name: name.into(), status: if holds { "True" } else { "False" }.into(), ..Default::default() }
    }

    pub fn because(self, reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), ..self }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

pub fn find<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.name == name)
}

pub fn holds(conditions: &[Condition], name: &str) -> bool {
    find(conditions, name).is_some_and(Condition::holds)
}

/// Adds or replaces one. If it has not flipped it keeps its time, so the same condition causes no write.
pub fn set(conditions: &mut Vec<Condition>, mut condition: Condition, now: Timestamp) {
    condition.last_transition_time = Some(stored_time(now));
    let Some(earlier) = conditions.iter_mut().find(|earlier| earlier.name == condition.name) else {
        return conditions.push(condition);
    };
    if earlier.status == condition.status {
        condition.last_transition_time = earlier.last_transition_time.take();
    }
    *earlier = condition;
}
