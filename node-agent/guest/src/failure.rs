//! Errors that name their step.

use std::fmt::Display;
use std::io;

/// Says what was being done when `result` failed.
pub fn doing<T>(what: impl Display, result: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    result.map_err(|error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {what}: {error}"))
    })
}
