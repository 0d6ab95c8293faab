//! Changes the owners of a container's files to its IDs on the host, and back. That is for hosts that cannot map an overlay.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use hearth_guest::container::IdMap;
use hearth_guest::upper::{CAPABILITIES, for_any_root};
use rustix::fs::{XattrFlags, lgetxattr, lsetxattr};

use super::survey;
use crate::files;

/// Gives all that is under `top` the owners that it needs under `ids`, whichever range it had. Safe to repeat.
pub fn apply(top: &Path, ids: &IdMap) -> io::Result<()> {
    let wanted = |found: u32| {
        let in_container = ids.unshifted(found);
        ids.on_host(in_container).filter(|_| ids.is_shifted).unwrap_or(in_container)
    };
    survey::walk(top, |entry| {
        let found = entry.metadata()?;
        if wanted(found.uid()) == found.uid() && wanted(found.gid()) == found.gid() {
            return Ok(());
        }
        // A change of owner takes away a program's capabilities and its set-user-ID bit.
        let path = entry.path();
        let mut capabilities = [0; 32];
        let length = lgetxattr(&path, CAPABILITIES, &mut capabilities[..]);
        lchown(&path, Some(wanted(found.uid())), Some(wanted(found.gid())))?;
        if found.is_file() {
            fs::set_permissions(&path, Permissions::from_mode(found.mode()))?;
        }
        if let Ok(length) = length {
            lsetxattr(&path, CAPABILITIES, &for_any_root(&capabilities[..length]), XattrFlags::empty())?;
        }
        Ok(())
    })
}

/// The name of the copy of `layer` that has these IDs.
pub fn layer_name(layer: &str, ids: &IdMap) -> String {
    files::digest_name(&[b"shifted", layer.as_bytes(), format!("{} {:?}", ids.range, ids.extra).as_bytes()])
}
