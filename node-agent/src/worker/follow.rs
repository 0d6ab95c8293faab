//! Passes on what a running machine's daemon says, until its command ends or it is idle.

use std::future::pending;
use std::time::Duration;

use hearth_guest::protocol::MainState;
use hearth_types::machine::SuspendedBy;
use hearth_types::{MachineSpec, Reason};
use tokio::time::{Instant, sleep, sleep_until};

use super::bootstrap::restart_policy;
use super::plan::{self, Step};
use super::report::Report;
use super::reporter;
use super::state::{Hold, Wait, Worker};
use crate::runtime::News;

/// Before a daemon whose connection broke is asked again.
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
/// A machine that lasted this long starts again without delay.
const STABLE_RUN: Duration = Duration::from_secs(60);

enum Event {
    News(anyhow::Result<News>),
    /// With how many requests it had had.
    Idle(u64),
    /// It is time for another attempt to suspend it.
    Retry,
}

impl Worker {
    /// Gives the step that follows, or `None` if the machine must be looked at to know.
    pub(super) async fn follow(&mut self, spec: &MachineSpec) -> Result<Option<Step>, Hold> {
        let since = Instant::now();
        let mut version = 0;
        // An earlier agent has told of those that the first status counts.
        let mut memory_kills = None;
        let guest = self.runtime.guest(&self.record);
        if let Some(certificate) = self.authority(spec)?
            && let Err(error) = guest.call(http::Method::PUT, "/v1/authority", certificate.into()).await
        {
            // Its requests to those names then fail, and all else works.
            self.warn(format_args!("it does not trust its host's certificates: {error:#}"));
        }
        self.handle.guest.send_replace(Some(guest));
        loop {
            let event = self.unless_reordered(self.next_event(spec, version)).await?;
            if since.elapsed() > STABLE_RUN {
                self.backoff.reset();
            }
            let status = match event {
                Event::News(Ok(News::Status(status))) => status,
                Event::News(Ok(News::Down)) | Event::Retry => return Ok(None),
                Event::News(Ok(News::Disconnected)) => {
                    return Err(Hold::Wait(Wait::until(sleep(RECONNECT_PAUSE))));
                }
                Event::News(Err(error)) => return Err(error.into()),
                Event::Idle(arrivals) => {
                    self.arrivals_when_idle = arrivals;
                    return Ok(Some(Step::Suspend(SuspendedBy::Idle)));
                }
            };
            if status.state == MainState::Ended {
                return Ok(Some(plan::after_end(Some(&status), self.record.restarts, restart_policy(spec))));
            }
            let mut report = Report::running(spec, &status, self.record.slot.map(|slot| slot.address));
            if let Some((why, _)) = &self.unsuspended {
                report.outcome = why.clone();
            }
            self.publish(report);
            if status.restarts > self.record.restarts {
                self.update(|record| record.restarts = status.restarts).await?;
            }
            if let Some(before) = memory_kills.replace(status.memory_kills) {
                self.announce_kills(spec, status.memory_kills.saturating_sub(before));
            }
            version = status.version;
        }
    }

    fn announce_kills(&self, spec: &MachineSpec, count: u64) {
        let Some(placement) = self.in_force.as_ref().filter(|_| count > 0) else { return };
        let message = format!(
            "the kernel killed {count} of its processes at the limit of {} (raise resources.memory); its command goes on",
            spec.resources.memory()
        );
        self.shared.events.warning(reporter::about(placement), Reason::OutOfMemory.as_str(), message);
    }

    async fn next_event(&self, spec: &MachineSpec, version: u64) -> Event {
        let timer = async {
            if let Some((_, retry)) = &self.unsuspended {
                sleep_until(*retry).await;
                return Event::Retry;
            }
            match &spec.lifetime.suspend_after_idle {
                Some(limit) => Event::Idle(self.until_idle(limit.get()).await),
                None => pending().await,
            }
        };
        tokio::select! {
            news = self.runtime.news(&self.record, version) => Event::News(news),
            event = timer => event,
        }
    }

    /// Returns when it has had no request and no foreground exec for `limit`, with how many requests there had been.
    async fn until_idle(&self, limit: Duration) -> u64 {
        let mut visits = self.handle.visits.subscribe();
        loop {
            let closed = visits.wait_for(|visits| visits.open == 0).await.map(|visits| *visits);
            let Ok(seen) = closed else { continue };
            sleep_until(seen.last + limit).await;
            if visits.borrow().arrivals != seen.arrivals {
                continue;
            }
            // In doubt it is busy: freezing work in progress is the worse mistake.
            let idle = self.runtime.idle_time(&self.record).await.unwrap_or_default();
            if idle >= limit {
                return seen.arrivals;
            }
            sleep(limit - idle).await;
        }
    }
}
