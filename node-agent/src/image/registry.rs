//! Reads an image from an OCI registry. Everything that it sends is checked against a digest.
//!
//! Docker Hub counts each GET of a manifest against a quota, and no HEAD. So a tag is looked up with HEAD, and nothing that
//! has arrived is asked for again.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;

use bytes::Bytes;
use hearth_registry::{Connection, MAX_DOCUMENT_BYTES};
use hearth_types::Digest;
use hearth_types::image::contents::OciConfiguration;
use hearth_types::limits::LAYERS as MAX_LAYERS;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use oci_spec::distribution::Reference;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use super::manifest::{self, Descriptor, Manifest};
use super::verifier::Verifier;
use super::{Image, ImageError};
use crate::threads;

const MANIFEST_TYPES: HeaderValue = HeaderValue::from_static(
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
     application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json",
);
const MOST_NESTED_INDEXES: usize = 4;

/// What the attempts to pull one image have brought so far, by digest.
#[derive(Default)]
pub struct Progress {
    documents: Mutex<HashMap<String, Bytes>>,
    downloads: Mutex<HashMap<String, Arc<File>>>,
}

impl Progress {
    pub fn drop_downloads(&self) {
        self.downloads.lock().clear();
    }
}

pub struct Remote {
    pub connection: Connection,
    pub progress: Arc<Progress>,
}

pub struct Blob {
    descriptor: Descriptor,
    /// The digest of the archive once it is decompressed.
    pub diff_id: String,
}

impl Blob {
    pub fn bytes(&self) -> u64 {
        self.descriptor.size
    }
}

fn invalid(why: impl Into<String>) -> ImageError {
    ImageError::Invalid(why.into())
}

fn accepting_manifests() -> HeaderMap {
    HeaderMap::from_iter([(header::ACCEPT, MANIFEST_TYPES)])
}

impl Remote {
    /// The digest that a reference stands for now.
    pub async fn look_up(&self, reference: &Reference) -> Result<String, ImageError> {
        if let Some(digest) = reference.digest() {
            return Ok(digest.into());
        }
        let path = format!("manifests/{}", reference.tag().unwrap_or("latest"));
        let head = self.connection.send(Method::HEAD, &path, accepting_manifests()).await?;
        if let Some(digest) =
            head.headers().get("docker-content-digest").and_then(|value| value.to_str().ok())
        {
            return Ok(digest.into());
        }
        // That header is optional.
        let bytes = hearth_registry::read(
            self.connection.send(Method::GET, &path, accepting_manifests()).await?,
            MAX_DOCUMENT_BYTES,
        )
        .await?;
        let digest = Digest::of(&bytes).to_string();
        self.progress.documents.lock().insert(digest.clone(), bytes);
        Ok(digest)
    }

    /// This host's build of what has that digest: the image without its layers, and their blobs.
    pub async fn resolve(&self, reference: &Reference, top: &str) -> Result<(Image, Vec<Blob>), ImageError> {
        let (digest, manifest) = self.own_manifest(top).await?;
        let config = manifest
            .config
            .ok_or_else(|| invalid("it is not a container image, or is in Docker's first format"))?;
        if manifest.layers.len() > MAX_LAYERS || config.size > MAX_DOCUMENT_BYTES as u64 {
            return Err(invalid(format!(
                "it has more than {MAX_LAYERS} layers, or a configuration over 4 MiB"
            )));
        }
        let json = self.document("blobs", &config.digest).await?;
        let configuration: OciConfiguration = serde_json::from_slice(&json)
            .map_err(|error| invalid(format!("it is not a container image: {error}")))?;
        let found = configuration.platform();
        let ours = manifest::own_platform();
        if found != ours {
            return Err(invalid(format!("it is built for {found}, and this host is {ours}")));
        }
        let diff_ids = configuration.rootfs.diff_ids.unwrap_or_default();
        if diff_ids.len() != manifest.layers.len() {
            return Err(invalid("its manifest and its configuration list different layers"));
        }
        let mut image = Image {
            index: (digest != top).then(|| reference.clone_with_digest(top.into()).whole()),
            pinned: Some(reference.clone_with_digest(digest).whole()),
            ..Default::default()
        };
        image.configure(configuration.config.unwrap_or_default());
        let blobs = manifest
            .layers
            .into_iter()
            .zip(diff_ids)
            .map(|(descriptor, diff_id)| Blob { descriptor, diff_id });
        Ok((image, blobs.collect()))
    }

