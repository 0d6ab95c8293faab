//! The messages under `/v1/fs`.

use serde::{Deserialize, Serialize};

/// `GET /v1/fs/stat`, and one entry of a listing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub name: String,
    /// Absolute, also if a relative one was asked for.
    pub path: String,
    pub kind: Kind,
    pub size: u64,
    /// In octal, such as `0644`.
    pub mode: String,
    pub uid: u32,
    pub gid: u32,
    /// In seconds since 1970.
    pub modified_at: i64,
    /// Where a link points.
    pub target: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Directory,
    Symlink,
    #[default]
    #[serde(other)]
    Other,
}

/// `GET /v1/fs/list`, sorted by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<Entry>,
}
