//! Saves a guest as a generation, in the folder of its run.
//!
//! Only the pages that have changed are written. They go into the memory that the guest was restored from if nothing else
//! has that, and otherwise into a copy of it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use anyhow::Result;
use hearth_types::platform::Platform;

use super::vm::{Vm, driver};
use crate::disk::generation::{Generation, IMAGE, MANIFEST, MEMORY, Manifest, STATE};
use crate::disk::sparse;
use crate::guest::Guest;
use crate::runner::Kind;
use crate::{files, threads};

/// Firecracker calls a save of only the changed pages a developer preview, so that is used only where it has been tested.
const TRUSTED_WITH_DIFFS: &str = "Firecracker 1.16";

/// Memory that is still to be copied.
struct Copy {
    from: File,
    to: File,
}

impl Vm {
    /// Saves a guest that is to run on, and leaves it paused, also after an error. A guest that has been bootstrapped is frozen
    /// through `guest`, as late as can be. Nothing is sure to be on disk yet.
    pub async fn save(&self, guest: Option<&Guest>) -> Result<Generation> {
        make(self.begin_save(guest).await?).await?;
        if let Some(guest) = guest {
            freeze(guest).await?;
        }
        self.finish_save().await
    }

    /// The same, for a guest that is to end, which is frozen at once. `may_go_on` is asked when its workload is frozen, while
    /// its daemon still answers and no connection is cut.
    pub async fn save_to_suspend(
        &self,
        guest: &Guest,
        may_go_on: impl Future<Output = Result<()>>,
    ) -> Result<Generation> {
        let copy = self.begin_save(Some(guest)).await?;
        let freezing = async {
            freeze(guest).await?;
            may_go_on.await
        };
        let (copied, frozen) = tokio::join!(make(copy), freezing);
        frozen.and(copied)?;
        self.finish_save().await
    }

    /// Removes what a save has written.
    pub async fn drop_save(&self) -> Result<()> {
        files::remove_tree(&self.jail().next().0).await
    }

    async fn begin_save(&self, guest: Option<&Guest>) -> Result<Option<Copy>> {
        self.drop_save().await?;
        let manifest = Manifest {
            platform: self.runner.platform.clone(),
            token: guest.map(Guest::token).unwrap_or_default().into(),
        };
        let this = self.clone();
        threads::blocking(move || {
            let next = this.jail().next();
            files::private_folder(&next.0)?;
            fs::write(next.file(MANIFEST), serde_json::to_vec(&manifest)?)?;
            fs::hard_link(this.folder.run().join(IMAGE), next.file(IMAGE))?;
            File::create(next.file(STATE))?;
            Ok(this.provide_memory(&next)?)
        })
        .await
    }

    fn provide_memory(&self, next: &Generation) -> io::Result<Option<Copy>> {
        let baseline = self.baseline();
        if self.runner.kind == Kind::Firecracker
            && Platform::parse(&self.runner.platform).vmm != TRUSTED_WITH_DIFFS
        {
            // Without one, it writes every page.
            let _ = fs::remove_file(&baseline);
        }
        if !baseline.try_exists()? {
            return File::create(next.file(MEMORY)).map(|_| None);
        }
        if self.owns_baseline()? {
            // The guest has its own copy of each page that is written there, so it notices nothing, even if the save fails.
            fs::set_permissions(&baseline, PermissionsExt::from_mode(0o644))?;
            return fs::hard_link(&baseline, next.file(MEMORY)).map(|()| None);
        }
        Ok(Some(Copy { from: File::open(&baseline)?, to: File::create_new(next.file(MEMORY))? }))
    }

    /// Whoever else runs on that file, or has stored it, has a link to it.
    fn owns_baseline(&self) -> io::Result<bool> {
        let baseline = self.baseline().metadata()?;
        let ours = [self.baseline(), self.folder.run().join(MEMORY), self.jail().path().join(MEMORY)];
        let links = ours.iter().flat_map(fs::symlink_metadata).filter(|file| file.ino() == baseline.ino());
        Ok(links.count() as u64 == baseline.nlink())
    }

    async fn finish_save(&self) -> Result<Generation> {
        let vmm = driver(self.runner.kind);
        let jail = self.jail();
        let next = jail.next();
        vmm.pause(&jail).await?;
        vmm.save(&jail, &self.baseline(), &next).await?;
        next.seal()?;
        Ok(next)
    }
}

async fn freeze(guest: &Guest) -> Result<()> {
    guest.freeze().await?;
    guest.copy_whole_log().await
}

async fn make(copy: Option<Copy>) -> Result<()> {
    let Some(Copy { from, to }) = copy else { return Ok(()) };
    let copied = threads::blocking(move || Ok(sparse::copy_into(&from, &to).map(|()| to)?)).await?;
    // The disk can take it while the guest is saved, and has less to do when the save is synced.
    // SAFETY: the call takes no pointer, and the descriptor is open.
    tokio::task::spawn_blocking(move || unsafe {
        libc::sync_file_range(copied.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
    });
    Ok(())
}
