//! The one rule that every namespaced kind has.

use hearth_store::Txn;
use k8s_openapi::api::core::v1::Namespace;

use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::layout;
use crate::names::{Key, Names};

/// Nothing is created in a namespace that is missing or being deleted.
pub fn require_open(txn: Txn, state: &State, resource: &Names, key: &Key) -> Result<Txn> {
    let namespaces = &Names::of::<Namespace>();
    let name = key.namespace();
    let namespace =
        state.get(namespaces, &Key::new("", name)).ok_or_else(|| ApiError::not_found(namespaces, name))?;
    if namespace.is_deleting {
        return Err(ApiError::forbidden(
            resource,
            key.name(),
            format_args!("the namespace {name} is being deleted"),
        ));
    }
    Ok(txn.check(layout::object_key(namespaces, &namespace.key), Some(namespace.revision)))
}
