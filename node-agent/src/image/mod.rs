//! Gets images onto this host, as stacks of unpacked layers.
//!
//! What was pulled with credentials is kept apart for each namespace. Knowing the name or the digest of
//! a private image gets another namespace nothing, not even from the cache.

mod attempts;
pub mod built;
mod credentials;
pub mod for_machine;
mod host;
mod layer;
mod manifest;
mod owners;
mod pull;
mod registry;
mod root;
pub mod unpack;
mod verifier;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use hearth_disk::Space;
use hearth_guest::container::IdMap;
use hearth_types::image::contents::{Declarations, Execution};
use hearth_types::image::in_registry;
use hearth_types::kubernetes::container::PullPolicy;
use hearth_types::machine::HOST_IMAGE;
use hearth_types::{Outcome, Reason};
use serde::{Deserialize, Serialize};

use self::attempts::Attempts;
use self::layer::Layers;
pub use self::layer::stack_name;
use self::pull::Pull;
pub use self::pull::{Mirror, Registries};
use crate::disk::shift;
use crate::files::{self, Survives};
use crate::threads;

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
    /// The folders that it expects to be writable, and may not have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// What only a build on it needs.
    #[serde(skip_serializing_if = "Declarations::is_empty")]
    pub declarations: Declarations,
}

impl Image {
    /// The layers that a container with these IDs lies on.
    pub fn layers_for(&self, ids: Option<&IdMap>) -> Vec<String> {
        match ids.filter(|ids| ids.is_shifted) {
            Some(ids) => self.layers.iter().map(|layer| shift::layer_name(layer, ids)).collect(),
            None => self.layers.clone(),
        }
    }

    /// How it asks to be run, with every field set.
    pub fn execution(self) -> Execution {
        let volumes = self.volumes.into_iter().map(|path| (path, serde_json::json!({})));
        Execution {
            entrypoint: Some(self.entrypoint),
            cmd: Some(self.cmd),
            env: Some(self.env),
            expanded_env: Vec::new(),
            user: Some(self.user),
            working_dir: Some(self.working_dir),
            stop_signal: Some(self.stop_signal),
            volumes: Some(volumes.collect()),
            declarations: self.declarations,
        }
    }

