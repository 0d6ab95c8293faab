//! Pulls an image from its registry, or from a mirror of that.

use std::fs::File;
use std::str::FromStr;
use std::sync::Arc;

use futures::{StreamExt, stream};
use hearth_registry::{Connection, Endpoint, Url, is_loopback};
use hearth_types::image::contents::Form;
use oci_spec::distribution::Reference;
use tokio_util::task::AbortOnDropHandle;

use super::registry::{Blob, Progress, Remote};
use super::{Image, ImageError, Images, credentials};
use crate::disk::room;
use crate::files;

const CONCURRENT_DOWNLOADS: usize = 3;

/// What the operator has said about registries.
#[derive(Clone, Default)]
pub struct Registries {
    /// Those, beside the ones on loopback, that may have no TLS or any certificate.
    pub insecure: Vec<String>,
    pub mirrors: Vec<Mirror>,
}

/// A server that is asked before a registry is.
#[derive(Clone, Debug)]
pub struct Mirror {
    registry: String,
    server: String,
    is_plain: bool,
}

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (registry, url) = text.split_once('=').unwrap_or(("docker.io", text));
        match url.trim_end_matches('/').split_once("://") {
            Some((scheme @ ("http" | "https"), server)) if Url::parse(url).is_ok() => {
                Ok(Self { registry: registry.into(), server: server.into(), is_plain: scheme == "http" })
            }
            _ => Err("write it as https://mirror.example, or as ghcr.io=https://mirror.example"),
        }
    }
}

pub struct Pull<'a> {
    pub reference: &'a Reference,
    /// A Docker configuration.
    pub config: Option<&'a [u8]>,
    /// The namespace whose credentials those are, or empty for a public image.
    pub scope: &'a str,
    /// What the reference stood for last, if all of that is still here.
    pub kept: Option<Image>,
    pub progress: Arc<Progress>,
}

impl Images {
    pub(super) async fn pull(&self, pull: Pull<'_>) -> Result<Image, ImageError> {
        let reference = pull.reference;
        // A mirror gets only the credentials that are written for it.
        let endpoint = |server: &str, name: &str| {
            let host = server.split('/').next().unwrap_or_default();
            let whole = format!("{name}/{}", reference.repository());
            Ok::<_, ImageError>(Endpoint {
                server: server.into(),
                repository: reference.repository().into(),
                upstream: None,
                is_insecure: is_loopback(host) || self.registries.insecure.iter().any(|each| each == host),
                credentials: pull
                    .config
                    .map(|config| credentials::find(config, &whole))
                    .transpose()?
                    .flatten(),
            })
        };
        for mirror in self.registries.mirrors.iter().filter(|mirror| mirror.registry == reference.registry())
        {
            let mut endpoint = endpoint(&mirror.server, &mirror.server)?;
            endpoint.upstream = Some(mirror.registry.clone());
            endpoint.is_insecure |= mirror.is_plain;
            match self.pull_from(endpoint, &pull).await {
                done @ (Ok(_) | Err(ImageError::NoRoom)) => return done,
                Err(error) => {
                    tracing::info!("the mirror {} did not give {reference}: {error}", mirror.server)
                }
            }
        }
        let endpoint = endpoint(reference.resolve_registry(), reference.registry())?;
        let lacks_login = pull.config.is_some() && endpoint.credentials.is_none();
        match self.pull_from(endpoint, &pull).await {
            Err(ImageError::Denied) if lacks_login => Err(ImageError::NoLogin),
            pulled => pulled,
        }
    }

    async fn pull_from(&self, endpoint: Endpoint, pull: &Pull<'_>) -> Result<Image, ImageError> {
        let remote = Arc::new(Remote {
            connection: Connection::new(endpoint, None)?,
            progress: pull.progress.clone(),
        });
        let digest = remote.look_up(pull.reference).await?;
        let is_unchanged = |kept: &Image| {
            kept.pinned.iter().chain(&kept.index).any(|name| name.ends_with(&format!("@{digest}")))
        };
        if let Some(kept) = pull.kept.clone().filter(is_unchanged) {
            return Ok(kept);
        }
        let (mut image, blobs) = remote.resolve(pull.reference, &digest).await?;
        if blobs.is_empty() {
            return Err(ImageError::Invalid("it has no files".into()));
        }
        // A layer is unpacked onto those below it, so its name depends on theirs.
        let mut chain = String::new();
        for blob in &blobs {
            chain = files::digest_name(&[chain.as_bytes(), blob.diff_id.as_bytes()]);
            let [public, own] =
                ["", pull.scope].map(|scope| files::digest_name(&[scope.as_bytes(), chain.as_bytes()]));
            image.layers.push(if self.layers.has(&public) { public } else { own });
        }

        let missing = Vec::from_iter(
            blobs.into_iter().enumerate().filter(|(index, _)| !self.layers.has(&image.layers[*index])),
        );
        let start = |(index, blob): (usize, Blob)| {
            let blank = room::require(self.layers.root(), blob.bytes())
                .map_err(anyhow::Error::from)
                .and_then(|()| self.layers.scratch_file());
            // A task of its own, so that it goes on while another layer is unpacked.
            AbortOnDropHandle::new(tokio::spawn(download(remote.clone(), index, blob, blank)))
        };
        let mut downloads = stream::iter(missing).map(start).buffered(CONCURRENT_DOWNLOADS);
        while let Some(downloaded) = downloads.next().await {
            let (index, blob, file) = downloaded.map_err(anyhow::Error::from)??;
            self.layers.add(&image.layers[..=index], file, Form::Oci, Some(blob.diff_id)).await?;
        }
        Ok(image)
    }
}

async fn download(
    remote: Arc<Remote>,
    index: usize,
    blob: Blob,
    blank: anyhow::Result<File>,
) -> Result<(usize, Blob, File), ImageError> {
    let file = remote.download(&blob, blank?).await?;
    Ok((index, blob, file))
}
