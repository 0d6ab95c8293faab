//! The files that a Dockerfile is built with, and the Dockerfile among them.

use std::io::{self, Read};

use futures::TryStreamExt;
use hearth_client::Error;
use hearth_sandbox::archive::for_each_member;
use hearth_sandbox::build_job::{Job, Pick, Work};
use hearth_types::image::contents::{Contents, Form, Layer};
use hearth_types::image::{Dockerfile, SOURCE_FOLDER};
use hearth_types::limits;

use crate::image::build::{Build, Halt, unusable};

/// For the blob with the Dockerfile, and for what that unpacks to. A Machine has made it, so it is not trusted.
const PACKED_BYTES: usize = 4 * limits::BUILD_FILE_BYTES;

pub struct Context {
    pub files: Contents,
    pub commit: Option<String>,
    ignore_files: Vec<String>,
}

impl Context {
    pub async fn fetch(build: &mut Build<'_>, dockerfile: &Dockerfile) -> Result<Self, Halt> {
        let source = build.image.spec.source.clone().unwrap_or_default();
        let mut files = Contents::default();
        let mut commit = None;
        let mut ignore_files = vec![format!("{}.dockerignore", dockerfile.path()), ".dockerignore".into()];
        if let Some(git) = &source.git {
            let tools = build.base().await?;
            (files, commit) = build.checkout(git, tools).await?;
        } else if dockerfile.text.is_some() {
            // Whoever has packed it knows which rules belong to this Dockerfile.
            ignore_files.clear();
        }
        if let Some(blob) = &source.blob {
            files.layers.push(build.uploaded(blob).await?);
        }
        if files.layers.is_empty() {
            files.layers.push(Layer { form: Form::Source, parts: Vec::new() });
        }
        Ok(Self { files, commit, ignore_files })
    }

    /// `pick`, for the files of the context.
    pub fn narrow(&self, pick: &Pick) -> Pick {
        Pick {
            root: SOURCE_FOLDER.into(),
            ignore_files: self.ignore_files.clone(),
            keeps_times: false,
            ..pick.clone()
        }
    }

    pub async fn read(&self, build: &mut Build<'_>, dockerfile: &Dockerfile) -> Result<Vec<u8>, Halt> {
        if let Some(text) = &dockerfile.text {
            return Ok(text.clone().into());
        }
        let path = dockerfile.path();
        let pick = Pick {
            name: "text".into(),
            root: SOURCE_FOLDER.into(),
            sources: vec![path.into()],
            ..Default::default()
        };
        let job = Job { work: Some(Work::Pick(pick)), ..Default::default() };
        let picked = build.job(&format!("read {path}"), &job, self.files.clone()).await?;
        let unreadable = || unusable(format!("{path} is not a file, or is larger than the limit of 64 KiB"));
        let blob = picked.layers.iter().flat_map(|layer| &layer.parts).next().ok_or_else(unreadable)?;
        let mut chunks = build.blobs().get(blob).await?;
        let mut packed = Vec::new();
        while let Some(chunk) =
            chunks.try_next().await.map_err(|error| Error::Unreachable(error.to_string()))?
        {
            packed.extend_from_slice(&chunk);
            if packed.len() > PACKED_BYTES {
                return Err(unreadable());
            }
        }
        only_file(&packed).map_err(|_| unreadable())
    }
}

/// The blob is an archive, which has an archive for each source.
fn only_file(packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut outer = Vec::new();
    zstd::Decoder::new(packed)?.take(PACKED_BYTES as u64).read_to_end(&mut outer)?;
    only_member(&only_member(&outer)?)
}

fn only_member(mut archive: &[u8]) -> io::Result<Vec<u8>> {
    let mut members = Vec::new();
    for_each_member(&mut archive, |entry| {
        let mut bytes = Vec::new();
        if !entry.header().entry_type().is_file() || entry.read_to_end(&mut bytes)? as u64 != entry.size() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        members.push(bytes);
        Ok(())
    })?;
    let [member] = members.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(member)
}