    /// Takes over what is set in `execution`.
    fn configure(&mut self, execution: Execution) {
        let Execution { entrypoint, cmd, env, user, working_dir, stop_signal, volumes, declarations, .. } =
            execution;
        self.declarations = declarations;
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
        set(&mut self.volumes, volumes.map(|volumes| volumes.into_iter().map(|(path, _)| path).collect()));
        // That is how a Dockerfile takes away the entrypoint of its base.
        if self.entrypoint == [""] {
            self.entrypoint.clear();
        }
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
    #[error("the registry refuses access, and the imagePullSecret has no login for it")]
    NoLogin,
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
    /// The same, once this much time has passed.
    #[error("{0}, and is left alone for {seconds} s", seconds = .1.as_secs())]
    Throttled(String, Duration),
}

impl From<anyhow::Error> for ImageError {
    fn from(error: anyhow::Error) -> Self {
        if error.downcast_ref().is_some_and(hearth_disk::reserve::is_out_of_room) {
            return Self::NoRoom;
        }
        error.downcast().unwrap_or_else(|error| Self::Failed(format!("{error:#}")))
    }
}

impl From<hearth_registry::Error> for ImageError {
    fn from(error: hearth_registry::Error) -> Self {
        match error {
            hearth_registry::Error::NotFound => Self::NotFound,
            hearth_registry::Error::Denied => Self::Denied,
            hearth_registry::Error::TooLarge(_) => Self::Invalid(error.to_string()),
            hearth_registry::Error::NoTls => Self::Failed(format!(
                "{error}; if it serves plain HTTP, start each host with --insecure-registry HOST:PORT"
            )),
            hearth_registry::Error::Failed(why) => Self::Failed(why),
            hearth_registry::Error::Throttled(why, wait) => Self::Throttled(why, wait),
        }
    }
}

impl ImageError {
    pub fn outcome(&self, reference: &str) -> Outcome {
        let message = format!("cannot get the image {reference}: {self}");
        match self {
            Self::NotFound | Self::Collected => Outcome::stalled(Reason::ImageNotFound, message),
            Self::Denied | Self::NoLogin => Outcome::stalled(Reason::ImageDenied, message),
            Self::NoRoom => Outcome::stalled(Reason::ImageTooLarge, message),
            Self::Invalid(_) => Outcome::stalled(Reason::ImageInvalid, message),
            Self::Failed(_) | Self::Throttled(..) => Outcome::reconciling(Reason::ImagePullFailed, message),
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

pub struct Images {
    pub layers: Layers,
    /// One file for each reference that has been pulled.
    pulled: PathBuf,
    registries: Registries,
    /// For each image that did not fit: how much the disk could spare before it was tried.
    misfits: parking_lot::Mutex<HashMap<String, u64>>,
    pub attempts: Attempts,
}

pub fn layers_folder(agent_folder: &Path) -> PathBuf {
    agent_folder.join("layers")
}

/// For work in progress. It is emptied at each start.
pub fn scratch_folder(agent_folder: &Path) -> PathBuf {
    layers_folder(agent_folder).join(layer::SCRATCH)
}

impl Images {
    pub async fn open(agent_folder: &Path, registries: Registries) -> Result<Self> {
        let pulled = agent_folder.join("images");
        files::private_folder(&pulled)?;
        let layers = Layers::open(layers_folder(agent_folder)).await?;
        Ok(Self { layers, pulled, registries, misfits: Default::default(), attempts: Default::default() })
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
        let mut reference =
            in_registry::parse(reference).map_err(|error| ImageError::Invalid(format!("{error}")))?;
        // Beside a digest, a tag says nothing.
        if let Some(digest) = reference.digest() {
            reference = reference.clone_with_digest(digest.into());
        }
        let scope = login.as_ref().map_or("", |login| login.namespace);
        let config = login.as_ref().map(|login| login.config);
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

        // A login that has been mended is tried at once.
        let attempt = self.attempts.of(files::digest_name(&[name.as_bytes(), config.unwrap_or_default()]));
        let mut attempt = attempt.lock().await;
        let result = match attempt.standing() {
            Some(result) => result,
            None => {
                let pull = Pull {
                    reference: &reference,
                    config,
                    scope,
                    kept: kept(),
                    progress: attempt.progress.clone(),
                };
                let work = async { self.remember(self.pull(pull).await?, scope, &path).await };
                let result = self.unless_misfit(&name, work).await;
                attempt.record(result.clone());
                result
            }
        };
        match result {
            Err(error @ (ImageError::Failed(_) | ImageError::Throttled(..))) => kept().ok_or(error),
            // A public image that is here has been public.
            Err(error @ ImageError::Denied) if scope.is_empty() => kept().ok_or(error),
            // What is here is good enough for any other Machine.
            Err(error) if !is_latest => kept().ok_or(error),
            result => result,
        }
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

    /// Writes it down at `path`, and under its digests.
    async fn remember(&self, image: Image, scope: &str, path: &Path) -> Result<Image, ImageError> {
        let record = serde_json::to_vec(&image).map_err(anyhow::Error::from)?;
        let by_digest =
            |pinned: &String| self.pulled.join(files::digest_name(&[scope.as_bytes(), pinned.as_bytes()]));
        let paths: Vec<PathBuf> =
            image.pinned.iter().chain(&image.index).map(by_digest).chain([path.into()]).collect();
        threads::blocking(move || {
            paths.iter().try_for_each(|path| files::replace(path, &record, 0o600, Survives::Kill))
        })
        .await?;
        Ok(image)
    }
}
