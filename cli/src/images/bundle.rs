//! Blobs that are ready on this computer, and their upload.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_sandbox::pipe;
use hearth_types::digest::Hasher;
use hearth_types::{Digest, limits};
use indicatif::HumanBytes;
use serde_json::json;

use crate::objects::Cluster;
use crate::output::{self, Coded, remark};

const CONCURRENT_REQUESTS: usize = 4;
const COMPRESSION_LEVEL: i32 = 3;

/// A stretch of a file. Reading it moves no other's position.
#[derive(Clone)]
pub struct Region {
    pub file: Arc<File>,
    pub offset: u64,
    pub length: u64,
}

impl Region {
    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file: file.into(), offset: 0 })
    }
}

impl Read for Region {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(usize::try_from(self.length).unwrap_or(usize::MAX));
        let count = self.file.read_at(&mut buffer[..most], self.offset)?;
        self.offset += count as u64;
        self.length -= count as u64;
        Ok(count)
    }
}

pub fn scratch_file() -> Result<File> {
    tempfile::tempfile()
        .with_context(|| format!("cannot make a file in {}; set TMPDIR", std::env::temp_dir().display()))
}

pub struct Bundle {
    /// The one that names all others is last.
    pub(super) blobs: Vec<(Digest, Region)>,
    scratch: Arc<File>,
}

impl Bundle {
    pub fn new() -> Result<Self> {
        Ok(Self { blobs: Vec::new(), scratch: scratch_file()?.into() })
    }

    pub fn digest(&self) -> Option<Digest> {
        self.blobs.last().map(|(digest, _)| digest.clone())
    }

    pub fn add(&mut self, region: Region) -> Result<Digest> {
        if region.length > limits::BLOB_BYTES {
            bail!(Coded(
                "too_large",
                format!("a layer packs to {}, and the limit is 8 GiB", HumanBytes(region.length))
            ));
        }
        let mut hasher = Hasher::default();
        pipe::copy(&mut region.clone(), &mut hasher)?;
        let digest = hasher.finish();
        self.blobs.push((digest.clone(), region));
        Ok(digest)
    }

    fn add_written(&mut self, write: impl FnOnce(&File) -> Result<()>) -> Result<Digest> {
        let offset = self.scratch.metadata()?.len();
        write(&self.scratch)?;
        self.add(Region {
            file: self.scratch.clone(),
            offset,
            length: self.scratch.metadata()?.len() - offset,
        })
    }

    pub fn add_compressed(&mut self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Digest> {
        self.add_written(|file| {
            let mut encoder = zstd::Encoder::new(file, COMPRESSION_LEVEL)?;
            write(&mut encoder)?;
            Ok(encoder.finish().map(drop)?)
        })
    }

    pub fn add_index(&mut self, json: &[u8]) -> Result<Digest> {
        self.add_written(|mut file| Ok(file.write_all(json)?))
    }

    /// Sends those blobs that the namespace does not have.
    pub async fn upload(&self, cluster: &Cluster, image: &str) -> Result<()> {
        let client = &cluster.hearth;
        let blobs = &cluster.hearth.blobs(&cluster.namespace, image);
        let if_missing = async |blob @ (digest, _): &'_ (Digest, Region)| {
            client.persist(|| blobs.has(digest)).await.map(|is_there| (!is_there).then(|| blob.clone()))
        };
        let answers = stream::iter(&self.blobs).map(&if_missing).buffered(CONCURRENT_REQUESTS);
        let missing: Vec<_> = answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        let size = |blobs: &[(Digest, Region)]| blobs.iter().map(|(_, region)| region.length).sum::<u64>();
        let sent = size(&missing);
        let total = size(&self.blobs);
        let bar = output::byte_bar("Uploading", sent);
        let send = async |(digest, region): &(Digest, Region)| {
            let attempt = || {
                let mut from = region.clone();
                let bar = bar.clone();
                let data = pipe::produce(move |out| pipe::copy(&mut from, out).map(drop));
                blobs.put(
                    digest,
                    data.inspect_ok(move |chunk| bar.inc(chunk.len() as u64)).boxed(),
                    region.length,
                )
            };
            client.persist(attempt).await
        };
        let uploads = stream::iter(&missing).map(&send).buffer_unordered(CONCURRENT_REQUESTS);
        uploads.try_collect::<()>().await.context("the upload failed")?;
        bar.finish_and_clear();
        match sent {
            0 => {}
            _ if sent == total => remark(format_args!("Uploaded {}", HumanBytes(sent))),
            _ => remark(format_args!(
                "Uploaded {} of {}; the rest was there",
                HumanBytes(sent),
                HumanBytes(total)
            )),
        }
        Ok(output::event("uploaded", json!({"sent_bytes": sent, "total_bytes": total}))?)
    }
}
