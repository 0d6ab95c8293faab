//! The users and groups of an image's files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use hearth_guest::container::IdMap;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::{Image, Images};
use crate::disk::room;
use crate::disk::shift;
use crate::disk::survey::Survey;
use crate::files::{self, Survives};
use crate::threads;

const MAX_ACCOUNTS_BYTES: u64 = 4 << 20;

impl Images {
    /// The IDs that it names and that not every container has. Each layer is looked through once.
    pub async fn high_ids(&self, image: &Image) -> Result<BTreeSet<u32>> {
        let mut all = BTreeSet::new();
        for name in &image.layers {
            let note = self.pulled.join(format!("{name}.ids"));
            let noted: Option<BTreeSet<u32>> =
                fs::read(&note).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let layer = self.layers.root().join(name);
            let look = move || {
                let mut survey = Survey::of(&layer)?;
                survey.note_ids(accounts(&layer));
                files::replace(&note, &serde_json::to_vec(&survey.high_ids)?, 0o600, Survives::Kill)?;
                Ok(survey.high_ids)
            };
            all.extend(match noted {
                Some(ids) => ids,
                None => threads::blocking(look).await?,
            });
        }
        Ok(all)
    }

    /// Makes the layers that [`Image::layers_for`] names.
    pub async fn shift(&self, image: &Image, ids: &IdMap) -> Result<()> {
        for (layer, name) in image.layers.iter().zip(image.layers_for(Some(ids))) {
            // The machines of a namespace copy it once.
            let turn = self.attempts.of(name.clone());
            let _alone = turn.lock().await;
            if self.layers.has(&name) {
                continue;
            }
            let layer = layer.clone();
            let ids = ids.clone();
            let copy = move |root: &Path, folder: &str| {
                room::require(root, Survey::of(&root.join(&layer))?.bytes)?;
                files::copy_tree(&root.join(layer), &root.join(folder))?;
                Ok(shift::apply(&root.join(folder), &ids)?)
            };
            self.layers.build(&name, copy).await?;
        }
        Ok(())
    }
}

/// The IDs in a layer's lists of users and groups.
fn accounts(layer: &Path) -> Vec<u32> {
    let read = |name: &str| {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = openat2(File::open(layer)?, name, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
        let mut bytes = Vec::new();
        File::from(file).take(MAX_ACCOUNTS_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    let mut ids = Vec::new();
    for list in ["etc/passwd", "etc/group"].into_iter().filter_map(|name| read(name).ok()) {
        for line in String::from_utf8_lossy(&list).lines() {
            ids.extend(line.split(':').skip(2).take(2).filter_map(|field| field.parse::<u32>().ok()));
        }
    }
    ids
}
