//! Moves a Machine off a host that cannot start it.
//!
//! Only the host knows that it has never run the Machine, and it goes on trying. So the scheduler marks the Placement as
//! recalled, the host stops trying and says `HandedBack`, and only then is the Placement withdrawn. A host that has
//! got it to run meanwhile ignores the mark.

use hearth_types::Machine;

use super::view::View;
use super::{fit, resolve};

/// What fails on more hosts than this is hardly their fault.
const MOST_LEFT: usize = 3;

/// The hosts that have failed it, with `host`, if it should move.
pub fn if_another_would_take(view: &View, machine: &Machine, host: &str) -> Option<Vec<String>> {
    // Its Volumes may have been made there.
    if machine.status.as_ref()?.host.as_deref() != Some(host) || !machine.spec.volumes.is_empty() {
        return None;
    }
    let mut resolved = resolve::resolve(view, machine).ok()?;
    resolved.failed_on.retain(|failed| failed != host);
    resolved.failed_on.push(host.into());
    let other = fit::choose(view, machine, &resolved).ok()?;
    (resolved.failed_on.len() <= MOST_LEFT && !resolved.failed_on.contains(&other))
        .then_some(resolved.failed_on)
}
