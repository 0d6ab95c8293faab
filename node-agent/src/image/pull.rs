//! Pulls an image from its registry, or from a mirror of that.

use std::fs::File;
use std::str::FromStr;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, future, stream};
use hearth_registry::{Connection, Endpoint, Url, is_loopback};
use hearth_types::image::contents::Form;
use oci_spec::distribution::Reference;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::registry::{Blob, Progress, Remote};
use super::{Image, ImageError, Images, credentials};
use crate::disk::room;
use crate::files;

/// Of one image, each from its download until it is on disk. Between these, it goes by the host's cores.
const LEAST_LAYERS_AT_ONCE: usize = 4;
const MOST_LAYERS_AT_ONCE: usize = 8;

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
        self.add_layers(&remote, &image.layers, missing).await?;
        Ok(image)
    }

    /// They are begun in order, so one that waits for those below it never keeps them from their turn.
    async fn add_layers(
        &self,
        remote: &Arc<Remote>,
        stack: &[String],
        missing: Vec<(usize, Blob)>,
    ) -> Result<(), ImageError> {
        let stopping = &CancellationToken::new();
        let mut arrivals = Vec::new();
        let mut jobs = Vec::new();
        for (index, blob) in missing {
            let below = future::try_join_all(arrivals.clone()).map(|arrived| arrived.is_ok()).boxed();
            let (arrive, arrival) = oneshot::channel::<()>();
            arrivals.push(arrival.shared());
            jobs.push(async move {
                let diff_id = blob.diff_id.clone();
                if let Some(file) =
                    stopping.run_until_cancelled(self.download_layer(remote.clone(), blob)).await
                {
                    self.layers.add(&stack[..=index], below, file?, Form::Oci, Some(diff_id)).await?;
                    let _ = arrive.send(());
                }
                Ok::<(), ImageError>(())
            });
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut results =
            stream::iter(jobs).buffer_unordered(cores.clamp(LEAST_LAYERS_AT_ONCE, MOST_LAYERS_AT_ONCE));
        let mut outcome = Ok(());
        // After a failure too, since a layer that is being unpacked has files to clear away.
        while let Some(result) = results.next().await {
            if outcome.is_ok() && result.is_err() {
                outcome = result;
                stopping.cancel();
            }
        }
        outcome
    }

    async fn download_layer(&self, remote: Arc<Remote>, blob: Blob) -> Result<File, ImageError> {
        room::require(self.layers.root(), blob.bytes()).map_err(anyhow::Error::from)?;
        let blank = self.layers.scratch_file()?;
        // A task of its own, so that downloads share the cores.
        let download = tokio::spawn(async move { remote.download(&blob, blank).await });
        AbortOnDropHandle::new(download).await.map_err(anyhow::Error::from)?
    }
}
