//! Files that are never published unasked. `controllers/src/image/scripts/publish.sh` looks for the same in a checkout.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;
use std::sync::LazyLock;

use hearth_types::image::lfs;
use regex::bytes::Regex;

use super::{IGNORE_FILE, listed};
use crate::output::Coded;

/// No larger file is searched for a key.
const SEARCHED_BYTES: u64 = 1 << 20;
/// `.env.example` and its like show which variables there are.
const TEMPLATE_ENDINGS: [&str; 4] = [".example", ".sample", ".template", ".dist"];
const KEY_STORE_ENDINGS: [&str; 3] = [".p12", ".pfx", ".jks"];
/// Packages are public, and many bring keys for their own tests.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];
/// Mostly packages too, but people also call their own folders so. Only the names of its files count.
const VENDOR_FOLDER: &str = "vendor";

/// The start of a key, and soon after it the key itself. A program or a manual may have the start alone.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let start = "-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|PuTTY-User-Key-File-|AGE-SECRET-KEY-1|client-key-data: *LS0t";
    Regex::new(&format!(r"(?-u)({start})(.*\n){{0,4}}.*[A-Za-z0-9+/]{{40}}")).expect("it is a valid pattern")
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspect {
    /// A `.env` file, or a file with a private key.
    Secret,
    LfsPointer,
}

impl Suspect {
    pub(super) fn of(root: &Path, name: &Path, metadata: &Metadata) -> io::Result<Option<Self>> {
        if metadata.is_dir() {
            return Ok(None);
        }
        let is_own = !name.iter().any(|part| PACKAGE_FOLDERS.iter().any(|folder| part == *folder));
        if is_own && has_secret_name(&name.file_name().unwrap_or_default().to_string_lossy()) {
            return Ok(Some(Self::Secret));
        }
        if !metadata.is_file() || metadata.len() > SEARCHED_BYTES {
            return Ok(None);
        }
        let bytes = fs::read(root.join(name))?;
        if lfs::is_pointer(&bytes) {
            return Ok(Some(Self::LfsPointer));
        }
        let is_searched = is_own && !name.iter().any(|part| part == VENDOR_FOLDER);
        // Compiled libraries hold keys with which they test themselves.
        let has_key = is_searched && PRIVATE_KEY.is_match(&bytes) && !bytes.contains(&0);
        Ok(has_key.then_some(Self::Secret))
    }
}

fn has_secret_name(name: &str) -> bool {
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_variant = name.strip_prefix(".env").is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    let is_env = is_variant || name.ends_with(".env") || name == ".envrc";
    (is_env && !ends_in(&TEMPLATE_ENDINGS)) || ends_in(&KEY_STORE_ENDINGS)
}

pub fn unfetched(pointers: &[String]) -> Coded {
    let message = format!(
        "Git LFS has left a pointer in place of {}; run `git lfs pull`, or write `!NAME` in {IGNORE_FILE} to deploy the pointer",
        listed(pointers)
    );
    Coded("invalid", message)
}
