//! A cgroup for one test. No namespace confines cgroups, so this is how a test's own are told apart.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use crate::eventually;

const MOUNT: &str = "/sys/fs/cgroup";
const V1_CONTROLLERS: [&str; 4] = ["cpu", "memory", "pids", "freezer"];
/// The test's processes live one level down, because on v2 a cgroup cannot have both them and children.
const LEAF: &str = "test";

/// One folder in each hierarchy that Hearth uses.
pub struct TestCgroup(Vec<PathBuf>);

impl TestCgroup {
    pub const VARIABLE: &str = "HEARTH_TEST_CGROUP";

    pub fn create() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("hearth-test-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let folders: Vec<PathBuf> = parents().into_iter().map(|parent| parent.join(&name)).collect();
        for folder in &folders {
            fs::create_dir_all(folder.join(LEAF))
                .unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        }
        Self(folders)
    }

    pub fn to_variable(&self) -> OsString {
        env::join_paths(&self.0).expect("cgroup paths without a colon")
    }

    pub fn inherited() -> Self {
        Self(env::split_paths(&env::var_os(Self::VARIABLE).expect("set by `isolated`")).collect())
    }

    pub fn join(&self) {
        for folder in &self.0 {
            fs::write(folder.join(LEAF).join("cgroup.procs"), "0").expect("joining the test's cgroup");
        }
    }

    /// Every cgroup in it, children before their parents.
    pub fn descendants(&self) -> Vec<PathBuf> {
        fn walk(folder: &Path, found: &mut Vec<PathBuf>) {
            for child in
                fs::read_dir(folder).into_iter().flatten().flatten().filter(|child| child.path().is_dir())
            {
                walk(&child.path(), found);
            }
            found.push(folder.into());
        }
        let mut found = Vec::new();
        for folder in &self.0 {
            walk(folder, &mut found);
        }
        found
    }

    /// On v1 a frozen process does not die, and would keep a failed test's PID namespace from ending.
    pub fn thaw(&self) {
        for state in self
            .descendants()
            .into_iter()
            .map(|folder| folder.join("freezer.state"))
            .filter(|state| state.exists())
        {
            let _ = fs::write(state, "THAWED");
        }
    }

    pub fn remove(self) {
        eventually("the test's cgroups are empty", || self.descendants().iter().try_for_each(fs::remove_dir));
    }
}

fn parents() -> Vec<PathBuf> {
    let mount = Path::new(MOUNT);
    if mount.join("cgroup.controllers").exists() {
        fs::write(mount.join("cgroup.subtree_control"), "+cpu +memory +pids")
            .expect("the root cgroup's controllers");
        return vec![mount.into()];
    }
    let own = fs::read_to_string("/proc/self/cgroup").expect("our own cgroups");
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let used = controllers.split(',').find(|controller| V1_CONTROLLERS.contains(controller))?;
        Some(mount.join(used).join(path))
    };
    own.lines().filter_map(folder).collect()
}
