//! Lets the group that a Pod names in `fsGroup` write to its volumes.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use crate::protocol::FsGroup;

const FOR_FILES: u32 = 0o660;
/// With the bit that hands the group on to new files.
const FOR_FOLDERS: u32 = 0o2770;

/// Safe to repeat, also after it was cut short.
pub fn share(FsGroup { id, volumes, checks_only_top }: &FsGroup) -> Result<(), String> {
    for volume in volumes {
        let shared = fs::metadata(volume).and_then(|top| {
            if *checks_only_top && is_shared(&top, *id) {
                return Ok(());
            }
            share_tree(Path::new(volume), &top, *id)
        });
        shared.map_err(|error| format!("cannot give the volume at {volume} to the group {id}: {error}"))?;
    }
    Ok(())
}

fn wanted_bits(found: &Metadata) -> u32 {
    if found.is_dir() { FOR_FOLDERS } else { FOR_FILES }
}

fn is_shared(found: &Metadata, group: u32) -> bool {
    found.gid() == group && (found.is_symlink() || found.mode() & wanted_bits(found) == wanted_bits(found))
}

fn share_tree(top: &Path, of_top: &Metadata, group: u32) -> io::Result<()> {
    let mut folders = Vec::from_iter(of_top.is_dir().then(|| top.to_owned()));
    while let Some(folder) = folders.pop() {
        let Some(entries) = unless_gone(fs::read_dir(folder))? else { continue };
        for entry in entries {
            let entry = entry?;
            // Another volume may be mounted inside this one.
            let Some(found) = unless_gone(entry.metadata())?.filter(|found| found.dev() == of_top.dev())
            else {
                continue;
            };
            unless_gone(share_one(&entry.path(), &found, group))?;
            if found.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    // Last, so that it tells whether all the rest is done.
    share_one(top, of_top, group)
}

fn share_one(path: &Path, found: &Metadata, group: u32) -> io::Result<()> {
    if is_shared(found, group) {
        return Ok(());
    }
    lchown(path, None, Some(group))?;
    if found.is_symlink() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(found.mode() | wanted_bits(found)))
}

/// Another container may be at work in the volume, or may have a part of it read-only.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ReadOnlyFilesystem) => Ok(None),
        result => result.map(Some),
    }
}
