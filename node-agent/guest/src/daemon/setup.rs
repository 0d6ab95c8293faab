//! Writes the files that the workload expects to find when it starts.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::user::User;
use crate::protocol::Bootstrap;

fn failed(path: &str, error: io::Error) -> String {
    format!("cannot write {path}: {error}")
}

/// The files that say which machine this is.
pub fn write_identity(
    Bootstrap { hostname, address, resolv_conf, vm, .. }: &Bootstrap,
) -> Result<(), String> {
    let system = [
        ("/etc/hostname", format!("{hostname}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost\n::1 localhost\n{address} {hostname}\n")),
        ("/etc/resolv.conf", resolv_conf.clone()),
    ];
    let machine_id = vm.as_ref().map(|vm| ("/etc/machine-id", format!("{}\n", vm.machine_id)));
    system.into_iter().chain(machine_id).try_for_each(|(path, text)| {
        replace(Path::new(path), text.as_bytes(), 0o644, (0, 0)).map_err(|error| failed(path, error))
    })
}

/// Safe to repeat.
pub fn prepare(bootstrap: &Bootstrap, user: &User) -> Result<(), String> {
    if let Some(pod) = &bootstrap.main.pod {
        if user.uid == 0 && !pod.may_be_root {
            return Err("container has runAsNonRoot and image will run as root".into());
        }
        return pod.fs_group.as_ref().map_or(Ok(()), super::fs_group::share);
    }
    write_identity(bootstrap)?;
    if let Some(certificate) = &bootstrap.authority {
        super::authority::install(certificate).map_err(|error| failed("the trusted certificates", error))?;
    }
    for file in &bootstrap.files {
        let data = BASE64_STANDARD.decode(&file.data_b64).map_err(io::Error::other);
        data.and_then(|data| replace(Path::new(&file.path), &data, file.mode, (user.uid, user.gid)))
            .map_err(|error| failed(&file.path, error))?;
    }
    for volume in &bootstrap.volumes {
        super::volume::hand_over(Path::new(volume), user).map_err(|error| {
            format!("cannot give the Volume at {volume} to the user {}: {error}", user.uid)
        })?;
    }
    for folder in &bootstrap.main.folders {
        // An image that names what cannot be a folder runs all the same.
        let _ = fs::create_dir_all(folder);
    }
    let cwd = &bootstrap.main.cwd;
    if !Path::new(cwd).is_dir() {
        fs::create_dir_all(cwd)
            .and_then(|()| chown(cwd, Some(user.uid), Some(user.gid)))
            .map_err(|error| failed(cwd, error))?;
    }
    Ok(())
}

/// Removes what is there first: images often have a dangling link in these places.
fn replace(path: &Path, data: &[u8], mode: u32, (uid, gid): (u32, u32)) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = match fs::remove_file(path) {
        // It is mounted alone.
        Err(error) if error.kind() == ErrorKind::ResourceBusy => File::create(path)?,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => File::options().write(true).create_new(true).mode(0o600).open(path)?,
    };
    file.write_all(data)?;
    fchown(&file, Some(uid), Some(gid))?;
    file.set_permissions(Permissions::from_mode(mode))
}
