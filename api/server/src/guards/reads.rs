//! Adds what a guard has read to its transaction.

use hearth_store::Txn;

use crate::cache::{Object, State};
use crate::layout;
use crate::names::Names;

/// The commit fails if this object has changed.
pub fn unchanged(txn: Txn, resource: &Names, object: &Object) -> Txn {
    txn.check(layout::object_key(resource, &object.key), Some(object.revision))
}

/// For a question about a set of objects, all of whose writers rewrite this key.
pub fn rewritten(txn: Txn, state: &State, guard: &str) -> Txn {
    txn.check(guard, state.guard(guard)).put(guard, "")
}
