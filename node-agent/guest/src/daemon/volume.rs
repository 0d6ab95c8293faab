//! Keeps a Volume writable when the user of its Machines changes.
//!
//! Its top folder notes who had it last. When another user gets it, that one's files become the new user's, and so do
//! those of the folder's owner. Root can write anyway, and takes nothing: an image that starts as root and then drops
//! to a user of its own must find its files as it left them.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::user::User;

const LAST_USER: &str = "user.hearth.uid";

/// Safe to repeat, also after it was cut short.
pub fn hand_over(volume: &Path, user: &User) -> io::Result<()> {
    let owner = fs::metadata(volume)?.uid();
    let noted = last_user(volume);
    let last_user = noted.unwrap_or(owner);
    if user.uid != 0 && (owner != user.uid || last_user != user.uid) {
        take_files(volume, [owner, last_user], user)?;
        // Last, so that it tells who the earlier owner was until all the rest is done.
        lchown(volume, Some(user.uid), Some(user.gid))?;
    } else if user.gid != 0 && owner == 0 && fs::read_dir(volume)?.next().is_none() {
        lchown(volume, None, Some(user.gid))?;
    }
    if noted != Some(user.uid) {
        // A filesystem that is full, or has no such attributes, must not keep the Machine from starting.
        let _ = setxattr(volume, LAST_USER, user.uid.to_string().as_bytes(), XattrFlags::empty());
    }
    Ok(())
}

fn last_user(volume: &Path) -> Option<u32> {
    let mut text = [0; 10];
    let length = getxattr(volume, LAST_USER, &mut text[..]).ok()?;
    str::from_utf8(&text[..length]).ok()?.parse().ok()
}

/// It follows no link. Nothing else runs in the Machine yet, so none can be put in its way.
fn take_files(volume: &Path, earlier: [u32; 2], user: &User) -> io::Result<()> {
    let mut folders = vec![volume.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let found = entry.metadata()?;
            if found.uid() != user.uid && earlier.contains(&found.uid()) {
                lchown(entry.path(), Some(user.uid), Some(user.gid))?;
            }
            if found.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}
