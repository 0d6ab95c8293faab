//! The conditions `Ready`, `Reconciling` and `Stalled`, and the one function that derives them.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use crate::Reason;

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";

/// Messages quote guests, images and registries, which could otherwise make an object any size.
const MAX_MESSAGE_CHARS: usize = 1024;

/// Which of the three conditions is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It does what its spec asks for.
    Ready,
    /// Not yet, and Hearth is working on it.
    Reconciling,
    /// Not until someone removes the cause.
    Stalled,
    /// It has finished, and none of the three is true.
    Resting,
}

/// Where an object stands after a controller has looked at it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub standing: Standing,
    /// One CamelCase word for programs, and for the STATUS column.
    pub reason: Reason,
    /// For people: what is wrong and what to do about it.
    pub message: String,
}

impl Outcome {
    pub fn new(standing: Standing, reason: Reason, message: impl AsRef<str>) -> Self {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let message = crate::text::without_credentials(message.as_ref())
            .chars()
            .take(MAX_MESSAGE_CHARS)
            .map(printable)
            .collect();
        Self { standing, reason, message }
    }

    pub fn ready(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(Standing::Ready, reason, message)
    }

    pub fn reconciling(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(Standing::Reconciling, reason, message)
    }

    pub fn stalled(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(Standing::Stalled, reason, message)
    }

    pub fn resting(reason: Reason, message: impl AsRef<str>) -> Self {
        Self::new(Standing::Resting, reason, message)
    }

    /// The conditions of an object that has just been created.
    pub fn pending(message: &str) -> Vec<Condition> {
        Self::reconciling(Reason::Pending, message).conditions(&[], 0, crate::clock::now())
    }

    /// Reads back what [`Outcome::conditions`] wrote.
    pub fn of(conditions: &[Condition]) -> Option<Self> {
        let ready = conditions.iter().find(|condition| condition.type_ == READY)?;
        let standing = Self::CONDITIONS
            .into_iter()
            .find_map(|(name, standing)| is_true(conditions, name).then_some(standing))
            .unwrap_or(Standing::Resting);
        Some(Self::new(standing, Reason::from(ready.reason.as_str()), &ready.message))
    }

    /// The three conditions for this outcome. One that has not flipped keeps its time, so the same
    /// outcome gives the same status and causes no write.
    pub fn conditions(&self, previous: &[Condition], generation: i64, now: Timestamp) -> Vec<Condition> {
        let condition =
            |(name, standing)| self.condition(name, standing == self.standing, previous, generation, now);
        Self::CONDITIONS.into_iter().map(condition).collect()
    }

    /// One condition with this outcome's reason.
    pub fn condition(
        &self,
        name: &str,
        holds: bool,
        previous: &[Condition],
        generation: i64,
        now: Timestamp,
    ) -> Condition {
        // Times are stored in whole seconds, and must compare equal after that.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.iter().find(|old| old.type_ == name && old.status == status);
        Condition {
            type_: name.into(),
            status: status.into(),
            reason: self.reason.to_string(),
            message: if holds || name == READY { self.message.clone() } else { String::new() },
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time.clone()),
        }
    }

    const CONDITIONS: [(&str, Standing); 3] =
        [(READY, Standing::Ready), (RECONCILING, Standing::Reconciling), (STALLED, Standing::Stalled)];
}

/// Whether the condition called `name` is present and true.
pub fn is_true(conditions: &[Condition], name: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == name && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_same_outcome_later_gives_the_same_conditions() {
        let outcome = Outcome::stalled(Reason::ImageNotFound, "no such image");
        let first = outcome.conditions(&[], 1, at(10));
        assert_eq!(outcome.conditions(&first, 1, at(99)), first);
        assert_eq!(Outcome::of(&first), Some(outcome));
    }

    #[test]
    fn only_conditions_that_flip_get_a_new_time() {
        let first = Outcome::reconciling(Reason::Starting, "").conditions(&[], 1, at(10));
        let second = Outcome::ready(Reason::Running, "").conditions(&first, 1, at(20));
        let times: Vec<_> = second.iter().map(|c| c.last_transition_time.0.as_second()).collect();
        assert_eq!(times, [20, 20, 10]);
    }

    #[test]
    fn a_message_cannot_drive_the_terminal() {
        assert_eq!(Outcome::stalled(Reason::Failed, "a\x1b[2J\nb").message, "a [2J b");
    }
}
