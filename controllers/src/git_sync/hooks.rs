//! A chart's hooks. Those for before an install or an upgrade are applied first, and the rest waits for them. Those for
//! afterwards wait for the rest.

use hearth_types::condition::Standing;
use hearth_types::{Digest, Outcome, Reason};
use serde_json::Value;

const HOOK: &str = "helm.sh/hook";
const WEIGHT: &str = "helm.sh/hook-weight";
/// With the hash, a Job's name still fits in a label.
const NAME_CHARS: usize = 54;

/// When an object is applied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    /// A hook may need it.
    First,
    /// By its weight.
    Before(i64),
    Main,
    After(i64),
}

fn is_for(object: &Value, events: [&str; 2]) -> bool {
    let listed = object["metadata"]["annotations"][HOOK].as_str().unwrap_or_default();
    listed.split(',').any(|event| events.contains(&event.trim()))
}

pub fn turn_of(object: &Value) -> Turn {
    let weight =
        || object["metadata"]["annotations"][WEIGHT].as_str().and_then(|text| text.parse().ok()).unwrap_or(0);
    if object["kind"] == "Namespace" || object["kind"] == hearth_manifests::DEFINITION {
        Turn::First
    } else if is_for(object, ["pre-install", "pre-upgrade"]) {
        Turn::Before(weight())
    } else if is_for(object, ["post-install", "post-upgrade"]) {
        Turn::After(weight())
    } else {
        Turn::Main
    }
}

/// For an object that a chart has made. `None` for a hook of a test, a rollback or a deletion, which a GitSync never does.
///
/// A hook that runs is named after its content, so it runs once, and again when it changes.
pub fn adapt(mut object: Value) -> Option<Value> {
    if object["metadata"]["annotations"][HOOK].is_null() {
        return Some(object);
    }
    if turn_of(&object) == Turn::Main {
        return None;
    }
    if object["kind"] == "Job" || object["kind"] == "Pod" {
        // Once it had gone, it would be put back, and run again.
        object["spec"].as_object_mut()?.remove("ttlSecondsAfterFinished");
        let hash = Digest::of(object.to_string().as_bytes()).to_string();
        let name: String =
            object["metadata"]["name"].as_str().unwrap_or("hook").chars().take(NAME_CHARS).collect();
        object["metadata"]["name"] = format!("{name}-{}", &hash[hash.len() - 8..]).into();
    }
    Some(object)
}

/// One object of a commit.
pub struct Standings<'a> {
    pub name: String,
    pub turn: Turn,
    /// `None` while it is not stored as the commit has it. Within, `None` for a kind without conditions.
    pub outcome: Option<Option<&'a Outcome>>,
}

/// The last turn that may be applied now, and why the later ones wait. `None` if all may.
pub fn barrier(objects: &[Standings<'_>], commit: &str) -> Option<(Turn, Outcome)> {
    let is_hook = |turn: Turn| matches!(turn, Turn::Before(_) | Turn::After(_));
    let last_unapplied =
        objects.iter().filter(|object| object.outcome.is_none()).map(|object| object.turn).max()?;
    let holds_up = |object: &&Standings<'_>| {
        let is_done = object.outcome.is_some_and(|outcome| {
            outcome.is_none_or(|outcome| matches!(outcome.standing, Standing::Ready | Standing::Resting))
        });
        !is_done
            && object.turn < last_unapplied
            && (is_hook(object.turn) || (object.turn == Turn::Main && is_hook(last_unapplied)))
    };
    let first = objects.iter().filter(holds_up).min_by_key(|object| object.turn)?;
    let name = &first.name;
    let outcome = match first.outcome.flatten() {
        Some(Outcome { standing: Standing::Stalled, message, .. }) => Outcome::stalled(
            Reason::Unhealthy,
            format!("the rest of {commit} is held back, since {name} is Stalled: {message}"),
        ),
        _ => Outcome::reconciling(Reason::Applying, format!("applying {commit}; the rest waits for {name}")),
    };
    Some((first.turn, outcome))
}
