//! What Docker and its kind need of a guest that a machine does not get otherwise.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use crate::failure::doing;
use crate::mounts::copy_of;

/// They make overlays in these, which cannot lie on the overlay that the root is.
const FOLDERS: [&str; 3] = ["/var/lib/docker", "/var/lib/containerd", "/var/lib/containers"];

/// Each is in base64, after those that it depends on.
pub fn load_modules(modules: &[String]) -> io::Result<()> {
    for module in modules {
        let image = BASE64_STANDARD.decode(module).map_err(io::Error::other)?;
        match rustix::system::init_module(&image, c"") {
            Err(Errno::EXIST | Errno::NODEV) => {}
            loaded => doing("load a module for Docker", loaded)?,
        }
    }
    Ok(())
}

/// Folders on the machine's own disk, as mounts that are nowhere yet, each with its place.
pub fn open_folders(disk: &str) -> io::Result<Vec<(String, OwnedFd)>> {
    let mut opened = Vec::new();
    for place in FOLDERS {
        let folder = format!("{disk}/docker{place}");
        fs::create_dir_all(&folder)?;
        opened.push((place.into(), copy_of(folder, MountAttrFlags::empty())?));
    }
    Ok(opened)
}
