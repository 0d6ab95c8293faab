//! Bounds how many repositories one server works on at once, since each takes threads and memory.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;

use crate::error::{ApiError, Result};

const AT_ONCE: usize = 6;
/// So that no tenant holds up another's backups.
const AT_ONCE_IN_A_NAMESPACE: usize = 2;

/// The namespace and the name of each Volume whose repository is in use.
#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<Vec<(String, String)>>>);

pub struct Turn {
    turns: Turns,
    volume: (String, String),
}

impl Turns {
    /// It never waits. The client asks again.
    pub fn take(&self, namespace: &str, name: &str) -> Result<Turn> {
        let volume = (namespace.to_owned(), name.to_owned());
        let mut taken = self.0.lock();
        let in_namespace = taken.iter().filter(|other| other.0 == namespace).count();
        if taken.contains(&volume) || taken.len() >= AT_ONCE || in_namespace >= AT_ONCE_IN_A_NAMESPACE {
            let message = "other backups are being taken or read; try again when they have ended";
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message));
        }
        taken.push(volume.clone());
        Ok(Turn { turns: self.clone(), volume })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.0.lock().retain(|other| *other != self.volume);
    }
}
