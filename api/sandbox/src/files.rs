//! The messages under `/v1/fs`.

use std::collections::BTreeMap;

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
    /// The absolute path that a link leads to in the end, and what is there. A dangling link has neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_kind: Option<Kind>,
    /// The names that the machine has for `uid` and `gid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Its extended attributes under `user.`, without that prefix.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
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

/// `GET /v1/fs/list`, sorted by path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<Entry>,
}

/// `POST /v1/fs/watch`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Watch {
    pub id: u64,
}

/// `GET /v1/fs/watch/{id}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub changes: Vec<Change>,
    /// How many the watch has had, with these.
    pub offset: u64,
    /// There were too many to keep since the last read.
    pub has_lost_some: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Its path from the watched folder.
    pub name: String,
    pub kind: ChangeKind,
    /// If the watch asked for entries, and the file is still there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Create,
    Write,
    Remove,
    /// It has lost this name. Under its new one it is created.
    Rename,
    Chmod,
}
