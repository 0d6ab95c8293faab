//! One pass over an Image's build, from its base up. Each stage is found in the cache, or waited for.
//!
//! A result enters the cache only from a Machine that has succeeded, and whose host has stored the whole layer. So
//! whenever a build is cut short, the next pass goes on from the last stage that was whole.

use hearth_client::blobs::Blobs;
use hearth_client::{Client, Error};
use hearth_sandbox::build_job::{Job, Work};
use hearth_types::image::contents::{Contents, Form, Layer, Parts};
use hearth_types::image::{Cached, Git, ImageRef, SOURCE_FOLDER, Step};
use hearth_types::machine::HOST_IMAGE;
use hearth_types::{Digest, Image, ImageStatus, Machine, Outcome, Reason, Snapshot, limits};
use kube::ResourceExt;

use super::stage::{self, Stage};
use super::{start, steps};
use crate::framework::Collection;

/// Beside those that the latest build has used.
const CACHED_RESULTS: usize = 16;
/// The same for a Dockerfile while it is being built, since a step that is still to come may need any of them.
const RESULTS_MEANWHILE: usize = 1000;
pub const OLD_HOST: &str =
    "a host has stored something else than was asked for; are all hosts of this release?";

/// Why a pass has no result.
pub enum Halt {
    Because(Outcome),
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused { status: 400 | 403 | 422, refusal } => {
                Outcome::stalled(Reason::Refused, format!("the build cannot start: {}", refusal.detail))
                    .into()
            }
            error => Self::Error(error),
        }
    }
}

impl From<Outcome> for Halt {
    fn from(outcome: Outcome) -> Self {
        Self::Because(outcome)
    }
}

pub fn unusable(why: impl AsRef<str>) -> Halt {
    Outcome::stalled(Reason::Invalid, why).into()
}

pub struct Build<'a> {
    pub client: &'a Client,
    pub all_machines: &'a Collection<Machine>,
    pub image: &'a Image,
    /// The Image that `fromRef` follows, the one that that follows, and so on. None is there twice.
    pub ancestors: Vec<Image>,
    /// What the namespace's other Images have cached.
    pub shared: Vec<Cached>,
    /// Its own Machines that are not being deleted.
    pub machines: &'a [Machine],
    /// What its status is to be, but for the conditions.
    pub status: ImageStatus,
    /// The one Machine that it still needs.
    pub waits_for: Option<String>,
    /// Whether this pass goes on with a build that an earlier one began.
    pub is_under_way: bool,
    /// The keys of the cache that this pass has asked for.
    pub used: Vec<String>,
}

