//! Why a step of a GitSync has failed.

use hearth_client::write::explain;
use hearth_manifests::Origin;
use hearth_types::git_sync::Failure;
use hearth_types::{Outcome, Reason};

const MOST_FAILURES: usize = 50;
const MOST_CHARS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Trouble {
    pub outcome: Outcome,
    pub failures: Vec<Failure>,
}

impl Trouble {
    pub fn stalled(reason: Reason, message: impl AsRef<str>) -> Self {
        Outcome::stalled(reason, message).into()
    }

    pub fn too_large(limit: impl std::fmt::Display) -> Self {
        Self::stalled(
            Reason::TooLarge,
            format!("the commit is past the limit of {limit}; divide it between several GitSyncs"),
        )
    }

    /// Success if there are no `failures`.
    pub fn check(reason: Reason, mut failures: Vec<Failure>) -> Result<(), Self> {
        failures.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        let message = match &failures[..] {
            [] => return Ok(()),
            [only] => only.to_string(),
            [first, others @ ..] => format!("{first} (and {} more)", others.len()),
        };
        failures.truncate(MOST_FAILURES);
        Err(Self { outcome: Outcome::stalled(reason, message), failures })
    }
}

impl From<Outcome> for Trouble {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, failures: Vec::new() }
    }
}

/// For a request that is about no one object.
impl From<kube::Error> for Trouble {
    fn from(error: kube::Error) -> Self {
        Outcome::reconciling(Reason::Retrying, explain(&error)).into()
    }
}

pub fn failure(Origin { file, line }: &Origin, message: impl ToString) -> Failure {
    let line = u32::try_from(*line).unwrap_or(u32::MAX);
    Failure { file: tidy(file), line, message: tidy(&message.to_string()) }
}

/// Text from a repository, made fit for a status.
pub fn tidy(text: &str) -> String {
    text.trim().chars().take(MOST_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
