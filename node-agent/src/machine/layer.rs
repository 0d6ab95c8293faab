//! Makes safe what a machine has written, before it is reported as having succeeded: a layer of an Image, or its Volumes.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use hearth_guest::protocol::{Cause, Exit};
use hearth_guest::upper::{Packer, Purpose};
use hearth_sandbox::pipe;
use hearth_types::digest::Hasher;
use hearth_types::image::SOURCE_FOLDER;
use hearth_types::{Digest, Placement, labels};
use http_body_util::BodyExt;
use kube::ResourceExt;
use tokio_util::sync::CancellationToken;

use super::plan;
use super::worker::Worker;
use crate::container::{HOST_UPPER, ROOT_UPPER};
use crate::image::unpack::opaque_attribute;
use crate::ledger::Record;
use crate::snapshot::pack;
use crate::threads;

impl Worker {
    /// How a machine ends whose command has ended with `exit`. `None` if it is to be looked at again.
    pub(super) async fn conclude(&mut self, placement: &Placement, exit: Exit) -> Result<Option<Exit>> {
        let has_unsynced_volumes =
            self.record.vm.is_some() && !placement.spec.volumes.is_empty() && exit.is_success();
        if has_unsynced_volumes && self.guest().is_up().await? {
            // Freezing writes everything out.
            if let Err(error) = self.guest().freeze().await.and(self.guest().renew(None).await) {
                return Ok(Some(plan::killed(Cause::GuestFailed {
                    detail: format!("its Volumes cannot be written out: {error:#}"),
                })));
            }
        }
        let label =
            |name| placement.labels().get(name).filter(|_| exit.is_success() && self.record.layer.is_none());
        let (Some(saves), Some(image)) = (label(labels::SAVES), label(labels::IMAGE)) else {
            return Ok(Some(exit));
        };
        // Its host may have lost power, and with it what the command wrote last.
        if !self.guest().is_up().await? {
            return Ok(Some(plan::killed(Cause::Stopped)));
        }
        match self.unless_reordered(self.store_layer(image, saves == labels::SAVES_SOURCE)).await {
            None => Ok(None),
            Some(Ok(layer)) => self.update(|record| record.layer = Some(layer)).await.map(|()| Some(exit)),
            Some(Err(error)) => Ok(Some(plan::killed(Cause::GuestFailed {
                detail: format!("its result cannot be stored: {error:#}"),
            }))),
        }
    }

    async fn store_layer(&self, image: &str, is_source: bool) -> Result<Digest> {
        let (file, cancelled) = (self.node.images.scratch_file()?, CancellationToken::new());
        let _when_dropped = cancelled.clone().drop_guard();
        let mut file = match self.record.vm {
            Some(_) => {
                let archive = self.guest().changes(is_source.then_some(SOURCE_FOLDER)).await?;
                let compress = move |from: &mut dyn io::Read| {
                    Ok(pack::compress(file, &cancelled, |out| Ok(pipe::copy(from, out).map(drop)?)))
                };
                pipe::consume(archive.into_data_stream().map_err(io::Error::other), compress).await??
            }
            None => {
                let storage = self.folder().storage();
                let record = self.record.clone();
                threads::on_own_thread(move || {
                    let disk = storage.open()?;
                    pack::compress(file, &cancelled, |out| {
                        pack_container(&disk.files(), record, is_source, out)
                    })
                })
                .await?
            }
        };
        let (file, digest, length) = threads::blocking(move || {
            let mut hasher = Hasher::default();
            let length = file.rewind().and_then(|()| pipe::copy(&mut file, &mut hasher))?;
            Ok::<(File, _, _), _>((file, hasher.finish(), length))
        })
        .await?;
        let blobs = self.node.client.blobs(&self.record.namespace, image);
        let upload = || async {
            if blobs.has(&digest).await? {
                return Ok(());
            }
            let mut file = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
            blobs
                .put(&digest, pipe::produce(move |out| pipe::copy(&mut file, out).map(drop)).boxed(), length)
                .await
        };
        self.node.client.persist(upload).await?;
        Ok(digest)
    }
}

/// It takes over the calling thread's root, so that no link in the disk can lead out of it.
fn pack_container(disk: &Path, record: Record, is_source: bool, out: &mut dyn io::Write) -> Result<()> {
    threads::confine_thread(disk)?;
    let purpose = if is_source { Purpose::Source } else { Purpose::Layer };
    let mut packer = Packer::new(out, purpose, opaque_attribute()).of_container(record.ids);
    if is_source {
        packer.add_folder(Path::new(&format!("{ROOT_UPPER}{SOURCE_FOLDER}")), Path::new(""))?;
    } else {
        packer.add_folder(Path::new(ROOT_UPPER), Path::new(""))?;
        record.image.unwrap_or_default().host_folders.iter().try_for_each(|name| {
            packer.add_folder(Path::new(&format!("{HOST_UPPER}{name}")), Path::new(name))
        })?;
    }
    Ok(packer.finish()?)
}
