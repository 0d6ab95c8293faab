//! Says what a file is.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hearth_sandbox::files::{Entry, Kind};

use crate::daemon::user::Names;

/// The extended attributes that are the workload's own.
pub const ATTRIBUTE_PREFIX: &str = "user.";
/// What ext4 has room for.
const ATTRIBUTE_BYTES: usize = 4096;

fn kind(metadata: &Metadata) -> Kind {
    if metadata.is_file() {
        Kind::File
    } else if metadata.is_dir() {
        Kind::Directory
    } else if metadata.is_symlink() {
        Kind::Symlink
    } else {
        Kind::Other
    }
}

fn text(path: PathBuf) -> String {
    path.to_string_lossy().into()
}

fn attributes(path: &Path) -> BTreeMap<String, String> {
    let mut names = [0; ATTRIBUTE_BYTES];
    let length = rustix::fs::llistxattr(path, &mut names).unwrap_or(0);
    let mut found = BTreeMap::new();
    for name in String::from_utf8_lossy(&names[..length]).split('\0') {
        let mut value = [0; ATTRIBUTE_BYTES];
        if let Some(key) = name.strip_prefix(ATTRIBUTE_PREFIX)
            && let Ok(length) = rustix::fs::lgetxattr(path, name, &mut value)
        {
            found.insert(key.into(), String::from_utf8_lossy(&value[..length]).into());
        }
    }
    found
}

pub fn entry(path: &Path, metadata: &Metadata, names: &Names) -> Entry {
    let mut entry = Entry {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        path: text(path.components().collect()),
        kind: kind(metadata),
        size: metadata.len(),
        mode: format!("{:04o}", metadata.mode() & 0o7777),
        uid: metadata.uid(),
        gid: metadata.gid(),
        owner: names.users.get(&metadata.uid()).cloned(),
        group: names.groups.get(&metadata.gid()).cloned(),
        modified_at: metadata.mtime(),
        attributes: attributes(path),
        ..Default::default()
    };
    if metadata.is_symlink() {
        entry.target = fs::read_link(path).ok().map(text);
        entry.resolved = path.canonicalize().ok().map(text);
        entry.resolved_kind = path.metadata().ok().as_ref().map(kind);
    }
    entry
}

/// Of a link itself.
pub fn entry_at(path: &Path) -> std::io::Result<Entry> {
    Ok(entry(path, &path.symlink_metadata()?, &Names::read()))
}
