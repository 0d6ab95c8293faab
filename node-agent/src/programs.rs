//! Finds the host's programs. Some live in `sbin`, which the PATH of someone who became root with `su` lacks.

use std::path::PathBuf;

pub fn search_path() -> String {
    format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_else(|_| "/usr/bin".into()))
}

/// With every link resolved.
pub fn find_program(program: &str) -> Option<PathBuf> {
    which::which_in(program, Some(search_path()), "/").ok()?.canonicalize().ok()
}

pub fn is_on_path(program: &str) -> bool {
    find_program(program).is_some()
}
