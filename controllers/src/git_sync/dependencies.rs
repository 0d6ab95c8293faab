//! `dependsOn`.

use std::collections::HashSet;

use hearth_types::condition::Standing;
use hearth_types::{GitSync, Outcome, Reason};

use super::{Syncs, key};

/// Why `commit` cannot be applied yet. One that follows the same branch must be Ready at that very commit.
pub fn blocker(sync: &GitSync, commit: &str, syncs: &Syncs) -> Option<Outcome> {
    let (namespace, own_name) = key(sync);
    let find = |name: &str| syncs.get(&(namespace.clone(), name.into()));
    let mut ahead = Vec::from_iter(&sync.spec.depends_on);
    let mut visited = HashSet::new();
    while let Some(next) = ahead.pop() {
        if next.name == own_name {
            return Some(Outcome::stalled(Reason::DependencyCycle, "`dependsOn` leads back to this GitSync"));
        }
        if visited.insert(&next.name) {
            ahead.extend(find(&next.name).into_iter().flat_map(|other| &other.spec.depends_on));
        }
    }
    sync.spec.depends_on.iter().find_map(|dependency| {
        let name = &dependency.name;
        let Some(other) = find(name) else {
            return Some(Outcome::stalled(
                Reason::DependencyNotFound,
                format!("the GitSync {name} does not exist; this goes on once it is Ready"),
            ));
        };
        let is_behind = sync.spec.follows(&other.spec.url, other.spec.reference.as_deref())
            && other.status.as_ref().and_then(|status| status.revision.as_deref()) != Some(commit);
        match other.outcome().map(|outcome| outcome.standing) {
            Some(Standing::Ready) if !is_behind => None,
            Some(Standing::Stalled) => {
                Some(Outcome::stalled(Reason::DependencyNotReady, format!("the GitSync {name} is Stalled")))
            }
            Some(Standing::Resting) => {
                Some(Outcome::stalled(Reason::DependencyNotReady, format!("the GitSync {name} is suspended")))
            }
            Some(Standing::Ready | Standing::Reconciling) | None => Some(Outcome::reconciling(
                Reason::DependencyNotReady,
                format!("waiting for the GitSync {name}"),
            )),
        }
    })
}
