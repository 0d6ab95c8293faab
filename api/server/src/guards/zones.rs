//! Gives each namespace that has had a Placement a number. Hosts put it in each packet that they send each other.

use hearth_store::Txn;
use hearth_types::Placement;
use serde_json::Value;

use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Key, Names};

/// It travels as the packet's mark, and other programs have claimed the higher bits of that.
const LAST_ZONE: u16 = 0x3fff;

pub fn assign(txn: Txn, state: &State, key: &Key, placement: &mut Value) -> Result<Txn> {
    let (zone, txn) = match state.zones.get(key.namespace()) {
        Some(zone) => (*zone, txn),
        None => {
            // Past the highest first, so that a number is used again as late as possible.
            let taken = std::collections::BTreeSet::from_iter(state.zones.values().copied());
            let next = taken.last().map_or(1, |highest| highest + 1);
            let free = (next..=LAST_ZONE).chain(1..next).find(|zone| !taken.contains(zone));
            let zone = free.ok_or_else(|| {
                ApiError::forbidden(
                    &Names::of::<Placement>(),
                    key.name(),
                    format_args!("at most {LAST_ZONE} namespaces can have Machines"),
                )
            })?;
            (
                zone,
                super::reads::rewritten(txn, state, layout::ZONE_GUARD)
                    .put(layout::zone_key(key.namespace()), zone.to_string()),
            )
        }
    };
    placement["spec"]["zone"] = zone.into();
    Ok(txn)
}
