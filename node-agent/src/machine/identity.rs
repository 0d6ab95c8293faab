//! Gives a container its user IDs, and makes its files fit them.

use anyhow::{Context, Result, bail};
use hearth_guest::container::IdMap;
use hearth_types::MachineSpec;

use super::worker::Worker;
use crate::container::{Users, shift};
use crate::disk::survey::Survey;
use crate::image::Image;
use crate::{files, threads};

impl Worker {
    /// The IDs for its next run, with every one that its spec, its image, its disk and its Volumes name. They are not recorded yet.
    pub(super) async fn choose_ids(&self, spec: &MachineSpec, image: &Image) -> Result<Option<IdMap>> {
        let node = &self.node;
        let earlier = self.record.ids.clone();
        let is_shifted = node.containers.users == Users::Own { is_shifted: true };
        // Now, while the record still says that its disk is shifted.
        if let Some(earlier) = earlier.clone().filter(|earlier| earlier.is_shifted && !is_shifted) {
            self.shift_disk(IdMap { is_shifted: false, ..earlier }).await?;
        }
        match &node.containers.users {
            Users::Own { .. } => {}
            Users::Agents => return Ok(None),
            Users::Unavailable(why) => {
                bail!("its host has no user namespaces ({why}); see `hearth doctor` there")
            }
        }
        let range = node.containers.ranges.reserve(&self.uid, &self.record.namespace, is_shifted)?;
        let mut ids = IdMap { range, is_shifted, ..earlier.clone().unwrap_or_default() };
        let user = spec.user().unwrap_or_else(|| image.user.clone());
        ids.add(user.split(':').filter_map(|part| part.parse().ok()));
        for volume in &self.record.volumes {
            ids.add(node.volumes.high_ids(volume).await?);
        }
        let storage = self.folder().storage();
        if earlier.is_none() && storage.exists() {
            ids.add(threads::blocking(move || Ok(Survey::of(&storage.open()?.files())?)).await?.high_ids);
        }
        ids.add(node.images.high_ids(image).await?);
        for volume in &self.record.volumes {
            node.volumes.note_high_ids(volume, &ids.extra).await?;
        }
        Ok(Some(ids))
    }

    /// On a host that cannot map them. Its IDs must be recorded.
    pub(super) async fn shift_files(&self, image: &Image) -> Result<()> {
        let Some(ids) = self.record.ids.clone().filter(|ids| ids.is_shifted) else { return Ok(()) };
        self.node.images.shift(image, &ids).await.context("cannot copy its image for its user IDs")?;
        self.shift_disk(ids).await
    }

    async fn shift_disk(&self, ids: IdMap) -> Result<()> {
        let storage = self.folder().storage();
        if !storage.exists() {
            return Ok(());
        }
        let has_limit = storage.has_limit();
        let disk = threads::blocking(move || {
            let disk = storage.open()?;
            shift::apply(&disk.files(), &ids).context("cannot change the owners of its files")?;
            Ok(disk)
        })
        .await?;
        if has_limit {
            // What its last run has left beside its files has that run's owners.
            files::remove_tree(&disk.home().join("run")).await?;
        }
        Ok(tokio::task::spawn_blocking(move || drop(disk)).await?)
    }
}
