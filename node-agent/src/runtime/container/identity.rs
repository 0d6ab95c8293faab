//! Gives a container its user IDs, and makes its files fit them.

use anyhow::{Context, Result, bail};
use hearth_guest::container::IdMap;
use hearth_types::MachineSpec;

use super::launcher::Users;
use crate::disk::shift;
use crate::disk::survey::Survey;
use crate::disk::{RUN, Storage};
use crate::image::Image;
use crate::ledger::Record;
use crate::uid::Uid;
use crate::{Node, files, threads};

/// The IDs for its next run, with every one that its spec, its image, its disk and its Volumes name.
pub async fn choose(
    node: &Node,
    uid: &Uid,
    record: &Record,
    spec: &MachineSpec,
    image: &Image,
) -> Result<Option<IdMap>> {
    let storage = node.ledger.folder(uid).storage();
    let earlier = record.ids.clone();
    let is_shifted = node.containers.users == Users::Own { is_shifted: true };
    // Now, while the record still says that its disk is shifted.
    if let Some(earlier) = earlier.clone().filter(|earlier| earlier.is_shifted && !is_shifted) {
        shift_disk(storage.clone(), IdMap { is_shifted: false, ..earlier }).await?;
    }
    match &node.containers.users {
        Users::Own { .. } => {}
        Users::Agents => return Ok(None),
        Users::Unavailable(why) => {
            bail!("its host has no user namespaces ({why}); see `hearth doctor` there")
        }
    }
    let range = node.containers.ranges.reserve(uid, &record.namespace, is_shifted)?;
    let mut ids = IdMap { range, is_shifted, ..earlier.clone().unwrap_or_default() };
    let user = spec.user().unwrap_or_else(|| image.user.clone());
    ids.add(user.split(':').filter_map(|part| part.parse().ok()));
    for volume in &record.volumes {
        ids.add(node.volumes.high_ids(volume).await?);
    }
    if earlier.is_none() && storage.exists() {
        let survey = threads::blocking(move || Ok(Survey::of(&storage.open()?.files())?)).await?;
        ids.add(survey.high_ids);
    }
    ids.add(node.images.high_ids(image).await?);
    for volume in &record.volumes {
        node.volumes.note_high_ids(volume, &ids.extra).await?;
    }
    Ok(Some(ids))
}

/// On a host that cannot map them. Its IDs must be recorded.
pub async fn shift_files(node: &Node, storage: Storage, record: &Record, image: &Image) -> Result<()> {
    let Some(ids) = record.ids.clone().filter(|ids| ids.is_shifted) else { return Ok(()) };
    node.images.shift(image, &ids).await.context("cannot copy its image for its user IDs")?;
    shift_disk(storage, ids).await
}

async fn shift_disk(storage: Storage, ids: IdMap) -> Result<()> {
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
        files::remove_tree(&disk.home().join(RUN)).await?;
    }
    Ok(tokio::task::spawn_blocking(move || drop(disk)).await?)
}