    async fn own_manifest(&self, top: &str) -> Result<(String, Manifest), ImageError> {
        let mut digest = top.to_owned();
        for _ in 0..=MOST_NESTED_INDEXES {
            let manifest: Manifest = serde_json::from_slice(&self.document("manifests", &digest).await?)
                .map_err(|error| invalid(format!("its manifest cannot be read: {error}")))?;
            let Some(builds) = &manifest.manifests else { return Ok((digest, manifest)) };
            let ours = manifest::choose(builds);
            digest = ours
                .ok_or_else(|| invalid(format!("it has no build for {}", manifest::own_platform())))?
                .into();
        }
        Err(invalid(format!("it has more than {MOST_NESTED_INDEXES} indexes within each other")))
    }

    async fn document(&self, kind: &str, digest: &str) -> Result<Bytes, ImageError> {
        if let Some(known) = self.progress.documents.lock().get(digest) {
            return Ok(known.clone());
        }
        let mut verifier = Verifier::new(digest)?;
        let response =
            self.connection.send(Method::GET, &format!("{kind}/{digest}"), accepting_manifests()).await?;
        let bytes = hearth_registry::read(response, MAX_DOCUMENT_BYTES).await?;
        verifier.update(&bytes);
        verifier.finish()?;
        self.progress.documents.lock().insert(digest.into(), bytes.clone());
        Ok(bytes)
    }

    /// It goes on from where an earlier download broke off, and otherwise uses `blank`.
    pub async fn download(&self, blob: &Blob, blank: File) -> Result<File, ImageError> {
        let Descriptor { digest, size, .. } = &blob.descriptor;
        let mut verifier = Verifier::new(digest)?;
        // An image can have the same blob twice, and two downloads must not share a file.
        let earlier = self.progress.downloads.lock().remove(digest);
        let file = earlier.unwrap_or_else(|| blank.into());
        let file = KeptOnFailure { progress: &self.progress, digest, file: Some(file) };
        while file.length()? < *size {
            let had = file.length()?;
            let fetched = self.fetch_rest(digest, had, *size, file.copy()?).await;
            if file.length()? <= had {
                fetched?;
                return Err(ImageError::Failed(format!("its registry has sent only a part of {digest}")));
            }
        }
        let mut whole = file.finish()?;
        let verify = move || {
            whole.rewind()?;
            io::copy(&mut whole, &mut verifier)?;
            verifier.finish()?;
            Ok(whole)
        };
        Ok(threads::blocking(verify).await?)
    }

    /// By digest alone. A descriptor can also name URLs, and an image must not send us to just any host.
    async fn fetch_rest(&self, digest: &str, had: u64, size: u64, mut file: File) -> Result<(), ImageError> {
        let mut headers = HeaderMap::new();
        if had > 0 {
            headers
                .extend(HeaderValue::try_from(format!("bytes={had}-")).map(|range| (header::RANGE, range)));
        }
        let mut response = self.connection.send(Method::GET, &format!("blobs/{digest}"), headers).await?;
        // A server may ignore the range.
        let mut offset = if response.status() == StatusCode::PARTIAL_CONTENT { had } else { 0 };
        file.seek(io::SeekFrom::Start(offset)).map_err(anyhow::Error::from)?;
        let mut file = tokio::fs::File::from_std(file);
        while offset < size
            && let Some(chunk) = hearth_registry::next_chunk(&mut response).await?
        {
            offset += chunk.len() as u64;
            file.write_all(&chunk).await.map_err(anyhow::Error::from)?;
            file.flush().await.map_err(anyhow::Error::from)?;
        }
        Ok(())
    }
}

/// A download that is left for the next attempt if it fails or is cancelled.
struct KeptOnFailure<'a> {
    progress: &'a Progress,
    digest: &'a str,
    file: Option<Arc<File>>,
}

impl KeptOnFailure<'_> {
    fn copy(&self) -> anyhow::Result<File> {
        Ok(self.file.as_ref().ok_or(io::Error::from(io::ErrorKind::NotFound))?.try_clone()?)
    }

    fn length(&self) -> anyhow::Result<u64> {
        Ok(self.copy()?.metadata()?.len())
    }

    fn finish(mut self) -> anyhow::Result<File> {
        let whole = self.copy()?;
        self.file = None;
        Ok(whole)
    }
}

impl Drop for KeptOnFailure<'_> {
    fn drop(&mut self) {
        self.progress.downloads.lock().extend(self.file.take().map(|file| (self.digest.into(), file)));
    }
}
