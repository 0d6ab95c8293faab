//! Gives back the memory that a long-running command has used for its start, or for work that is over.

use std::time::Duration;

use hearth_guest::pages;
use rustix::time::{ClockId, clock_gettime};

/// By then a start is over.
const START: Duration = Duration::from_secs(3);
const QUIET_SPELL: Duration = Duration::from_secs(30);
/// Of CPU time, in such a spell.
const MOST_WORK: Duration = Duration::from_millis(150);

/// The next request pays for the pages that it needs again, so a process that has work keeps them.
pub async fn shrink_when_quiet() {
    tokio::time::sleep(START).await;
    pages::give_back();
    loop {
        let before = cpu_time();
        tokio::time::sleep(QUIET_SPELL).await;
        if cpu_time().saturating_sub(before) < MOST_WORK {
            pages::give_back();
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
