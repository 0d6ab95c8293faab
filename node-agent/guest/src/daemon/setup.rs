//! Writes the files that the workload expects to find when it starts.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::user::User;
use crate::protocol::Bootstrap;

/// Safe to repeat.
pub fn prepare(bootstrap: &Bootstrap, user: &User) -> Result<(), String> {
    let Bootstrap { hostname, address, resolv_conf, .. } = bootstrap;
    let failed = |path: &str, error: io::Error| format!("cannot write {path}: {error}");
    let system = [
        ("/etc/hostname", format!("{hostname}\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost\n::1 localhost\n{address} {hostname}\n")),
        ("/etc/resolv.conf", resolv_conf.clone()),
    ];
    for (path, text) in system {
        replace(Path::new(path), text.as_bytes(), 0o644, (0, 0)).map_err(|error| failed(path, error))?;
    }
    for file in &bootstrap.files {
        let data = BASE64_STANDARD.decode(&file.data_b64).map_err(io::Error::other);
        data.and_then(|data| replace(Path::new(&file.path), &data, file.mode, (user.uid, user.gid)))
            .map_err(|error| failed(&file.path, error))?;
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
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(data)?;
    fchown(&file, Some(uid), Some(gid))?;
    file.set_permissions(Permissions::from_mode(mode))
}
