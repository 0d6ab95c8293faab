//! `hearth cp`. It puts things where `cp -r` would.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hearth_client::guest::{FileOptions, Guest, Kind, Progress};
use serde_json::{Value, json};

use super::{Target, target};
use crate::objects::Connection;
use crate::output::{self, Coded, usage};

/// In place of a path on this computer.
const STANDARD_STREAM: &str = "-";

#[derive(clap::Args)]
pub struct Cp {
    /// PATH or NAME:PATH. A folder that ends in /. stands for what is in it, and - for standard input
    from: String,
    /// PATH or NAME:PATH. If it is a folder, the copy goes into it. - is standard output
    to: String,
    /// Who owns what is copied into the Machine [default: its user]
    #[arg(short, long)]
    user: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

/// A path with a slash before its first colon is on this computer.
fn remote(text: &str) -> Option<(Target, &str)> {
    let (name, path) = text.split_once(':')?;
    Some((target(name).ok()?, if path.is_empty() { "." } else { path }))
}

/// Where a copy of `from` goes: into `to` if that is a folder, and otherwise to `to` itself.
fn destination(from: &str, is_folder: bool, to: &str, to_is_folder: bool) -> PathBuf {
    let name = Path::new(from).file_name().filter(|_| !from.ends_with("/."));
    match name.filter(|_| to_is_folder || (to.ends_with('/') && !is_folder)) {
        Some(name) => Path::new(to).join(name),
        None => to.into(),
    }
}

impl Cp {
    pub async fn run(self) -> Result<Value> {
        let (name, is_upload, path) = match (remote(&self.from), remote(&self.to)) {
            (None, Some((name, path))) => (name, true, path),
            (Some((name, path)), None) => (name, false, path),
            _ => {
                return Err(usage(
                    "write exactly one side as NAME:PATH; start a path of this computer with ./ if it has a colon",
                ));
            }
        };
        if self.to == STANDARD_STREAM && output::is_json() {
            return Err(usage("with --json, standard output is for the envelope; name a file"));
        }
        let cluster = self.connection.open().await?;
        let guest = cluster.hearth.guest(&cluster.namespace, &name.machine(&cluster).await?);
        let progress = Progress::default();
        let copying = async {
            if self.from == STANDARD_STREAM {
                self.upload_input(&guest, path, &progress).await
            } else if self.to == STANDARD_STREAM {
                print(&guest, path).await
            } else if is_upload {
                self.upload(&guest, path, &progress).await
            } else {
                self.download(&guest, path, &progress).await
            }
        };
        // A spinner would get between what is typed or printed.
        let is_streamed = self.from == STANDARD_STREAM || self.to == STANDARD_STREAM;
        let spinner = if is_streamed { output::notice("Copying") } else { output::spinner("Copying") };
        let showing = async {
            loop {
                tokio::time::sleep(Duration::from_millis(200)).await;
                if progress.bytes() > 0 {
                    spinner.set_message(format!("Copying: {}", indicatif::HumanBytes(progress.bytes())));
                }
            }
        };
        tokio::select! {
            place = copying => Ok(json!({"path": place?, "bytes": progress.bytes()})),
            never = showing => never,
        }
    }

    async fn upload_input(&self, guest: &Guest, to: &str, progress: &Progress) -> Result<PathBuf> {
        // A copy that breaks off starts again, and standard input can be read only once.
        let mut copy = tempfile::NamedTempFile::new().context("cannot make a file for standard input")?;
        let reading = output::notice("Reading standard input");
        io::copy(&mut io::stdin(), &mut copy).context("cannot keep standard input in a file")?;
        drop(reading);
        let options = FileOptions { user: self.user.clone(), mode: None };
        guest.upload_file(copy.path(), to, &options, progress).await?;
        Ok(to.into())
    }

    async fn upload(&self, guest: &Guest, to: &str, progress: &Progress) -> Result<PathBuf> {
        let local = Path::new(&self.from);
        let metadata = local.metadata().with_context(|| format!("cannot read {}", self.from))?;
        let existing = match guest.stat(to, true).await {
            Err(error) if error.code() == "not_found" => None,
            found => Some(found?.kind),
        };
        let place = destination(&self.from, metadata.is_dir(), to, existing == Some(Kind::Directory));
        let mut options = FileOptions { user: self.user.clone(), mode: None };
        if metadata.is_dir() {
            // The route for archives takes only an absolute path.
            let place = if place.is_absolute() {
                place
            } else {
                Path::new(&guest.stat(".", true).await?.path).join(place)
            };
            guest.upload_folder(local, &place.to_string_lossy(), &options, progress).await?;
            return Ok(place);
        }
        if !metadata.is_file() {
            return Err(Coded("bad_path", format!("{} is not a file or a folder", self.from)).into());
        }
        options.mode = Some(metadata.permissions().mode() & 0o777);
        guest.upload_file(local, &place.to_string_lossy(), &options, progress).await?;
        Ok(place)
    }

    async fn download(&self, guest: &Guest, from: &str, progress: &Progress) -> Result<PathBuf> {
        let found = guest.stat(from, true).await?;
        // By the name that the user typed: the Machine has no say in where its files land.
        let place = destination(from, found.kind == Kind::Directory, &self.to, Path::new(&self.to).is_dir());
        let copied = match found.kind {
            Kind::Directory => guest.download_folder(from, &place, progress).await,
            _ => {
                guest
                    .download_file(
                        from,
                        &place,
                        u32::from_str_radix(&found.mode, 8).unwrap_or(0o644),
                        progress,
                    )
                    .await
            }
        };
        copied.with_context(|| format!("cannot copy to {}", place.display()))?;
        Ok(place)
    }
}

async fn print(guest: &Guest, from: &str) -> Result<PathBuf> {
    if guest.stat(from, true).await?.kind == Kind::Directory {
        let advice = "name a folder to copy it to, or run tar with `hearth exec`";
        return Err(usage(format_args!("{from} is a folder, and only a file can be printed; {advice}")));
    }
    let mut chunks = guest.read(from).await?;
    while let Some(chunk) = chunks.try_next().await.context("the copy broke off")? {
        io::stdout().write_all(&chunk)?;
    }
    io::stdout().flush()?;
    Ok(STANDARD_STREAM.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_goes_where_cp_would_put_it() {
        let cases = [
            (("a/file", false, "/x", true), "/x/file"),
            (("a/file", false, "/x", false), "/x"),
            (("a/file", false, "/x/", false), "/x/file"),
            (("a/dir/", true, "/x", true), "/x/dir"),
            (("a/dir", true, "/x/", false), "/x/"),
            (("a/dir/.", true, "/x", true), "/x"),
            ((".", true, "/x", true), "/x"),
        ];
        for ((from, is_folder, to, to_is_folder), expected) in cases {
            assert_eq!(destination(from, is_folder, to, to_is_folder), Path::new(expected));
        }
        let remote = |text| remote(text).map(|(target, path)| (target.name, path));
        assert_eq!((remote("box:/a:b"), remote("./box:a")), (Some(("box".into(), "/a:b")), None));
    }
}
