//! Finds out what kind of image a file holds, checks all of it, and turns it into blobs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hearth_agent::compression::{Compression, Rest, decompress};
use hearth_sandbox::archive::for_each_member;
use hearth_sandbox::limits::TRANSFER_BYTES;
use hearth_sandbox::pipe;
use hearth_types::Digest;
use hearth_types::digest::Hasher;
use hearth_types::image::contents::{Contents, Form, Layer};

use super::Bundle;
use super::bundle::{Region, scratch_file};
use super::layout::Layout;

/// Enough for the superblock of ext4, which starts after the first KiB.
const HEAD_BYTES: u64 = 2048;

fn head(from: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    from.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

fn compression(region: &Region) -> io::Result<Compression> {
    Ok(Compression::of(&head(region.clone())?))
}

fn decompressed(region: &Region) -> io::Result<Box<dyn Read>> {
    let raw = io::BufReader::with_capacity(pipe::CHUNK_BYTES, region.clone());
    decompress(raw, Rest::MoreStreams)
}

/// A copy of `from` that can be read more than once.
fn spooled(from: impl Read) -> Result<Region> {
    let mut file = scratch_file()?;
    ensure!(
        pipe::copy(&mut from.take(TRANSFER_BYTES), &mut file)? < TRANSFER_BYTES,
        "it is past the limit of 64 GiB"
    );
    Ok(Region::whole(file)?)
}

/// `path` is a file, `-`, or a folder with an OCI layout. `tag` chooses among several images.
pub fn open(path: &Path, tag: Option<&str>) -> Result<(Bundle, Contents)> {
    if path.is_dir() {
        ensure!(
            path.join("index.json").exists(),
            "a folder must be an OCI layout; pack a root filesystem with tar"
        );
        return from_layout(&Layout::Folder(path.into()), tag);
    }
    match path.to_str() {
        Some("-") => read(spooled(io::stdin())?, tag),
        _ if path.metadata()?.is_file() => read(Region::whole(File::open(path)?)?, tag),
        _ => read(spooled(File::open(path)?)?, tag),
    }
}

/// The digests of those files in an image's layers that have one of these sizes.
pub fn digests_of_files(bundle: &Bundle, contents: &Contents, sizes: &[u64]) -> Result<Vec<Digest>> {
    let mut found = Vec::new();
    for (digest, region) in &bundle.blobs {
        if !contents.layers.iter().any(|layer| layer.parts.contains(digest)) {
            continue;
        }
        for_each_member(&mut decompressed(region)?, |entry| {
            if sizes.contains(&entry.size()) {
                let mut hasher = Hasher::default();
                io::copy(entry, &mut hasher)?;
                found.push(hasher.finish());
            }
            Ok(())
        })?;
    }
    Ok(found)
}

fn read(region: Region, tag: Option<&str>) -> Result<(Bundle, Contents)> {
    let start = head(decompressed(&region)?).context("it is damaged")?;
    let is_tar = start.get(257..262) == Some(b"ustar");
    let mut bundle = Bundle::new()?;
    let layer = if !is_tar && start.len() as u64 == HEAD_BYTES && start[1080..1082] == [0x53, 0xef] {
        add_filesystem(&mut bundle, &region, &start[1024..])?
    } else {
        ensure!(
            is_tar,
            "it is neither a tar archive nor an ext4 filesystem, plain or compressed with gzip, zstd or xz"
        );
        let plain = match compression(&region)? {
            Compression::None => region.clone(),
            _ => spooled(decompressed(&region)?).context("cannot decompress it")?,
        };
        if let Some(layout) = Layout::in_archive(&plain)? {
            return from_layout(&layout, tag);
        }
        add_layer(&mut bundle, &region, None)?
    };
    let contents = Contents { layers: vec![layer], ..Default::default() };
    bundle.add_index(&contents.to_bytes())?;
    Ok((bundle, contents))
}

fn from_layout(layout: &Layout, tag: Option<&str>) -> Result<(Bundle, Contents)> {
    let mut bundle = Bundle::new()?;
    let image = layout.image(tag)?;
    let mut contents = Contents { config: image.execution, ..Default::default() };
    for (index, (region, diff_id)) in image.layers.iter().enumerate() {
        contents.layers.push(
            add_layer(&mut bundle, region, Some(diff_id))
                .with_context(|| format!("its layer {}", index + 1))?,
        );
    }
    bundle.add_index(&contents.to_bytes())?;
    Ok((bundle, contents))
}

fn add_layer(bundle: &mut Bundle, region: &Region, diff_id: Option<&str>) -> Result<Layer> {
    let mut archive = Hashed(decompressed(region)?, Hasher::default());
    for_each_member(&mut archive, |entry| {
        if io::copy(entry, &mut io::sink())? == entry.size() {
            Ok(())
        } else {
            Err(io::Error::other("it is cut short"))
        }
    })?;
    let found = archive.1.finish();
    if diff_id.and_then(|wanted| wanted.parse::<Digest>().ok()).is_some_and(|wanted| wanted != found) {
        bail!("it is damaged, and does not match its digest");
    }
    let part = match compression(region)? {
        Compression::Gzip | Compression::Zstd => bundle.add(region.clone())?,
        Compression::None | Compression::Xz => {
            bundle.add_compressed(|out| Ok(pipe::copy(&mut decompressed(region)?, out).map(drop)?))?
        }
    };
    Ok(Layer { form: Form::Oci, parts: vec![part] })
}

fn add_filesystem(bundle: &mut Bundle, region: &Region, superblock: &[u8]) -> Result<Layer> {
    const BLOCKS: usize = 0x4;
    const LOG_BLOCK_KIB: usize = 0x18;
    const INCOMPATIBLE_FEATURES: usize = 0x60;
    const NEEDS_RECOVERY: u32 = 0x4;
    let field = |at: usize| superblock[at..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
    ensure!(
        field(INCOMPATIBLE_FEATURES) & NEEDS_RECOVERY == 0,
        "it is mounted, or was not unmounted cleanly; run e2fsck on it"
    );
    let size = u64::from(field(BLOCKS)) << (10 + field(LOG_BLOCK_KIB).min(6));
    ensure!(size < TRANSFER_BYTES, "it is past the limit of 64 GiB");
    let part = bundle.add_compressed(|out| {
        ensure!(pipe::copy(&mut decompressed(region)?.take(size), out)? == size, "it is cut short");
        Ok(())
    })?;
    Ok(Layer { form: Form::Ext4, parts: vec![part] })
}

struct Hashed(Box<dyn Read>, Hasher);

impl Read for Hashed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.write(&buffer[..count])
    }
}
