//! Gets images onto this host, as stacks of unpacked layers.
//!
//! What was pulled with credentials is kept apart for each namespace. Knowing the name or the digest of
//! a private image gets another namespace nothing, not even from the cache.

pub mod built;
mod credentials;
pub mod for_machine;
mod host;
mod layer;
mod owners;
mod registry;
pub mod unpack;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hearth_disk::Space;
use hearth_guest::container::IdMap;
use hearth_types::image::contents::{Execution, Form};
use hearth_types::kubernetes::container::PullPolicy;
use hearth_types::machine::HOST_IMAGE;
use hearth_types::{Outcome, Reason};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde::{Deserialize, Serialize};

use self::layer::Layers;
use self::registry::Remote;
use crate::disk::room;
use crate::disk::shift;
use crate::files::{self, Survives};
use crate::threads;

/// The replicas of an App ask within this time, and share one answer from the registry.
const SHARED_FOR: Duration = Duration::from_secs(1);
const CONCURRENT_DOWNLOADS: usize = 3;

/// An image that is ready to be mounted, and how it asks to be run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    /// Names in the folder of layers, lowest first.
    pub layers: Vec<String>,
    /// The folders in the host's root that show through.
    pub host_folders: Vec<String>,
    /// Its one layer is a whole filesystem, which only a microVM can run.
    pub is_disk: bool,
    /// Its reference by digest, which gives these layers whatever becomes of its tag.
    pub pinned: Option<String>,
    /// The same for hosts of any architecture, if the registry has a list of builds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub env: Vec<String>,
    pub user: String,
    pub working_dir: String,
    pub stop_signal: String,
}

impl Image {
    /// The layers that a container with these IDs lies on.
    pub fn layers_for(&self, ids: Option<&IdMap>) -> Vec<String> {
        match ids.filter(|ids| ids.is_shifted) {
            Some(ids) => self.layers.iter().map(|layer| shift::layer_name(layer, ids)).collect(),
            None => self.layers.clone(),
        }
    }

    /// Takes over what is set in `execution`.
    fn configure(&mut self, Execution { entrypoint, cmd, env, user, working_dir, stop_signal }: Execution) {
        fn set<T>(field: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *field = value;
            }
        }
        set(&mut self.entrypoint, entrypoint);
        set(&mut self.cmd, cmd);
        set(&mut self.env, env);
        set(&mut self.user, user);
        set(&mut self.working_dir, working_dir);
        set(&mut self.stop_signal, stop_signal);
    }
}

/// A Docker configuration with credentials, and the namespace that it belongs to.
pub struct Login<'a> {
    pub namespace: &'a str,
    pub config: &'a [u8],
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ImageError {
    #[error("the registry does not have it; check the name and the tag")]
    NotFound,
    #[error(
        "the registry refuses access: the name is wrong, or it is private and needs a valid imagePullSecret"
    )]
    Denied,
    #[error(
        "it is not in the namespace's blob store, which drops a build some time after nothing refers to it"
    )]
    Collected,
    #[error("it does not fit on its host's disk; it is tried again once much more is free there")]
    NoRoom,
    /// It can never work as it is.
    #[error("{0}")]
    Invalid(String),
    /// It may work next time.
    #[error("{0}")]
    Failed(String),
}

impl From<anyhow::Error> for ImageError {
    fn from(error: anyhow::Error) -> Self {
        if error.downcast_ref().is_some_and(hearth_disk::reserve::is_out_of_room) {
            return Self::NoRoom;
        }
        error.downcast().unwrap_or_else(|error| Self::Failed(format!("{error:#}")))
    }
}

impl ImageError {
    pub fn outcome(&self, reference: &str) -> Outcome {
        let message = format!("cannot get the image {reference}: {self}");
        match self {
            Self::NotFound | Self::Collected => Outcome::stalled(Reason::ImageNotFound, message),
            Self::Denied => Outcome::stalled(Reason::ImageDenied, message),
            Self::NoRoom => Outcome::stalled(Reason::ImageTooLarge, message),
            Self::Invalid(_) => Outcome::stalled(Reason::ImageInvalid, message),
            Self::Failed(_) => Outcome::reconciling(Reason::ImagePullFailed, message),
        }
    }
}

/// What a tag stands for, if it has been pulled before.
#[derive(Clone, Copy, PartialEq)]
enum Tags {
    AsKept,
    LookedUp,
    /// It stands for what it did, and so does `latest`.
    AlwaysAsKept,
    /// The same, and nothing is pulled.
    OnlyAsKept,
}

