//! When a Machine is suspended, and when it is deleted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Machine, Phase};
use crate::Duration;
use crate::validation::Problems;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Running,
    Suspended,
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnExpiry {
    #[default]
    Delete,
    Suspend,
    Stop,
}

/// With none of these, a Machine stays until someone deletes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lifetime {
    /// Suspend it when it has had no foreground exec and no open request for this long. The next request wakes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend_after_idle: Option<Duration>,
    /// Delete it when it has been suspended or stopped for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_suspended: Option<Duration>,
    /// Delete it this long after it was created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Duration>,
    /// Delete it at this time, such as `2030-01-01T00:00:00Z`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// What happens at `expiresAt`: `Delete`, the default, or `Suspend` or `Stop`, which set its `state` and remove that time.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub on_expiry: OnExpiry,
}

impl Lifetime {
    pub(super) fn validate(&self, problems: &mut Problems) {
        for (field, length) in [
            ("suspendAfterIdle", &self.suspend_after_idle),
            ("maxSuspended", &self.max_suspended),
            ("max", &self.max),
        ] {
            // Some systems read 0 as "no limit". Here it would delete the Machine at once.
            if let Some(length) = length.as_ref().filter(|length| length.get().as_secs() == 0) {
                problems.invalid(field, length, "must be at least 1s; leave it out for no limit");
            }
        }
    }
}

/// The end of `length` from a stored time. That was rounded down to a second, which must not cut `length` short.
pub fn after(start: Option<&Time>, length: Option<&Duration>) -> Option<Timestamp> {
    start?.0.checked_add(length?.get() + std::time::Duration::from_secs(1)).ok()
}

impl Machine {
    /// When it is to get another state, and which.
    pub fn pause(&self) -> Option<(Timestamp, State)> {
        let state = match self.spec.lifetime.on_expiry {
            OnExpiry::Delete => return None,
            OnExpiry::Suspend => State::Suspended,
            OnExpiry::Stop => State::Stopped,
        };
        let can_change = !self.spec.is_paused() && !self.phase().is_finished();
        Some((self.spec.lifetime.expires_at.as_ref().filter(|_| can_change)?.0, state))
    }

    /// When it is to be deleted as things stand, and the field that says so.
    pub fn expiry(&self) -> Option<(Timestamp, &'static str)> {
        let lifetime = &self.spec.lifetime;
        // A status that is behind the spec may be from before a resume.
        let status = self.status.as_ref().filter(|_| self.is_observed());
        let suspended_at = status
            .filter(|status| status.phase == Phase::Suspended)
            .and_then(|status| status.suspended_at.as_ref());
        let expires_at = lifetime.expires_at.as_ref().filter(|_| lifetime.on_expiry == OnExpiry::Delete);
        let ends = [
            (after(self.metadata.creation_timestamp.as_ref(), lifetime.max.as_ref()), "max"),
            (expires_at.map(|time| time.0), "expiresAt"),
            (after(suspended_at, lifetime.max_suspended.as_ref()), "maxSuspended"),
        ];
        ends.into_iter().filter_map(|(end, field)| Some((end?, field))).min()
    }
}
