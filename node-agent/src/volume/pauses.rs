//! Which Volumes are being copied. Their machines do not answer meanwhile, and must not be taken for dead.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::uid::Uid;

/// Longer than any question to a machine takes to fail.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// When each Volume's last pause has ended. `None` while it lasts.
#[derive(Default)]
pub struct Pauses(watch::Sender<HashMap<Uid, Option<Instant>>>);

/// It ends when this is dropped.
pub struct Pause<'a> {
    pauses: &'a Pauses,
    volume: Uid,
}

impl Pauses {
    /// It waits for an earlier pause of the same Volume.
    pub async fn begin(&self, volume: &Uid) -> Pause<'_> {
        let try_to_begin = |all: &mut HashMap<Uid, Option<Instant>>| {
            all.retain(|_, end| end.is_none_or(|end| end.elapsed() < REMEMBERED_FOR));
            all.insert(volume.clone(), None) != Some(None)
        };
        while !self.0.send_if_modified(try_to_begin) {
            self.until_over(std::slice::from_ref(volume)).await;
        }
        Pause { pauses: self, volume: volume.clone() }
    }

    pub async fn until_over(&self, volumes: &[Uid]) {
        let mut changes = self.0.subscribe();
        let _ = changes.wait_for(|all| volumes.iter().all(|volume| all.get(volume) != Some(&None))).await;
    }

    /// Whether a machine with these Volumes has been paused since `time`. It answers once that is over.
    pub async fn explain_silence_since(&self, time: Instant, volumes: &[Uid]) -> bool {
        self.until_over(volumes).await;
        let all = self.0.borrow();
        volumes.iter().filter_map(|volume| all.get(volume)).any(|end| end.is_none_or(|end| end >= time))
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.pauses.0.send_modify(|all| {
            all.insert(self.volume.clone(), Some(Instant::now()));
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_of_a_volume_take_turns_and_explain_only_the_silence_that_they_overlap() {
        let volume = [Uid::parse("0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e").unwrap()];
        let pauses = Pauses::default();
        let asked = Instant::now();
        assert!(!pauses.explain_silence_since(asked, &volume).await);

        let first = pauses.begin(&volume[0]).await;
        assert!(pauses.begin(&volume[0]).now_or_never().is_none());
        assert!(pauses.explain_silence_since(asked, &volume).now_or_never().is_none());
        drop(first);
        assert!(pauses.explain_silence_since(asked, &volume).await);

        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(!pauses.explain_silence_since(Instant::now(), &volume).await);
    }
}