type Attempt = Option<(Instant, Result<Image, ImageError>)>;

pub struct Images {
    pub layers: Layers,
    /// One file for each reference that has been pulled.
    pulled: PathBuf,
    insecure_registries: Vec<String>,
    /// For each image that did not fit, by its name in `attempts`: how much the disk could spare before it was tried.
    misfits: parking_lot::Mutex<HashMap<String, u64>>,
    attempts: parking_lot::Mutex<HashMap<String, Arc<tokio::sync::Mutex<Attempt>>>>,
}

pub fn layers_folder(agent_folder: &Path) -> PathBuf {
    agent_folder.join("layers")
}

/// For work in progress. It is emptied at each start.
pub fn scratch_folder(agent_folder: &Path) -> PathBuf {
    layers_folder(agent_folder).join(layer::SCRATCH)
}

impl Images {
    pub async fn open(agent_folder: &Path, insecure_registries: Vec<String>) -> Result<Self> {
        let pulled = agent_folder.join("images");
        files::private_folder(&pulled)?;
        let layers = Layers::open(layers_folder(agent_folder)).await?;
        Ok(Self {
            layers,
            pulled,
            insecure_registries,
            misfits: Default::default(),
            attempts: Default::default(),
        })
    }

    /// An image that is here is used without asking its registry, unless its tag is `latest`.
    pub async fn ensure(&self, reference: &str, login: Option<Login<'_>>) -> Result<Image, ImageError> {
        self.get(reference, login, Tags::AsKept).await
    }

    /// For a Machine of an App, whose digest the others of its revision are given. So a tag is looked up, and the image is
    /// pinned for any architecture.
    pub async fn ensure_for_replica(
        &self,
        reference: &str,
        login: Option<Login<'_>>,
    ) -> Result<Image, ImageError> {
        let mut image = self.get(reference, login, Tags::LookedUp).await?;
        image.pinned = image.index.take().or(image.pinned);
        Ok(image)
    }

    pub async fn ensure_for_pod(
        &self,
        reference: &str,
        login: Option<Login<'_>>,
        policy: PullPolicy,
    ) -> Result<Image, ImageError> {
        let tags = match policy {
            PullPolicy::Always => Tags::LookedUp,
            PullPolicy::IfNotPresent => Tags::AlwaysAsKept,
            PullPolicy::Never => Tags::OnlyAsKept,
        };
        self.get(reference, login, tags).await
    }

    async fn get(&self, reference: &str, login: Option<Login<'_>>, tags: Tags) -> Result<Image, ImageError> {
        if reference == HOST_IMAGE {
            return Ok(host::image(&self.layers).await?);
        }
        let mut reference: Reference =
            reference.parse().map_err(|error| ImageError::Invalid(format!("{error}")))?;
        // Beside a digest, a tag says nothing.
        if let Some(digest) = reference.digest() {
            reference = reference.clone_with_digest(digest.into());
        }
        let (scope, auth) = match login {
            Some(Login { namespace, config }) => {
                (namespace, credentials::find(config, reference.registry())?)
            }
            None => ("", RegistryAuth::Anonymous),
        };
        let name = files::digest_name(&[scope.as_bytes(), reference.whole().as_bytes()]);
        let path = self.pulled.join(&name);
        let is_latest = reference.tag() == Some("latest") && matches!(tags, Tags::AsKept | Tags::LookedUp);
        let is_floating = is_latest || (tags == Tags::LookedUp && reference.digest().is_none());
        let kept = || {
            let image: Image = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
            image.layers.iter().all(|layer| self.layers.has(layer)).then_some(image)
        };
        if let Some(image) = kept().filter(|_| !is_floating) {
            return Ok(image);
        }
        if tags == Tags::OnlyAsKept {
            return Err(ImageError::Invalid(
                "it is not on this host, and its imagePullPolicy is Never".into(),
            ));
        }

        let attempt = self.attempt(name.clone());
        let mut attempt = attempt.lock().await;
        if let Some((_, result)) = attempt.as_ref().filter(|(when, _)| when.elapsed() < SHARED_FOR) {
            return result.clone();
        }
        let result = match self.unless_misfit(&name, self.pull(reference, auth, scope, path.clone())).await {
            Err(error @ ImageError::Failed(_)) => kept().ok_or(error),
            // That is also how it looks when a public registry's token service is down.
            Err(error @ ImageError::Denied) if scope.is_empty() => kept().ok_or(error),
            // What is here is good enough for any other Machine.
            Err(error) if !is_latest => kept().ok_or(error),
            result => result,
        };
        attempt.insert((Instant::now(), result)).1.clone()
    }

