//! The time of day, for the server and the controllers. A simulation gives its thread a clock of its own.

use std::cell::Cell;

use k8s_openapi::jiff::Timestamp;

thread_local! {
    static SOURCE: Cell<fn() -> Timestamp> = const { Cell::new(Timestamp::now) };
}

pub fn now() -> Timestamp {
    SOURCE.get()()
}

/// For this thread only.
pub fn replace(source: fn() -> Timestamp) {
    SOURCE.set(source);
}
