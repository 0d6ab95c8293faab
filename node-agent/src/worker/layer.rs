//! Makes safe what a machine has written, before it is reported as having succeeded: a layer of an Image, or its Volumes.

use std::fs::File;
use std::io::Seek;
use std::os::fd::AsRawFd;

use anyhow::Result;
use futures::StreamExt;
use hearth_guest::protocol::{Cause, Exit};
use hearth_sandbox::build_job::PICKED_FOLDER;
use hearth_sandbox::pipe;
use hearth_types::digest::Hasher;
use hearth_types::image::SOURCE_FOLDER;
use hearth_types::image::contents::Parts;
use hearth_types::{Digest, Placement, labels};
use kube::ResourceExt;

use super::state::{Hold, Worker};
use crate::runtime::{GuestFailure, killed};
use crate::threads;

impl Worker {
    /// How a machine ends whose command has ended with `exit`.
    pub(super) async fn conclude(&mut self, placement: &Placement, exit: Exit) -> Result<Exit, Hold> {
        if !exit.is_success() {
            return Ok(exit);
        }
        if !placement.spec.volumes.is_empty()
            && let Err(error) = self.runtime.flush_volumes(&self.record).await
        {
            let GuestFailure(detail) = error.downcast()?;
            return Ok(killed(Cause::GuestFailed { detail }));
        }
        let Some(saves) = placement.labels().get(labels::SAVES) else { return Ok(exit) };
        let Some(image) = placement.labels().get(labels::IMAGE) else { return Ok(exit) };
        if self.record.layer.is_some() {
            return Ok(exit);
        }
        // Its host may have lost power, and with it what the command wrote last.
        if !self.runtime.guest(&self.record).is_up().await? {
            return Ok(killed(Cause::Stopped));
        }
        let stored = self.unless_reordered(self.store_result(image, saves)).await?;
        match stored {
            Ok(layer) => {
                self.update(|record| record.layer = Some(layer)).await?;
                Ok(exit)
            }
            Err(error) => {
                Ok(killed(Cause::GuestFailed { detail: format!("its result cannot be stored: {error:#}") }))
            }
        }
    }

    async fn store_result(&self, image: &str, saves: &str) -> Result<Digest> {
        let index = match saves {
            labels::SAVES_SOURCE => return self.store_layer(image, Some(SOURCE_FOLDER)).await,
            labels::SAVES_PICKED => return self.store_layer(image, Some(PICKED_FOLDER)).await,
            labels::SAVES_BOTH => {
                let changes = self.store_layer(image, None).await?;
                let picked = self.store_layer(image, Some(PICKED_FOLDER)).await?;
                serde_json::to_vec(&Parts { parts: vec![changes, picked] })?
            }
            labels::SAVES_CONFIG => {
                serde_json::to_vec(&self.record.image.clone().unwrap_or_default().execution())?
            }
            _ => return self.store_layer(image, None).await,
        };
        let blobs = self.shared.client.blobs(&self.record.namespace, image);
        Ok(self.shared.client.persist(|| blobs.store(index.clone())).await?)
    }

    async fn store_layer(&self, image: &str, folder: Option<&'static str>) -> Result<Digest> {
        let file = self.runtime.pack_layer(&self.record, folder).await?;
        let length = file.metadata()?.len();
        let mut reader = file.try_clone()?;
        let digest = threads::blocking(move || {
            let mut hasher = Hasher::default();
            reader.rewind()?;
            pipe::copy(&mut reader, &mut hasher)?;
            Ok(hasher.finish())
        })
        .await?;
        let blobs = self.shared.client.blobs(&self.record.namespace, image);
        let upload = || async {
            if blobs.has(&digest).await? {
                return Ok(());
            }
            let mut file = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            let data = pipe::produce(move |out| pipe::copy(&mut file, out).map(drop));
            blobs.put(&digest, data.boxed(), length).await
        };
        self.shared.client.persist(upload).await?;
        Ok(digest)
    }
}
