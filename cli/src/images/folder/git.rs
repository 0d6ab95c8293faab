//! What only Git knows of a folder: which files it tracks, and where it keeps the rules that are not in the folder.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A hook that deploys has these set, for a repository that may not be the folder's.
const HOOK_VARIABLES: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];
const SUBMODULE_MODE: &[u8] = b"160000";
const SPARSE_TAG: &[u8] = b"S";

pub fn is_top(folder: &Path) -> bool {
    folder.join(".git").exists()
}

/// The user's own rules and then the repository's, which win over them.
pub fn exclude_files(top: &Path) -> Vec<PathBuf> {
    let path = |arguments: &[&str]| {
        let printed = git(top, arguments).ok()?;
        Some(top.join(OsStr::from_bytes(printed.trim_ascii_end())))
    };
    let own =
        path(&["config", "--path", "core.excludesFile"]).or_else(ignore::gitignore::gitconfig_excludes_path);
    let shared =
        path(&["rev-parse", "--git-path", "info/exclude"]).unwrap_or_else(|| top.join(".git/info/exclude"));
    own.into_iter().chain([shared]).filter(|file| file.is_file()).collect()
}

/// What a clone would have under one folder. Paths are absolute.
#[derive(Default)]
pub struct Index {
    tracked: BTreeSet<PathBuf>,
    pub submodules: BTreeSet<PathBuf>,
    /// What a sparse checkout has not written.
    pub absent: Vec<PathBuf>,
}

impl Index {
    pub fn under(folder: &Path) -> Result<Self> {
        let mut index = Self::default();
        // Each row is `TAG MODE ID STAGE`, a tab, and the path.
        for row in git(folder, &["ls-files", "-z", "-t", "--stage"])?.split(|byte| *byte == 0) {
            let Some(tab) = row.iter().position(|byte| *byte == b'\t') else { continue };
            let path = folder.join(OsStr::from_bytes(&row[tab + 1..]));
            let mut fields = row.split(|byte| *byte == b' ');
            if fields.next() == Some(SPARSE_TAG) && path.symlink_metadata().is_err() {
                index.absent.push(path.clone());
            }
            if fields.next() == Some(SUBMODULE_MODE) {
                index.submodules.insert(path.clone());
            }
            index.tracked.insert(path);
        }
        Ok(index)
    }

    /// Whether it is a tracked file, or a folder that holds one.
    pub fn tracks(&self, path: &Path) -> bool {
        let mut from_there = self.tracked.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        from_there.next().is_some_and(|next| next.starts_with(path))
    }
}

fn git(folder: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    // With that setting, a repository could have a program of its own run.
    command.args(["-c", "core.fsmonitor=false"]).args(arguments).current_dir(folder).stdin(Stdio::null());
    for variable in HOOK_VARIABLES {
        command.env_remove(variable);
    }
    let output = command.output().context("it cannot be run")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default()
    );
    Ok(output.stdout)
}
