//! The image `host`: this host's programs and libraries, in a root that shows nothing else of it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Image;
use super::layer::Layers;
use crate::files;

/// Each is shown if it is a folder, and copied if it is a link.
const PROGRAM_FOLDERS: [&str; 7] = ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"];
const EMPTY_FOLDERS: [(&str, u32); 9] = [
    ("etc", 0o755),
    ("home", 0o755),
    ("opt", 0o755),
    ("root", 0o700),
    ("run", 0o755),
    ("srv", 0o755),
    ("tmp", 0o1777),
    ("var", 0o755),
    ("var/tmp", 0o1777),
];
/// What programs need from `/etc` to work. None of it is secret, or says anything of this host's users.
const COPIED: [&str; 11] = [
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/tls/cert.pem",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
];
const GENERATED: [(&str, &str); 3] = [
    ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"),
    ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
    ("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
];

pub async fn image(layers: &Layers) -> Result<Image> {
    let is_folder =
        |name: &&str| Path::new("/").join(name).symlink_metadata().is_ok_and(|found| found.is_dir());
    let host_folders: Vec<String> = PROGRAM_FOLDERS.into_iter().filter(is_folder).map(String::from).collect();
    if let Some(shown) = host_folders.iter().find(|name| layers.root().starts_with(Path::new("/").join(name)))
    {
        bail!("it would show Hearth's own data folder, which lies under /{shown}; use another --data-dir");
    }
    // A layer that is mounted must not change, so a host whose packages have changed gets a new one.
    let times = COPIED.map(|path| Path::new(path).symlink_metadata().map_or(0, |found| found.ctime()));
    let name =
        files::digest_name(&[
            format!("{PROGRAM_FOLDERS:?} {EMPTY_FOLDERS:?} {GENERATED:?} {times:?}").as_bytes()
        ]);
    if !layers.has(&name) {
        layers.build(&name, |root, folder| Ok(fill(&root.join(folder))?)).await?;
    }
    Ok(Image { layers: vec![name], host_folders, env: vec!["LANG=C.UTF-8".into()], ..Default::default() })
}

fn fill(root: &Path) -> io::Result<()> {
    for (folder, mode) in EMPTY_FOLDERS {
        fs::create_dir(root.join(folder))?;
        fs::set_permissions(root.join(folder), Permissions::from_mode(mode))?;
    }
    for name in PROGRAM_FOLDERS {
        match fs::read_link(Path::new("/").join(name)) {
            Ok(target) => symlink(target, root.join(name))?,
            Err(_) if Path::new("/").join(name).is_dir() => files::open_folder(&root.join(name))?,
            Err(_) => {}
        }
    }
    for (path, text) in GENERATED {
        fs::write(root.join(path), text)?;
        fs::set_permissions(root.join(path), Permissions::from_mode(0o644))?;
    }
    COPIED.iter().try_for_each(|path| copy(Path::new(path), root))
}

/// Copies a tree to the same place under `root`, but for what not everyone on the host may read.
fn copy(path: &Path, root: &Path) -> io::Result<()> {
    let Some(found) = path.symlink_metadata().ok().filter(|found| found.mode() & 0o004 != 0) else {
        return Ok(());
    };
    let target: PathBuf = root.join(path.strip_prefix("/").unwrap_or(path));
    let parents: Vec<&Path> = target.ancestors().skip(1).take_while(|parent| !parent.exists()).collect();
    parents.into_iter().rev().try_for_each(files::open_folder)?;
    if found.is_symlink() {
        symlink(fs::read_link(path)?, target)
    } else if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|child| copy(&child?.path(), root))
    } else if found.is_file() {
        fs::copy(path, target).map(drop)
    } else {
        Ok(())
    }
}
