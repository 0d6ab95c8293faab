//! Makes an Image of a Dockerfile, with a builder on this computer or else in the cluster.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_types::image::{Dockerfile, ImageRef, Source};
use hearth_types::{Digest, Image, ImageSpec, limits, text};

use super::Bundle;
use super::build::{self as building, save};
pub use super::builder::Builder;
use super::folder::{IGNORE_FILE, Listing, note};
use crate::objects::Cluster;
use crate::output::{Coded, remark};

/// What `docker build` would be told.
pub struct Recipe {
    pub context: PathBuf,
    /// The Dockerfile. It need not lie in the context.
    pub file: PathBuf,
    pub target: Option<String>,
    pub args: BTreeMap<String, String>,
    /// Nothing is to be taken from a cache.
    pub is_fresh: bool,
    /// [`Builder::choose`] gives one.
    pub builder: Builder,
}

pub fn find(folder: &Path) -> Option<PathBuf> {
    ["Dockerfile", "Containerfile"].iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// Creates or replaces the Image `name`, shows its build, and gives the result. `adjust` sets what the recipe does not,
/// such as labels, an owner or the isolation.
pub async fn build(
    cluster: &Cluster,
    name: &str,
    recipe: &Recipe,
    adjust: impl Fn(&mut Image),
) -> Result<ImageRef> {
    let text = recipe.text()?;
    let bundle = recipe.pack(name)?;
    bundle.upload(cluster, name).await?;
    let change = |stored: Option<Image>| {
        let mut image = stored.unwrap_or_else(|| Image::new(name, Default::default()));
        image.spec.attempt = image.next_attempt();
        recipe.describe(&mut image.spec, &text, bundle.digest());
        adjust(&mut image);
        image
    };
    building::build(cluster, &save(cluster, name, false, change).await?).await
}

impl Recipe {
    /// The Dockerfile, if it is for the cluster to read.
    pub fn text(&self) -> Result<String> {
        if self.builder != Builder::Cluster {
            return Ok(String::new());
        }
        let shown = self.file.display();
        let mut bytes = Vec::new();
        let read = File::open(&self.file)
            .and_then(|file| file.take(limits::BUILD_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {shown}"))?;
        if bytes.len() > limits::BUILD_FILE_BYTES {
            return Err(Coded("too_large", format!("{shown} is larger than the limit of 64 KiB")).into());
        }
        Ok(text::decode(&bytes)
            .whole()
            .map_err(|error| Coded("invalid", format!("{shown}, {error}")))?
            .into())
    }

    /// What is to be uploaded: the image that a builder here has made, or else the context.
    pub fn pack(&self, name: &str) -> Result<Bundle> {
        fs::read_dir(&self.context).with_context(|| format!("cannot read {}", self.context.display()))?;
        if self.context.join(IGNORE_FILE).exists() {
            note(format_args!(
                "{IGNORE_FILE} leaves nothing out of a Dockerfile's build; .dockerignore does"
            ));
        }
        if self.builder == Builder::Cluster {
            remark(format_args!("Building {} in the cluster", self.file.display()));
            return Listing::of_context(&self.context, &self.file)?.pack();
        }
        let mut flags =
            Vec::from_iter(self.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
        flags.extend(self.target.iter().map(|stage| format!("--target={stage}")));
        if self.is_fresh {
            flags.push("--no-cache".into());
        }
        self.builder.build(&self.file, &self.context, name, &flags)
    }

    /// Replaces what `spec` is built from. `text` and `upload` are what [`Self::text`] and [`Self::pack`] gave.
    pub fn describe(&self, spec: &mut ImageSpec, text: &str, upload: Option<Digest>) {
        let mut described = ImageSpec {
            image_pull_secret: spec.image_pull_secret.take(),
            env: std::mem::take(&mut spec.env),
            isolation: spec.isolation,
            resources: spec.resources.clone(),
            deadline: spec.deadline.take(),
            attempt: spec.attempt,
            rebuild: spec.rebuild.wrapping_add(self.is_fresh.into()),
            ..Default::default()
        };
        if self.builder == Builder::Cluster {
            described.source = upload.map(|blob| Source { blob: Some(blob), git: None });
            described.dockerfile = Some(Dockerfile {
                path: None,
                text: Some(text.into()),
                target: self.target.clone(),
                args: self.args.clone(),
            });
        } else {
            described.archive = upload;
        }
        *spec = described;
    }
}
