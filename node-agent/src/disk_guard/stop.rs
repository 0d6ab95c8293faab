//! Stops a machine for the sake of the host's disk, and leaves word of why.

use std::fs;
use std::time::Duration;

use crate::Node;
use crate::folder::Folder;
use crate::ledger::Record;
use crate::uid::Uid;

const KILL_DEADLINE: Duration = Duration::from_secs(1);
/// In the folder of a run: why it was stopped.
const STOPPED: &str = "stopped";

/// Why the machine's last run was stopped, if the guard did that.
pub fn why_stopped(folder: &Folder) -> Option<String> {
    fs::read_link(folder.run().join(STOPPED)).ok().map(|why| why.to_string_lossy().into())
}

/// Whether it runs, and has not been stopped already.
pub fn can_stop(folder: &Folder, record: &Record) -> bool {
    record.cgroup.is_some() && folder.run().exists() && why_stopped(folder).is_none()
}

pub async fn stop(node: &Node, uid: &Uid, record: &Record, why: &str) {
    let Some(cgroup) = &record.cgroup else { return };
    // A short link takes no block.
    let _ = std::os::unix::fs::symlink(why, node.ledger.folder(uid).run().join(STOPPED));
    let _ = cgroup.thaw();
    let _ = tokio::time::timeout(KILL_DEADLINE, cgroup.signal_and_wait(rustix::process::Signal::KILL)).await;
    node.warn_on_host("MachineStopped", format!("{}/{}: {why}", record.namespace, record.name)).await;
}