impl Build<'_> {
    pub fn namespace(&self) -> String {
        self.image.namespace().unwrap_or_default()
    }

    pub fn blobs(&self) -> Blobs {
        self.client.blobs(&self.namespace(), &self.image.name_any())
    }

    pub async fn advance(&mut self) -> Result<(), Halt> {
        let spec = &self.image.spec;
        let base = self.base().await?;
        if base.is_disk()
            && !(spec.packages.is_empty()
                && spec.run.is_empty()
                && spec.steps.is_empty()
                && spec.source.is_none())
        {
            return Err(unusable("its base is an ext4 filesystem, to which nothing can be added"));
        }
        let mut contents = base.clone();
        let mut commit = None;
        if !spec.packages.is_empty() {
            contents = self.stage(Stage::Packages, contents).await?.0;
        }
        if let Some(source) = &spec.source {
            if let Some(git) = &source.git {
                let checkout = self.checkout(git, base).await?;
                contents.layers.extend(checkout.0.layers);
                commit = checkout.1;
            }
            if let Some(blob) = &source.blob {
                contents.layers.push(self.uploaded(blob).await?);
            }
            contents.config.working_dir = Some(SOURCE_FOLDER.into());
        }
        if !spec.run.is_empty() {
            contents = self.stage(Stage::Run, contents).await?.0;
        }
        for (index, step) in spec.steps.iter().enumerate() {
            contents = self.step(index + 1, step, contents).await?;
        }
        if let Some(start) = &spec.start {
            contents.config.entrypoint = Some(Vec::new());
            contents.config.cmd = Some(start::command(start));
            // An Image that is built already with the script as it was typed keeps its digest, and rolls no App.
            let is_built = self.status.digest == Some(Digest::of(&contents.to_bytes()));
            if !is_built && let Some(command) = start::ending_in_exec(start) {
                contents.config.cmd = Some(command);
            }
        }
        self.finish(contents, commit).await
    }

    pub async fn finish(&mut self, contents: Contents, commit: Option<String>) -> Result<(), Halt> {
        if contents.layers.len() > limits::LAYERS {
            return Err(unusable(format!("it would have more than {} layers", limits::LAYERS)));
        }
        self.status.digest = Some(self.blobs().store(contents.to_bytes()).await?);
        self.status.commit = commit;
        self.status.failure = None;
        self.status.notes = Vec::new();
        Ok(())
    }

    /// Forgets the oldest of the results that this pass has not asked for.
    pub fn trim_cache(&mut self, is_built: bool) {
        let spec = &self.image.spec;
        let kept = match (is_built, &spec.dockerfile) {
            (true, _) => CACHED_RESULTS,
            (false, Some(_)) => RESULTS_MEANWHILE,
            (false, None) => CACHED_RESULTS + spec.steps.len(),
        };
        let unused = self.status.cache.iter().filter(|cached| !self.used.contains(&cached.key));
        let mut spare = Vec::from_iter(unused.map(|cached| cached.key.clone()));
        spare.truncate(spare.len().saturating_sub(kept));
        self.status.cache.retain(|cached| !spare.contains(&cached.key));
    }

    pub async fn base(&mut self) -> Result<Contents, Halt> {
        let spec = &self.image.spec;
        let digest = match (spec.from.as_deref(), spec.from_ref.as_deref()) {
            (Some(HOST_IMAGE), _) => return Ok(Contents::on(HOST_IMAGE, None)),
            (Some(from), _) => return Ok(self.stage(Stage::Base(from), Contents::default()).await?.0),
            (None, Some(base)) => match base.parse::<ImageRef>().map_err(unusable)? {
                ImageRef { digest: None, .. }
                    if self.ancestors.iter().any(|other| other.uid() == self.image.uid()) =>
                {
                    let circle = Vec::from_iter(self.ancestors.iter().map(ResourceExt::name_any))
                        .join(", which is on ");
                    return Err(unusable(format!("it is its own base, since it is on {circle}")));
                }
                ImageRef { digest: None, name } => ImageRef::latest(&name, self.ancestors.first())?.digest,
                pinned => pinned.digest,
            },
            (None, None) if let Some(name) = &spec.from_snapshot => return self.snapshot(name).await,
            (None, None) if spec.dockerfile.is_some() => return Ok(Contents::on(HOST_IMAGE, None)),
            (None, None) => spec.archive.clone(),
        };
        let digest = digest.ok_or_else(|| unusable("it has no base"))?;
        let contents = self.contents(&digest).await?;
        for layer in &contents.layers {
            self.require(&layer.parts).await?;
        }
        Ok(contents)
    }

    async fn step(&mut self, number: usize, step: &Step, mut contents: Contents) -> Result<Contents, Halt> {
        if step.run.is_none() && step.copy.is_none() {
            steps::configure(&mut contents.config, step);
            return Ok(contents);
        }
        if let Some(copy) = &step.copy {
            self.require(std::slice::from_ref(&copy.blob)).await?;
            contents.layers.push(Layer { form: Form::Staged, parts: vec![copy.blob.clone()] });
        }
        let user = contents.config.user.clone().filter(|user| !user.is_empty()).unwrap_or_else(|| "0".into());
        let mut result = self.stage(Stage::Step(number, step, &user), contents).await?.0;
        result.layers.retain(|layer| layer.form != Form::Staged);
        Ok(result)
    }

    async fn snapshot(&mut self, name: &str) -> Result<Contents, Halt> {
        // Its key has no input, so that it is found after the Snapshot has gone.
        Ok(self.stage(Stage::Snapshot(name), Contents::default()).await?.0)
    }

    /// What the files of a Snapshot lie on, and how its Machine ran.
    pub async fn beneath_snapshot(&self, name: &str) -> Result<Contents, Halt> {
        let found =
            self.client.api::<Snapshot>(&self.namespace()).get_opt(name).await.map_err(Error::from)?;
        let missing =
            || Outcome::stalled(Reason::SnapshotNotFound, format!("the Snapshot {name} does not exist"));
        let untaken = || {
            Outcome::reconciling(Reason::SnapshotNotReady, format!("the Snapshot {name} has not been taken"))
        };
        let snapshot = found.ok_or_else(missing)?;
        let source = snapshot.source().ok_or_else(untaken)?;
        let built = source.image_ref.as_deref().and_then(|image| image.parse::<ImageRef>().ok()?.digest);
        let mut contents = match (built, &source.image) {
            (Some(digest), _) => self.contents(&digest).await?,
            (None, Some(image)) => Contents::on(image, source.image_pull_secret.clone()),
            (None, None) => return Err(unusable(format!("the Snapshot {name} names no image"))),
        };
        if contents.is_disk() {
            return Err(unusable("the Snapshot is on an ext4 filesystem, to which nothing can be added"));
        }
        contents.config.user = source.user().or(contents.config.user);
        contents.config.working_dir = source.working_dir.clone().or(contents.config.working_dir);
        Ok(contents)
    }

    pub async fn checkout(
        &mut self,
        git: &Git,
        mut tools: Contents,
    ) -> Result<(Contents, Option<String>), Halt> {
        if !tools.is_on_host() {
            tools = self.stage(Stage::GitTools(git), tools).await?.0;
        }
        self.stage(Stage::Checkout(git), tools).await
    }

    pub async fn uploaded(&self, blob: &Digest) -> Result<Layer, Halt> {
        self.require(std::slice::from_ref(blob)).await?;
        let parts = match self.blobs().index(blob).await? {
            Some(Parts { parts }) => self.require(&parts).await.map(|()| parts)?,
            None => vec![blob.clone()],
        };
        Ok(Layer { form: Form::Source, parts })
    }

    async fn require(&self, digests: &[Digest]) -> Result<(), Halt> {
        for digest in digests {
            if !self.blobs().has(digest).await? {
                let advice = "`hearth deploy` or `hearth image import` uploads it";
                return Err(Outcome::stalled(
                    Reason::BlobNotFound,
                    format!("the namespace has no blob {digest}; {advice}"),
                )
                .into());
            }
        }
        Ok(())
    }

    async fn contents(&self, digest: &Digest) -> Result<Contents, Halt> {
        self.require(std::slice::from_ref(digest)).await?;
        let contents = self.blobs().index(digest).await?;
        contents
            .ok_or_else(|| unusable(format!("the blob {digest} is not one that `hearth image import` made")))
    }

    /// What a job makes of `input`. One that picks files gives only those, as a layer for a later job.
    pub async fn job(&mut self, title: &str, job: &Job, mut input: Contents) -> Result<Contents, Halt> {
        // No Machine has none.
        if input.base.is_none() && input.layers.is_empty() {
            input.layers.push(Layer { form: Form::Staged, parts: Vec::new() });
        }
        // Its Machine would make the folders of its base's volumes.
        input.config.volumes = Some(Default::default());
        self.used.extend(stage::mount_keys(self.image, job));
        Ok(self.stage(Stage::Job(title, job), input).await?.0)
    }

    /// What earlier commands have left in the cache mounts of `job`, the latest on top.
    pub async fn left_in_mounts(&self, job: &Job) -> Result<Vec<Layer>, Halt> {
        let keys = stage::mount_keys(self.image, job);
        let mut layers = Vec::new();
        for cached in self.status.cache.iter().filter(|cached| keys.contains(&cached.key)) {
            let layer = Layer { form: Form::Staged, parts: vec![cached.digest.clone()] };
            if !layers.contains(&layer) && self.blobs().has(&cached.digest).await? {
                layers.push(layer);
            }
        }
        Ok(layers)
    }

    /// `saved` is what the host of its Machine has stored.
    pub async fn after_job(
        &mut self,
        job: &Job,
        mut input: Contents,
        mut saved: Digest,
    ) -> Result<Contents, Halt> {
        if let Some(Work::Pick(_)) = job.work {
            return Ok(Contents {
                layers: vec![Layer { form: Form::Staged, parts: vec![saved] }],
                ..Default::default()
            });
        }
        let keys = stage::mount_keys(self.image, job);
        if !keys.is_empty() {
            let parts = self.blobs().index(&saved).await?.and_then(|Parts { parts }| parts.try_into().ok());
            let [changes, mounts]: [Digest; 2] = parts.ok_or_else(|| unusable(OLD_HOST))?;
            self.status.cache.retain(|cached| !keys.contains(&cached.key));
            self.status.cache.extend(keys.into_iter().map(|key| Cached {
                key,
                digest: mounts.clone(),
                commit: None,
            }));
            saved = changes;
        }
        input.layers.retain(|layer| layer.form != Form::Staged);
        input.layers.push(Layer { form: Form::Changes, parts: vec![saved] });
        Ok(input)
    }

    /// What a stage makes of `input`, and for a checkout its commit.
    pub async fn stage(
        &mut self,
        stage: Stage<'_>,
        input: Contents,
    ) -> Result<(Contents, Option<String>), Halt> {
        let key = stage.key(self.image, &input);
        self.used.push(key.clone());
        let mut cached =
            self.status.cache.iter().chain(&self.shared).find(|cached| cached.key == key).cloned();
        // A store that was restored without its blobs names results that are gone.
        if let Some(Cached { digest, .. }) = &cached
            && !self.blobs().has(digest).await?
        {
            cached = None;
        }
        let result = match cached {
            Some(cached) => cached,
            None => self.attend(stage, key, input).await?,
        };
        self.status.cache.retain(|cached| cached.key != result.key);
        self.status.cache.push(result.clone());
        Ok((self.contents(&result.digest).await?, result.commit))
    }
}
