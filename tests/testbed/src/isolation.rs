//! Runs a test again inside new network, mount and PID namespaces.
//!
//! Machines outlive the process that started them, so only the end of a PID namespace is sure to end
//! them. The network has loopback and no route, so a test can reach nothing that it did not start.

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::cgroup::TestCgroup;
use crate::{HostState, output, run};

/// Set inside the namespaces, to the test's own folder.
const FOLDER: &str = "HEARTH_TEST_FOLDER";
/// A name that matched no test would also exit with 0, so the test proves with this file that it ran.
const PASSED: &str = "passed";
const DEADLINE_SECONDS: &str = "2400";

/// Runs `test` in namespaces of its own, and fails if it leaves a process, mount, link, route, firewall
/// rule or cgroup behind. Call it first, and once, in a `#[test]` function.
pub fn isolated(test: impl FnOnce()) {
    match env::var_os(FOLDER) {
        None => enter(),
        Some(folder) => {
            run(&["ip", "link", "set", "lo", "up"]);
            assert_eq!(run(&["ip", "route", "show", "default"]), "", "the test's network must lead nowhere");
            TestCgroup::inherited().join();
            let before = HostState::read();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                test();
                before.assert_restored();
            }));
            TestCgroup::inherited().thaw();
            outcome.unwrap_or_else(|failure| panic::resume_unwind(failure));
            fs::write(PathBuf::from(folder).join(PASSED), "").expect("the test's folder");
        }
    }
}

/// A new, empty folder that lasts until the isolated test ends.
pub fn scratch(name: &str) -> PathBuf {
    tempfile::Builder::new()
        .prefix(&format!("{name}-"))
        .tempdir_in(folder())
        .expect("the test's folder")
        .keep()
}

pub(crate) fn folder() -> PathBuf {
    env::var_os(FOLDER).expect("this works only inside `isolated`").into()
}

fn enter() {
    assert!(
        rustix::process::geteuid().is_root(),
        "this test makes namespaces, which takes root: use hack/test"
    );
    let thread = std::thread::current();
    let name = thread.name().expect("the test runner names each thread after its test");
    let folder = tempfile::Builder::new().prefix("hearth-test-").tempdir().expect("a temporary folder");
    let cgroup = TestCgroup::create();
    let mut command = Command::new("timeout");
    command
        .args(["--signal=KILL", "--verbose", "--foreground", DEADLINE_SECONDS])
        .args(["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"])
        // The shell stays as PID 1 and reaps orphans, as a host's init would.
        .args(["bash", "-c", r#""$@" 2>&1; exit $?"#, "init"])
        .arg(env::current_exe().expect("the test binary"))
        .args([name, "--exact", "--nocapture", "--include-ignored"])
        .env(FOLDER, folder.path())
        .env(TestCgroup::VARIABLE, cgroup.to_variable());
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    let (Ok(printed) | Err(printed)) = output(&mut command);
    cgroup.remove();
    print!("{printed}");
    assert!(folder.path().join(PASSED).exists(), "{name} failed inside its namespaces");
}
