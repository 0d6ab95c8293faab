//! File operations that must survive a crash, or what a workload can do to a folder.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use hearth_disk::Survives;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

/// Makes a folder, and its parents, that only we can enter. Images and disks hold set-user-ID programs.
pub fn private_folder(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Makes a folder that everyone in a machine can enter, whatever our umask is.
pub fn open_folder(path: &Path) -> io::Result<()> {
    if !path.is_dir() {
        std::fs::create_dir_all(path)?;
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// Replaces a file whole, or not at all.
pub fn replace(path: &Path, bytes: &[u8], mode: u32, survives: Survives) -> Result<()> {
    hearth_disk::replace(path, bytes, mode, survives)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Sets the time of a file to now. False if there is no such file.
pub fn touch(path: &Path) -> bool {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    utimensat(CWD, path, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty()).is_ok()
        || path.exists()
}

/// Removes a tree if it is there. `std::fs::remove_dir_all` recurses, and a workload can nest folders
/// deep enough to overflow our stack.
pub async fn remove_tree(path: &Path) -> Result<()> {
    if path.symlink_metadata().is_ok() {
        let output = tokio::process::Command::new("rm")
            .args(["-rf", "--"])
            .arg(path)
            .output()
            .await
            .context("cannot run rm")?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("rm failed")
        );
    }
    Ok(())
}

/// Copies a tree with its owners, times, attributes, links and holes. `to` must not exist. It blocks.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    let mut copy = std::process::Command::new("cp");
    copy.args(["--archive", "--preserve=xattr", "--reflink=auto", "--no-target-directory", "--"]);
    let output = copy.arg(from).arg(to).output().context("cannot run cp")?;
    let complaint: String = String::from_utf8_lossy(&output.stderr).chars().take(300).collect();
    ensure!(output.status.success(), "{}", complaint.lines().next().unwrap_or("cp failed"));
    Ok(())
}

/// Removes those entries of a folder, if it is there, whose names are `unwanted`.
pub async fn remove_entries(folder: &Path, unwanted: impl Fn(&str) -> bool) -> Result<()> {
    let names: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    for name in names {
        if unwanted(&name.to_string_lossy()) {
            remove_tree(&folder.join(name)).await?;
        }
    }
    Ok(())
}

/// A short name for `parts` that is safe in a path, and that nobody can make collide with another's.
pub fn digest_name(parts: &[&[u8]]) -> String {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finish().as_ref()[..12])
}

/// What a folder takes of its disk. `du` copes with any depth, and with files that come and go.
pub async fn measure(folder: &Path) -> Result<u64> {
    let mut du = tokio::process::Command::new("du");
    let output =
        du.args(["-skx", "--"]).arg(folder).kill_on_drop(true).output().await.context("cannot run du")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let kib: u64 = printed.split_whitespace().next().context("du gave no size")?.parse()?;
    Ok(kib << 10)
}
