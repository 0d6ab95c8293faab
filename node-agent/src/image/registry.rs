//! Talks to an OCI registry. Everything that it sends is checked against a digest.

use std::fs::File;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use hearth_types::image::contents::OciConfiguration;
use hearth_types::limits::LAYERS as MAX_LAYERS;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{ImageIndexEntry, OciDescriptor};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use oci_spec::image::{Arch, Os};
use ring::digest;

use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Image, ImageError};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const SILENCE_DEADLINE: Duration = Duration::from_secs(60);
const MAX_CONFIG_BYTES: i64 = 4 << 20;

/// An image in a registry, resolved for this host's platform.
pub struct Remote {
    client: Client,
    reference: Reference,
    /// Without its layers.
    pub image: Image,
    pub blobs: Vec<Blob>,
}

pub struct Blob {
    descriptor: OciDescriptor,
    /// The digest of the archive once it is decompressed.
    pub diff_id: String,
}

impl Blob {
    pub fn bytes(&self) -> u64 {
        u64::try_from(self.descriptor.size).unwrap_or(0)
    }
}

impl Remote {
    /// A registry on loopback, or one that `may_be_plain`, is tried without TLS if TLS does not work.
    pub async fn resolve(
        reference: Reference,
        auth: &RegistryAuth,
        may_be_plain: bool,
    ) -> Result<Self, ImageError> {
        let lacks_our_platform = Arc::new(AtomicBool::new(false));
        let fetch = async |protocol| {
            let lacks_our_platform = lacks_our_platform.clone();
            let resolver = move |entries: &[ImageIndexEntry]| {
                let chosen = choose_platform(entries);
                lacks_our_platform.store(chosen.is_none(), Ordering::Relaxed);
                chosen
            };
            // A client of its own, because a client remembers the credentials that it has used.
            let client = Client::try_from(ClientConfig {
                protocol,
                platform_resolver: Some(Box::new(resolver)),
                connect_timeout: Some(CONNECT_DEADLINE),
                read_timeout: Some(SILENCE_DEADLINE),
                ..Default::default()
            })?;
            let found = client.pull_image_manifest_and_list_digest(&reference, auth).await?;
            Ok((client, found))
        };
        let fetched = match fetch(ClientProtocol::Https).await {
            Err(OciDistributionError::RequestError(_))
                if may_be_plain || is_loopback(reference.registry()) =>
            {
                fetch(ClientProtocol::Http).await
            }
            result => result,
        };
        if lacks_our_platform.load(Ordering::Relaxed) {
            return Err(ImageError::Invalid(format!("it has no build for {}", platform())));
        }
        let (client, (manifest, digest, index_digest)) = fetched.map_err(translate)?;
        if manifest.layers.len() > MAX_LAYERS || manifest.config.size > MAX_CONFIG_BYTES {
            return Err(ImageError::Invalid(format!(
                "it has more than {MAX_LAYERS} layers, or a configuration over 4 MiB"
            )));
        }

        let mut remote = Self { client, reference, image: Image::default(), blobs: Vec::new() };
        let mut json = Vec::new();
        remote.copy(&manifest.config, &mut json).await?;
        let configuration: OciConfiguration = serde_json::from_slice(&json)
            .map_err(|error| ImageError::Invalid(format!("it is not a container image: {error}")))?;
        let found = format!("{}/{}", configuration.os, configuration.architecture);
        let ours = platform();
        if found != ours {
            return Err(ImageError::Invalid(format!("it is built for {found}, and this host is {ours}")));
        }
        let diff_ids = configuration.rootfs.diff_ids.unwrap_or_default();
        if diff_ids.len() != manifest.layers.len() {
            return Err(ImageError::Invalid(
                "its manifest and its configuration list different layers".into(),
            ));
        }
        remote.blobs = manifest
            .layers
            .into_iter()
            .zip(diff_ids)
            .map(|(descriptor, diff_id)| Blob { descriptor, diff_id })
            .collect();
        remote.image.pinned = Some(remote.reference.clone_with_digest(digest).whole());
        remote.image.index = index_digest.map(|digest| remote.reference.clone_with_digest(digest).whole());
        remote.image.configure(configuration.config.unwrap_or_default());
        Ok(remote)
    }

