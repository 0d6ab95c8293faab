//! Writes into a Machine from a Snapshot the size that it inherits, so that quotas count that and a resize starts from it.

use hearth_types::kubernetes::quota::ResourceQuota;
use hearth_types::machine::Resources;
use hearth_types::validation::Problems;
use hearth_types::{Machine, Snapshot};
use serde::Deserialize;
use serde_json::json;

use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::names::{Key, Names};
use crate::registry::Change;

/// For a new Machine.
pub fn fill_resources(state: &State, change: &mut Change<'_>) -> Result<()> {
    let Some(name) = change.object["spec"]["snapshotRef"].as_str() else { return Ok(()) };
    let namespace = change.key.namespace();
    let snapshot = state.table(&Names::of::<Snapshot>()).get(&Key::new(namespace, name));
    let Some(source) = snapshot.and_then(|snapshot| snapshot.parsed::<Snapshot>()?.source()) else {
        if state.table(&Names::of::<ResourceQuota>()).within(namespace).next().is_none() {
            return Ok(());
        }
        let why =
            format_args!("the Snapshot {name} has not been taken, so the namespace's quota cannot count it");
        return Err(ApiError::forbidden(&Names::of::<Machine>(), change.key.name(), why));
    };
    let own =
        Option::<Resources>::deserialize(&change.object["spec"]["resources"]).map_err(ApiError::internal)?;
    let resources = own.unwrap_or_default().inheriting(&source.resources);
    let mut problems = Problems::default();
    problems.within("spec.resources", |problems| resources.validate(source.is_microvm(), problems));
    problems
        .into_result()
        .map_err(|problems| ApiError::invalid(change.kind, change.key.name(), &problems))?;
    change.object["spec"]["resources"] = json!(resources);
    Ok(())
}
