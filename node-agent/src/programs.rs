//! Finds the host's programs. Some live in `sbin`, which the PATH of someone who became root with `su` lacks.

use std::path::{Path, PathBuf};

pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_else(|_| "/usr/bin".into()))
}

/// With every link resolved.
pub fn find_program(program: &str) -> Option<PathBuf> {
    let place =
        search_path().split(':').map(|folder| Path::new(folder).join(program)).find(|place| place.is_file());
    place?.canonicalize().ok()
}

pub fn is_on_path(program: &str) -> bool {
    find_program(program).is_some()
}
