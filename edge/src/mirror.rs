//! Keeps what is needed of each object of a kind.

use std::collections::BTreeMap;

use hearth_client::watch::Change;

/// `known` is `None` until the kind has been listed. `entry` gives an object's key, and what to keep of it.
pub fn mirror<K, T>(
    known: &mut Option<BTreeMap<String, T>>,
    change: Change<K>,
    entry: impl Fn(K) -> (String, T),
) {
    match change {
        Change::Reset(all) => *known = Some(all.into_iter().map(entry).collect()),
        Change::Put(object) => known.get_or_insert_default().extend([entry(object)]),
        Change::Gone(object) => drop(known.get_or_insert_default().remove(&entry(object).0)),
    }
}
