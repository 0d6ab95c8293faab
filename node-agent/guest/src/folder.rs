//! Makes folders to mount on, in an image that may have anything in their place.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::failure::doing;

/// In a machine's root.
pub const KERNELS: [&str; 3] = ["dev", "proc", "sys"];

/// Makes it and its parents, open to all whatever the umask is. A link that leads nowhere gets its target.
pub fn ensure(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Ok(()),
        Ok(_) => Err(ErrorKind::NotADirectory.into()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let parent = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
            if parent == path {
                return Err(error);
            }
            ensure(parent)?;
            match fs::read_link(path) {
                Ok(target) => ensure(&parent.join(target)),
                Err(_) => fs::create_dir(path)
                    .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o755))),
            }
        }
        Err(error) => Err(error),
    }
}

/// Replaces a link or a file of this name.
pub fn ensure_real(name: &str) -> io::Result<()> {
    if fs::symlink_metadata(name).is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    let _ = fs::remove_file(name);
    doing(format_args!("make /{name}"), fs::create_dir(name))
}

/// For a folder that a spec names. The caller must be inside the machine's root.
pub fn ensure_own(path: &str) -> io::Result<()> {
    let real = match ensure(Path::new(path)).and_then(|()| fs::canonicalize(path)) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            return Err(io::Error::other(format!("a file of the image is in the way of the folder {path}")));
        }
        real => doing(format_args!("make the folder {path}"), real)?,
    };
    if real.iter().nth(1).is_none_or(|top| KERNELS.iter().any(|name| top == *name)) {
        let real = real.display();
        return Err(io::Error::other(format!(
            "a link of the image turns the folder {path} into {real}, which cannot be covered"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_that_leads_nowhere_gets_its_target_and_a_loop_or_a_file_is_an_error() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        symlink("var/lib/data", at("data")).unwrap();
        ensure(&at("data/inner")).unwrap();
        assert!(at("var/lib/data/inner").is_dir());

        symlink("loop/more", at("loop")).unwrap();
        assert_eq!(ensure(&at("loop")).unwrap_err().raw_os_error(), Some(libc::ELOOP));
        fs::write(at("file"), "").unwrap();
        for blocked in ["file", "file/inner"] {
            assert_eq!(ensure(&at(blocked)).unwrap_err().kind(), ErrorKind::NotADirectory);
        }
    }
}