    pub async fn download(&self, index: usize, file: File) -> Result<File, ImageError> {
        let mut file = tokio::fs::File::from_std(file);
        self.copy(&self.blobs[index].descriptor, &mut file).await?;
        Ok(file.into_std().await)
    }

    async fn copy(
        &self,
        blob: &OciDescriptor,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), ImageError> {
        let failed =
            |error: std::io::Error| ImageError::Failed(format!("{}: {}", blob.digest, root_cause(&error)));
        let mut hash = Verifier::new(&blob.digest)?;
        // By digest alone. A descriptor can also name URLs, and an image must not send us to just any host.
        let mut chunks = self
            .client
            .pull_blob_stream(&self.reference, blob.digest.as_str())
            .await
            .map_err(translate)?
            .stream;
        let mut left = u64::try_from(blob.size).unwrap_or(0);
        while left > 0
            && let Some(chunk) = chunks.try_next().await.map_err(failed)?
        {
            left = left.saturating_sub(chunk.len() as u64);
            hash.update(&chunk);
            out.write_all(&chunk).await.map_err(failed)?;
        }
        out.flush().await.map_err(failed)?;
        hash.finish()
    }
}

/// Checks bytes against a digest such as `sha256:…`.
pub struct Verifier {
    expected: String,
    hash: digest::Context,
}

impl Verifier {
    pub fn new(expected: &str) -> Result<Self, ImageError> {
        let algorithm = match expected
            .split_once(':')
            .filter(|(_, hex)| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            Some(("sha256", _)) => &digest::SHA256,
            Some(("sha512", _)) => &digest::SHA512,
            _ => return Err(ImageError::Invalid(format!("{expected:?} is not a SHA-256 or SHA-512 digest"))),
        };
        Ok(Self { expected: expected.into(), hash: digest::Context::new(algorithm) })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
    }

    pub fn finish(self) -> Result<(), ImageError> {
        if self.expected.ends_with(&format!(":{}", hex::encode(self.hash.finish()))) {
            return Ok(());
        }
        Err(ImageError::Invalid(format!(
            "what the registry sent does not match the digest {}",
            self.expected
        )))
    }
}

fn platform() -> String {
    format!("{}/{}", Os::default(), Arch::default())
}

/// Of several variants for our architecture, the lowest runs on every processor.
fn choose_platform(entries: &[ImageIndexEntry]) -> Option<String> {
    let platforms = entries.iter().filter_map(|entry| Some((entry, entry.platform.as_ref()?)));
    let ours = platforms.filter(|(_, found)| format!("{}/{}", found.os, found.architecture) == platform());
    ours.min_by_key(|(_, found)| &found.variant).map(|(entry, _)| entry.digest.clone())
}

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

fn translate(error: OciDistributionError) -> ImageError {
    use OciDistributionError::{
        AuthenticationFailure, DigestError, ImageManifestNotFoundError, RegistryError, RequestError,
        ServerError, UnauthorizedError,
    };
    use OciErrorCode::{Denied, ManifestUnknown, NameUnknown, NotFound, Unauthorized};
    match &error {
        ImageManifestNotFoundError(_) | ServerError { code: 404, .. } => ImageError::NotFound,
        UnauthorizedError { .. } | AuthenticationFailure(_) | ServerError { code: 401 | 403, .. } => {
            ImageError::Denied
        }
        RegistryError { envelope, .. } => match envelope.errors.first().map(|first| &first.code) {
            Some(ManifestUnknown | NameUnknown | NotFound) => ImageError::NotFound,
            Some(Denied | Unauthorized) => ImageError::Denied,
            _ => ImageError::Failed(error.to_string()),
        },
        DigestError(_) => {
            ImageError::Invalid(format!("what the registry sent does not match its digest: {error}"))
        }
        // The answer may be from wherever the registry sent us, and its URL may be signed.
        ServerError { code, .. } => {
            ImageError::Failed(format!("its registry answered with the status {code}"))
        }
        RequestError(_) => ImageError::Failed(format!("cannot reach its registry: {}", root_cause(&error))),
        _ => ImageError::Failed(error.to_string()),
    }
}
