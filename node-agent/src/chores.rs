//! One task for each object of a watch, which ends when the object goes.

use std::collections::HashMap;

use hearth_client::watch::Change;
use kube::ResourceExt;

/// Drops what `tasks`, which is by UID, has for objects that are gone. Gives the objects that are new or have changed.
pub fn keep_current<K: ResourceExt, T>(tasks: &mut HashMap<Option<String>, T>, change: Change<K>) -> Vec<K> {
    match change {
        Change::Reset(all) => {
            *tasks = all.iter().filter_map(|object| tasks.remove_entry(&object.uid())).collect();
            all
        }
        Change::Put(object) => vec![object],
        Change::Gone(object) => {
            tasks.remove(&object.uid());
            Vec::new()
        }
    }
}
