//! Starts Hearth, and notices sooner than the tests need to when it is ready.

use std::time::{Duration, Instant};

use hearth_testbed::Daemon;

use crate::harness::{Cluster, binary};
use crate::processes::Processes;

const POLL: Duration = Duration::from_millis(2);
/// Room for 2,048 hosts.
pub const WIDE_RANGE: &str = "--cluster-cidr 10.128.0.0/10";

impl Cluster {
    /// Gives the time until it said that it was ready. `hearth up` says so once its Host is.
    pub async fn launch(&mut self) -> Duration {
        let mut command = binary();
        let start = Instant::now();
        command.args(&self.arguments).arg("--json").arg("--data-dir").arg(&self.data);
        let process = self.process.insert(Daemon::spawn(&mut command));
        while !process.log().contains(r#""ready""#) {
            assert!(!process.has_ended(), "{}", process.log());
            tokio::time::sleep(POLL).await;
        }
        start.elapsed()
    }

    /// Hearth's own process.
    pub fn itself(&self) -> Processes {
        self.process.iter().map(Daemon::pid).collect()
    }
}
