//! Reads and writes a sandbox's files as text.

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use hearth_client::guest::{FileOptions, Guest, Kind};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::excerpt::{self, Excerpt};
use crate::sandboxes::Sandboxes;

/// A longer file would be fetched whole, for a little of it.
const MOST_BYTES: u64 = 64 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// The sandbox's name.
    sandbox: String,
    /// A file or a folder. A relative path starts in the home folder.
    path: String,
    /// Read 30,000 bytes from this byte on, in place of the file's start and end.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// The sandbox's name.
    sandbox: String,
    /// The folders above it are made. A relative path starts in the home folder.
    path: String,
    /// All that the file is to hold.
    content: String,
}

impl Sandboxes {
    pub(crate) async fn read(&self, request: Read) -> Result<String> {
        let guest = self.guest(&request.sandbox).await?;
        let entry = guest.stat(&request.path, true).await?;
        if entry.kind == Kind::Directory {
            return list(&guest, &request.path).await;
        }
        let mut stream = guest.read(&request.path).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = stream.try_next().await? {
            bytes.extend(chunk);
            let size = entry.size.max(bytes.len() as u64);
            ensure!(size <= MOST_BYTES, "the file is over 64 MiB; look into it with head, tail or grep");
        }
        ensure!(!bytes.contains(&0), "the file is {} bytes long, and is not text", bytes.len());
        let Some(offset) = request.offset else {
            let mut excerpt = Excerpt::default();
            excerpt.push(&bytes);
            return Ok(excerpt.into_text("To see them, read with an offset."));
        };
        let start = offset.min(bytes.len());
        let end = bytes.len().min(start + excerpt::BYTES);
        Ok(format!(
            "{}\n[bytes {start} to {end} of {}]",
            String::from_utf8_lossy(&bytes[start..end]),
            bytes.len()
        ))
    }

    pub(crate) async fn write(&self, request: Write) -> Result<String> {
        let length = request.content.len();
        let guest = self.guest(&request.sandbox).await?;
        guest.write(&request.path, request.content.into(), &FileOptions::default()).await?;
        Ok(format!("Wrote {length} bytes to {}.", request.path))
    }
}

async fn list(guest: &Guest, path: &str) -> Result<String> {
    let mut excerpt = Excerpt::default();
    for entry in guest.list(path).await? {
        let line = match entry.kind {
            Kind::Directory => format!("{}/\n", entry.name),
            _ => format!("{}\t{} bytes\n", entry.name, entry.size),
        };
        excerpt.push(line.as_bytes());
    }
    Ok(excerpt.into_text("To see them, use ls or find."))
}
