//! What is wrong with a project, and where.

use std::collections::HashMap;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Also for a note, which stops nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Error {
    /// From the project's folder. It is empty if no file is to blame.
    pub file: String,
    pub line: usize,
    /// It starts with the key, as in `services.web.ports: …`.
    pub message: String,
}

impl Error {
    pub(crate) fn new(file: &str, line: usize, message: impl ToString) -> Self {
        Self { file: file.into(), line, message: message.to_string() }
    }

    pub(crate) fn general(message: impl ToString) -> Self {
        Self::new("", 0, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.file.is_empty() {
            write!(f, "{}:{}: ", self.file, self.line)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An error in a value whose file is not known yet.
#[derive(Debug)]
pub(crate) struct Fault {
    keys: Vec<String>,
    message: String,
}

impl Fault {
    pub fn within(mut self, key: &str) -> Self {
        self.keys.insert(0, key.into());
        self
    }
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self { keys: Vec::new(), message }
    }
}

/// The file and the line at which each key was last written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Places(pub HashMap<Vec<String>, (String, usize)>);

impl Places {
    /// A key that came by a merge or an `extends` is blamed on the nearest key above it.
    pub fn find(&self, keys: &[&str]) -> (String, usize) {
        let keys = Vec::from_iter(keys.iter().map(|key| key.to_string()));
        (0..=keys.len()).rev().find_map(|depth| self.0.get(&keys[..depth])).cloned().unwrap_or_default()
    }

    pub fn error(&self, keys: &[&str], message: impl fmt::Display) -> Error {
        let (file, line) = self.find(keys);
        let colon = if keys.is_empty() { "" } else { ": " };
        Error { file, line, message: format!("{}{colon}{message}", keys.join(".")) }
    }

    pub fn locate(&self, Fault { keys, message }: Fault) -> Error {
        self.error(&Vec::from_iter(keys.iter().map(String::as_str)), message)
    }
}
