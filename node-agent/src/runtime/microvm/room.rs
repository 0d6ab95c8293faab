//! Keeps saves from filling the host's disk. A guest that writes out its files to a full disk loses them.

use anyhow::Result;
use hearth_types::Quantity;
use hearth_types::machine::Resources;
use tokio::sync::watch;

use crate::disk::layered;
use crate::folder::Folder;

#[derive(Debug, thiserror::Error)]
#[error("its host's disk is too full to save it, which needs {0} free")]
pub struct DiskFull(Quantity);

/// How many bytes the saves that are under way may still write.
#[derive(Default)]
pub struct Room(watch::Sender<u64>);

pub struct Reservation<'a>(&'a Room, u64);

impl Room {
    /// For the memory of a guest, and if asked for a copy of its disk. It waits while other saves hold what it needs.
    pub async fn reserve(
        &self,
        folder: &Folder,
        resources: &Resources,
        with_disk: bool,
    ) -> Result<Reservation<'_>> {
        let memory = resources.memory().bytes();
        let disk = layered::used_bytes(&folder.vm_disk())?;
        // A kernel lets up to a fifth of its memory wait to be written.
        let needed = memory + memory / 4 + if with_disk { disk } else { 0 };
        let mut others = self.0.subscribe();
        loop {
            let space = rustix::fs::statvfs(&folder.0)?;
            let free = space.f_bavail * space.f_frsize;
            let held = *others.borrow_and_update();
            let take = |held: &mut u64| {
                free.saturating_sub(*held) >= needed && {
                    *held += needed;
                    true
                }
            };
            if self.0.send_if_modified(take) {
                return Ok(Reservation(self, needed));
            }
            if held == 0 && !others.has_changed()? {
                return Err(DiskFull(Quantity::from_bytes(needed.next_multiple_of(1 << 20))).into());
            }
            others.changed().await?;
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|held| *held -= self.1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn saves_that_fit_only_one_at_a_time_take_turns() {
        let scratch = tempfile::tempdir().unwrap();
        let room = Room::default();
        let folder = Folder(scratch.path().into());
        std::fs::create_dir(folder.disk()).and_then(|()| std::fs::write(folder.vm_disk(), "")).unwrap();
        let space = rustix::fs::statvfs(&folder.0).unwrap();
        let sized = |percent: u64| Resources {
            memory: Some(Quantity::from_bytes(space.f_bavail * space.f_frsize / 100 * percent)),
            ..Default::default()
        };
        let large = sized(55);
        let too_large = sized(200);

        let first = room.reserve(&folder, &large, false).await.unwrap();
        let mut second = Box::pin(room.reserve(&folder, &large, false));
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        drop(second.await.unwrap());
        assert!(room.reserve(&folder, &too_large, false).await.is_err_and(|error| error.is::<DiskFull>()));
    }
}