    /// Does `work`, unless it has run out of room before and the disk has not much more now.
    async fn unless_misfit<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, ImageError>>,
    ) -> Result<T, ImageError> {
        let spare = Space::of(self.layers.root()).map_err(anyhow::Error::from)?.spare_bytes();
        if self.misfits.lock().get(name).is_some_and(|before| spare <= before + before / 4) {
            return Err(ImageError::NoRoom);
        }
        let result = work.await;
        if matches!(result, Err(ImageError::NoRoom)) {
            self.misfits.lock().insert(name.into(), spare);
        } else {
            self.misfits.lock().remove(name);
        }
        result
    }

    /// The image as a disk for microVMs.
    pub async fn disk(&self, image: &Image) -> Result<PathBuf> {
        match &image.layers[..] {
            [disk] if image.is_disk => Ok(self.layers.as_disk(disk)),
            layers => self.layers.disk(layers).await,
        }
    }

    /// Notes that it has been in use until now.
    pub fn touch(&self, image: &Image) {
        for layer in &image.layers {
            self.layers.has(layer);
        }
    }

    /// A file with no name, on the filesystem of the data folder.
    pub fn scratch_file(&self) -> Result<fs::File> {
        self.layers.scratch_file()
    }

    fn attempt(&self, name: String) -> Arc<tokio::sync::Mutex<Attempt>> {
        let mut attempts = self.attempts.lock();
        let is_fresh =
            |attempt: &Attempt| attempt.as_ref().is_some_and(|(when, _)| when.elapsed() < SHARED_FOR);
        attempts.retain(|_, attempt| {
            Arc::strong_count(attempt) > 1 || attempt.try_lock().is_ok_and(|attempt| is_fresh(&attempt))
        });
        attempts.entry(name).or_default().clone()
    }

    /// `scope` is the namespace whose credentials are used, or empty for a public image.
    async fn pull(
        &self,
        reference: Reference,
        auth: RegistryAuth,
        scope: &str,
        path: PathBuf,
    ) -> Result<Image, ImageError> {
        let may_be_plain = self.insecure_registries.iter().any(|registry| registry == reference.registry());
        let remote = &Remote::resolve(reference, &auth, may_be_plain).await?;
        let mut image = remote.image.clone();
        // A layer is unpacked onto those below it, so its name depends on theirs.
        let mut chain = String::new();
        for blob in &remote.blobs {
            chain = files::digest_name(&[chain.as_bytes(), blob.diff_id.as_bytes()]);
            let [public, own] =
                ["", scope].map(|scope| files::digest_name(&[scope.as_bytes(), chain.as_bytes()]));
            image.layers.push(if self.layers.has(&public) { public } else { own });
        }

        let missing: Vec<usize> =
            (0..image.layers.len()).filter(|index| !self.layers.has(&image.layers[*index])).collect();
        let download = |index: usize| async move {
            room::require(self.layers.root(), remote.blobs[index].bytes()).map_err(anyhow::Error::from)?;
            Ok::<_, ImageError>((index, remote.download(index, self.layers.scratch_file()?).await?))
        };
        let mut downloads = stream::iter(missing).map(download).buffered(CONCURRENT_DOWNLOADS);
        while let Some((index, file)) = downloads.try_next().await? {
            self.layers
                .add(&image.layers[..=index], file, Form::Oci, Some(remote.blobs[index].diff_id.clone()))
                .await?;
        }
        if image.layers.is_empty() {
            return Err(ImageError::Invalid("it has no files".into()));
        }
        let record = serde_json::to_vec(&image).map_err(anyhow::Error::from)?;
        let by_digest =
            |pinned: &String| self.pulled.join(files::digest_name(&[scope.as_bytes(), pinned.as_bytes()]));
        let paths: Vec<PathBuf> =
            image.pinned.iter().chain(&image.index).map(by_digest).chain([path]).collect();
        threads::blocking(move || {
            paths.iter().try_for_each(|path| files::replace(path, &record, 0o600, Survives::Kill))
        })
        .await?;
        Ok(image)
    }
}
