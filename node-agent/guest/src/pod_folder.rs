//! The folder in memory that the containers of a Pod share. The agent fills it on a host, and the daemon in a microVM.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;

use jiff::Timestamp;
use rustix::mount::{MountFlags, mount};
use serde::{Deserialize, Serialize};

use crate::container::IdMap;
use crate::failure::doing;
use crate::folder;

/// Room for two copies of the most ConfigMaps that a Pod can mount.
const FOLDER_BYTES: u64 = 160 << 20;
const DATA: &str = "..data";

/// What is in it from the start.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// The folders that all can write to, each with its limit in bytes.
    pub writable: Vec<(String, Option<u64>)>,
    /// Files, by name.
    pub texts: Vec<(String, String)>,
    pub sysctls: Vec<(String, String)>,
}

/// The files of a volume that is made of ConfigMaps, Secrets, tokens and facts about the Pod.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Projection {
    /// By path: the mode and the content.
    pub files: BTreeMap<String, (u32, Vec<u8>)>,
    /// The Pod's `fsGroup`.
    pub group: Option<u32>,
}

impl Layout {
    pub fn create(&self, shared: &Path, ids: Option<&IdMap>) -> io::Result<()> {
        mount_memory(shared, Some(FOLDER_BYTES))?;
        for (name, bytes) in &self.writable {
            mount_memory(&shared.join(name), *bytes)?;
            hand_over(&shared.join(name), ids, 0, 0o1777)?;
        }
        for (name, text) in &self.texts {
            fs::write(shared.join(name), text)?;
            hand_over(&shared.join(name), ids, 0, 0o644)?;
        }
        Ok(())
    }

    /// The calling thread must be in the Pod's network namespace.
    pub fn set_sysctls(&self) -> io::Result<()> {
        for (name, value) in &self.sysctls {
            let file = Path::new("/proc/sys").join(name.replace('.', "/"));
            doing(format_args!("set {name} to {value:?}"), fs::write(file, value))?;
        }
        Ok(())
    }
}

impl Projection {
    /// All files change at once, through the link `..data`, which programs watch for.
    ///
    /// Containers have these folders read-only, so none can put a link in our way.
    pub fn write(&self, volume: &Path, ids: Option<&IdMap>) -> io::Result<()> {
        let version = format!("..{}", Timestamp::now().as_nanosecond());
        let group = self.group.unwrap_or(0);
        let ensure_folder = |folder: &Path| {
            fs::create_dir_all(folder)?;
            let mut made = folder.ancestors().take_while(|above| above.starts_with(volume));
            made.try_for_each(|each| hand_over(each, ids, group, 0o755))
        };
        ensure_folder(&volume.join(&version))?;
        for (path, (mode, content)) in &self.files {
            let file = volume.join(&version).join(path);
            ensure_folder(file.parent().unwrap_or(volume))?;
            doing(format_args!("write {path}"), fs::write(&file, content))?;
            hand_over(&file, ids, group, if self.group.is_some() { mode | 0o440 } else { *mode })?;
        }
        let next = volume.join(format!("{version}.link"));
        symlink(&version, &next)?;
        fs::rename(next, volume.join(DATA))?;

        let tops = BTreeSet::from_iter(self.files.keys().filter_map(|path| path.split('/').next()));
        for top in tops.iter().filter(|top| volume.join(top).symlink_metadata().is_err()) {
            symlink(Path::new(DATA).join(top), volume.join(top))?;
        }
        for entry in fs::read_dir(volume)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            // Anything else is the mount point of another volume.
            if entry.file_type()?.is_symlink() && name != DATA && !tops.contains(name.as_str()) {
                fs::remove_file(entry.path())?;
            } else if entry.file_type()?.is_dir() && name.starts_with("..") && name != version {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }
}

/// Makes or empties the file that a container can leave its last words in.
pub fn clear_message(file: &Path, ids: Option<&IdMap>) -> io::Result<()> {
    File::create(file)?;
    hand_over(file, ids, 0, 0o666)
}

/// Gives a file to the container's root, and to this group of the container's.
fn hand_over(path: &Path, ids: Option<&IdMap>, group: u32, mode: u32) -> io::Result<()> {
    let on_host = |id: u32| ids.map_or(Some(id), |ids| ids.on_host(id));
    lchown(path, on_host(0), on_host(group))?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn mount_memory(place: &Path, bytes: Option<u64>) -> io::Result<()> {
    folder::ensure(place)?;
    let size = bytes.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
    let options = CString::new(format!("mode=700{size}"))?;
    let mounted = mount("tmpfs", place, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, &*options);
    doing("mount its folder in memory", mounted)
}
