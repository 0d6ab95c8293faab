//! Reads a microVM's Snapshot that format version 1 stored: a tar archive of its generation, sparse and compressed with zstd.

use std::fs::File;

use anyhow::{Context, Result, ensure};

use crate::disk::generation::{DISK, FILES, Generation};
use crate::disk::room::WhileRoom;

pub fn unpack(data: File, place: &Generation) -> Result<()> {
    place.create(|folder| {
        let mut archive = tar::Archive::new(WhileRoom::new(zstd::Decoder::new(data)?, File::open(folder)?));
        for entry in archive.entries()? {
            let mut entry = entry?;
            let name = FILES.into_iter().chain([DISK]).find(|name| *entry.path_bytes() == *name.as_bytes());
            let kind = entry.header().entry_type();
            let name = name
                .filter(|_| kind.is_file() || kind.is_gnu_sparse())
                .context("it holds something unknown")?;
            entry.unpack(folder.join(name))?;
        }
        // To its checksum.
        std::io::copy(&mut archive.into_inner(), &mut std::io::sink())?;
        let unpacked = Generation(folder.into());
        ensure!(unpacked.file(DISK).exists(), "it holds no disk");
        Ok(unpacked.manifest()?.map_or(Ok(()), |_| unpacked.seal())?)
    })
}
