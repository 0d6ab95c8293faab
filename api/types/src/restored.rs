//! What it means that an object came back from a backup.
//!
//! A backup does not know what happened after it was taken. So work that was due or under way then may have been done
//! since, and Hearth does not begin it again by itself.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;

use crate::labels::RESTORED_AT;

/// When it was last restored. An object that was only made from a restored one's manifest was not.
pub fn restored_at(meta: &ObjectMeta) -> Option<Timestamp> {
    let time: Timestamp = meta.annotations.as_ref()?.get(RESTORED_AT)?.parse().ok()?;
    meta.creation_timestamp.as_ref().is_none_or(|created| created.0 <= time).then_some(time)
}
