//! `hearth volume export` and `import`.

use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use hearth_client::ByteStream;
use hearth_sandbox::pipe;
use hearth_types::backup::DISK_MEMBER;
use hearth_types::machine::Isolation;
use hearth_types::transfer::{Request, Source};
use hearth_types::{Quantity, Volume};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::name::Named;
use super::transfer;
use crate::flags::dns_name;
use crate::objects::Cluster;
use crate::output::{self, Coded, say, spinner};

const BLOCK_BYTES: usize = 512;
const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    volume: Named,
    /// Where to write it, or - for standard output
    file: PathBuf,
    /// This backup of it, or the `latest`, and not what it holds now
    #[arg(long, value_name = "ID")]
    backup: Option<String>,
}

#[derive(clap::Args)]
pub struct Import {
    #[command(flatten)]
    volume: Named,
    /// A tar archive, which may be compressed with gzip or zstd, or - for standard input
    file: PathBuf,
    /// Make the Volume, with this size, if there is none
    #[arg(long)]
    size: Option<Quantity>,
    /// The Host that is to have it [default: the one that has it now, or one that has room]
    #[arg(long, value_name = "HOST", value_parser = dns_name)]
    to: Option<String>,
    /// It is for microVMs [default: as the Volume or the archive is, and otherwise for containers]
    #[arg(long)]
    microvm: bool,
    /// Even if the Volume has data. What uses it is restarted, and that data is kept for 7 days
    #[arg(long)]
    replace: bool,
}

impl Export {
    pub async fn run(self) -> Result<Value> {
        let is_piped = self.file == Path::new("-");
        if is_piped && (output::is_json() || io::stdout().is_terminal()) {
            bail!(Coded(
                "usage",
                "an archive goes neither to a terminal nor with --json; name a file".into()
            ));
        }
        let name = &self.volume.name;
        let cluster = self.volume.connection.open().await?;
        let volume = cluster.hearth.volume(&cluster.namespace, name);
        let export = || cluster.hearth.persist(|| volume.export(self.backup.as_deref()));
        if is_piped {
            return copy(export().await?, &mut io::stdout()).await.map(|_| Value::Null);
        }
        // An earlier file of the same name stays until this one is whole.
        let unwritable = || format!("cannot write {}", self.file.display());
        let is_special = self.file.metadata().is_ok_and(|found| !found.is_file());
        ensure!(!is_special, "{} is not a file; name one, or - for standard output", self.file.display());
        let folder =
            self.file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
        let waiting = spinner(format!("Exporting {name}"));
        let bytes = copy(export().await?, &mut file).await?;
        file.as_file().sync_all().with_context(unwritable)?;
        file.persist(&self.file).with_context(unwritable)?;
        File::open(folder)?.sync_all()?;
        drop(waiting);
        say(format_args!("{} has the Volume {name}: {}", self.file.display(), HumanBytes(bytes)))?;
        Ok(json!({"name": name, "file": self.file, "bytes": bytes}))
    }
}

async fn copy(mut chunks: ByteStream, to: &mut impl Write) -> Result<u64> {
    let mut bytes = 0;
    while let Some(chunk) =
        chunks.try_next().await.context("the export broke off, and is not whole; try again")?
    {
        to.write_all(&chunk)?;
        bytes += chunk.len() as u64;
    }
    to.flush()?;
    Ok(bytes)
}

/// An archive that has been looked at.
struct Archive {
    bytes: Box<dyn Read + Send>,
    length: Option<u64>,
    holds_disk: bool,
}

impl Archive {
    fn open(path: &Path) -> Result<Self> {
        let (input, length): (Box<dyn Read + Send>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            (Box::new(file), metadata.is_file().then_some(metadata.len()))
        };
        let (start, input) = peek(input)?;
        let (plain, length): (Box<dyn Read + Send>, _) = if start.starts_with(GZIP) {
            (Box::new(flate2::read::MultiGzDecoder::new(input)), None)
        } else if start.starts_with(ZSTD) {
            (Box::new(zstd::Decoder::new(input)?), None)
        } else {
            (input, length)
        };
        let (start, bytes) = peek(plain)?;
        let header = (start.len() == BLOCK_BYTES).then(|| tar::Header::from_byte_slice(&start));
        let header = header.filter(|header| header.as_gnu().is_some() || header.as_ustar().is_some());
        let header = header.context("it is not a tar archive, or has nothing in it")?;
        Ok(Self { holds_disk: *header.path_bytes() == *DISK_MEMBER.as_bytes(), bytes, length })
    }
}

/// Its first block, and all of it.
fn peek(mut input: Box<dyn Read + Send>) -> io::Result<(Vec<u8>, Box<dyn Read + Send>)> {
    let mut start = Vec::new();
    input.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

impl Import {
    pub async fn run(self) -> Result<Value> {
        let name = &self.volume.name;
        let archive =
            Archive::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let cluster = self.volume.connection.open().await?;
        let found = cluster.hearth.api::<Volume>(&cluster.namespace).get_opt(name).await?;
        let status = found.as_ref().and_then(|found| found.status.as_ref());
        let isolation = if archive.holds_disk || self.microvm {
            Isolation::MicroVM
        } else {
            status.and_then(|status| status.isolation).unwrap_or_default()
        };
        let filling = self.fill(&cluster, archive, isolation);
        let volume = match (&found, &self.size) {
            (Some(found), _) if found.was_made() && !self.replace => {
                bail!(Coded(
                    "conflict",
                    format!("the Volume {name} has data; say --replace, and that is kept for 7 days")
                ));
            }
            (Some(found), Some(size)) if found.spec.size.bytes() != size.bytes() => {
                bail!(Coded(
                    "conflict",
                    format!("the Volume {name} exists, so change its spec.size in place of --size")
                ));
            }
            (Some(_), _) => filling.await?,
            (None, Some(size)) => transfer::into_new(&cluster, name, size.clone(), filling).await?,
            (None, None) => {
                bail!(Coded("not_found", format!("there is no Volume {name}; give --size to make it")))
            }
        };
        let host = volume.host().unwrap_or_default();
        say(format_args!("the Volume {name} is on {host}, with the data of {}", self.file.display()))?;
        Ok(json!({"name": name, "host": host}))
    }

    async fn fill(&self, cluster: &Cluster, mut archive: Archive, isolation: Isolation) -> Result<Volume> {
        let name = &self.volume.name;
        let volume = cluster.hearth.volume(&cluster.namespace, name);
        let length = archive.length;
        let chunks = pipe::produce(move |out| pipe::copy(&mut archive.bytes, out).map(drop)).boxed();
        let waiting = spinner(format!("Uploading {}", self.file.display()));
        let upload = volume.upload(chunks, length, isolation).await;
        let upload = upload.with_context(|| format!("cannot upload {}", self.file.display()))?;
        drop(waiting);
        let request = Request {
            source: Source::Backup,
            id: upload.id.clone(),
            host: self.to.clone(),
            replace: self.replace,
            ..Default::default()
        };
        let filled = transfer::run(cluster, name, &request).await;
        // If this fails, a later backup of the Volume clears it away.
        let _ = volume.forget(&upload.id).await;
        filled
    }
}
