//! Finds what a template's name stands for: a build of this API's, any Image, or a Snapshot.
//!
//! A template that is built here is a ConfigMap, which lists its builds and their tags. Each build is an Image that it owns.

use std::collections::BTreeMap;

use hearth_client::write;
use hearth_types::MachineSpec;
use hearth_types::image::ImageRef;
use hearth_types::machine::{HOST_IMAGE, Isolation};
use hearth_types::{Image, ImageSpec, Snapshot};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::caller::{Caller, id_of};
use super::sandbox::{mark, record_of};
use super::{snapshots, steps};
use crate::failure::{Failure, Result};

pub const KIND: &str = "template";
/// On an Image or a Snapshot: the ID of the template that it is.
pub const NAME_LABEL: &str = "e2b.hearth.dev/template";
pub const DEFAULT_TAG: &str = "default";
pub const DEFAULT_TEMPLATE: &str = "base";
/// What that is if the namespace has nothing by its name.
const FALLBACK_IMAGE: &str = "e2b-base-on-host";
const BUILD_PREFIX: &str = "build.";

pub enum Source {
    Image(Box<Image>),
    Snapshot(Box<Snapshot>),
}

pub struct Template {
    pub id: String,
    pub name: String,
    pub source: Source,
}

impl Template {
    /// Of an Image that has been built. One that is being built again serves as it was.
    pub fn reference(&self) -> Result<ImageRef> {
        let Source::Image(image) = &self.source else {
            return Err(Failure::invalid("the template is a snapshot"));
        };
        match image.status.as_ref().and_then(|status| status.digest.clone()) {
            Some(digest) => Ok(ImageRef { name: image.name_any(), digest: Some(digest) }),
            None => image.pinned().map_err(|outcome| Failure::invalid(outcome.message)),
        }
    }

    pub fn isolation_of_snapshot(&self) -> Option<Isolation> {
        if let Source::Snapshot(snapshot) = &self.source { snapshot.source()?.isolation } else { None }
    }
}

/// `[TEAM/]NAME[:TAG]`, without the team.
pub fn split_name(text: &str) -> (&str, Option<&str>) {
    let name = text.rsplit('/').next().unwrap_or(text);
    name.split_once(':').map_or((name, None), |(name, tag)| (name, Some(tag)))
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Build {
    pub created_micros: i64,
    pub cpu_count: Option<u32>,
    pub memory_mb: Option<u32>,
    pub disk_mb: Option<u32>,
    /// With when it got each. A tag stands for the built one that got it last.
    pub tags: BTreeMap<String, i64>,
}

/// A template's ConfigMap.
pub struct Ledger(pub ConfigMap);

pub fn ledger_name(id: &str) -> String {
    format!("e2b-template-{id}")
}

pub fn image_name(id: &str, build: &str) -> String {
    format!("{id}-{}", build.get(..8).unwrap_or(build))
}

pub fn is_built(image: &Image) -> bool {
    image.pinned().is_ok()
}

impl Ledger {
    pub fn name(&self) -> String {
        record_of(&self.0)
    }

    pub fn id(&self) -> String {
        id_of(&self.name())
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        self.0.data.as_ref()?.get(key)
    }

    /// By their IDs, the newest first.
    pub fn builds(&self) -> Vec<(String, Build)> {
        let read = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(BUILD_PREFIX)?.to_owned(), serde_json::from_str(value).ok()?))
        };
        let mut builds: Vec<(String, Build)> = self.0.data.iter().flatten().filter_map(read).collect();
        builds.sort_by_key(|(_, build)| std::cmp::Reverse(build.created_micros));
        builds
    }

    pub fn build(&self, id: &str) -> Result<Build> {
        let found = self.builds().into_iter().find(|(known, _)| known == id);
        Ok(found.ok_or_else(|| Failure::not_found(format_args!("the template has no build {id}")))?.1)
    }

    /// The ID and the Image of the build that a tag, or a build's ID, stands for.
    pub fn tagged<'a>(&self, tag: &str, images: &'a [Image]) -> Option<(String, &'a Image)> {
        let mut builds = self.builds();
        builds.retain(|(id, build)| id == tag || build.tags.contains_key(tag));
        builds.sort_by_key(|(_, build)| std::cmp::Reverse(build.tags.get(tag).copied()));
        builds.into_iter().find_map(|(id, _)| {
            let image = images
                .iter()
                .find(|image| image.name_any() == image_name(&self.id(), &id) && is_built(image))?;
            Some((id, image))
        })
    }
}

pub fn build_entry(id: &str, build: Option<&Build>) -> (String, Value) {
    (format!("{BUILD_PREFIX}{id}"), json!(build.map(|build| json!(build).to_string())))
}

pub fn unknown(name: &str) -> Failure {
    let message =
        format_args!("template '{name}' not found; build it, or make an Image or a Snapshot with that name");
    Failure::not_found(message).with_code("template_not_found")
}

impl Caller {
    pub async fn ledger(&self, name: &str) -> Result<Option<Ledger>> {
        Ok(self.find(&ledger_name(&id_of(split_name(name).0))).await?.map(Ledger))
    }

    pub async fn require_ledger(&self, name: &str) -> Result<Ledger> {
        self.ledger(name).await?.ok_or_else(|| unknown(name))
    }

    pub async fn ensure_ledger(&self, name: &str) -> Result<Ledger> {
        let mut ledger = ConfigMap::default();
        ledger.metadata.name = Some(ledger_name(&id_of(name)));
        mark(&mut ledger, KIND, &name);
        match self.api().create(&PostParams::default(), &ledger).await {
            Err(error) if write::is_conflict(&error) => self.require_ledger(name).await,
            created => Ok(Ledger(created?)),
        }
    }

    /// An entry that is `null` is removed.
    pub async fn write_ledger(
        &self,
        ledger: &Ledger,
        entries: impl IntoIterator<Item = (String, Value)>,
    ) -> Result<()> {
        let patch = Patch::Merge(json!({"data": serde_json::Map::from_iter(entries)}));
        self.api::<ConfigMap>().patch(&ledger.0.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    async fn named<K: hearth_client::lifecycle::Namespaced>(&self, id: &str) -> Result<Vec<K>> {
        let mut found =
            self.api::<K>().list(&ListParams::default().labels(&format!("{NAME_LABEL}={id}"))).await?.items;
        found.retain(|object| object.meta().deletion_timestamp.is_none());
        Ok(found)
    }

    pub async fn images_of(&self, ledger: &Ledger) -> Result<Vec<Image>> {
        self.named(&ledger.id()).await
    }

    /// By its ID, or the latest with this name.
    pub async fn snapshot_called(&self, name: &str) -> Result<Option<Snapshot>> {
        if let Some(snapshot) = self.find(name).await? {
            return Ok(Some(snapshot));
        }
        let all = self.named::<Snapshot>(&id_of(name)).await?;
        Ok(all.into_iter().max_by_key(|snapshot| record_of::<snapshots::Record>(snapshot).taken_micros))
    }

    pub async fn find_template(&self, text: &str) -> Result<Option<Template>> {
        let (name, tag) = split_name(text);
        let of_image = |image: Image| Template {
            id: name.into(),
            name: name.into(),
            source: Source::Image(image.into()),
        };
        let is_default = name == DEFAULT_TEMPLATE;
        let fallback = async { if is_default { self.find::<Image>(FALLBACK_IMAGE).await } else { Ok(None) } };
        let (ledger, image, fallback) =
            tokio::try_join!(self.ledger(name), self.find::<Image>(name), fallback)?;
        if let Some(ledger) = ledger {
            let images = self.images_of(&ledger).await?;
            if let Some((_, image)) = ledger.tagged(tag.unwrap_or(DEFAULT_TAG), &images) {
                return Ok(Some(Template {
                    id: ledger.id(),
                    name: ledger.name(),
                    source: Source::Image(image.clone().into()),
                }));
            }
        }
        if tag.is_some_and(|tag| tag != DEFAULT_TAG) {
            return Ok(None);
        }
        if let Some(image) = image.filter(|image| !image.labels().contains_key(NAME_LABEL)) {
            return Ok(Some(of_image(image)));
        }
        if is_default {
            return Ok(Some(of_image(self.ensure_fallback(fallback).await?)));
        }
        let of_snapshot = |snapshot: Snapshot| Template {
            id: snapshot.name_any(),
            name: name.into(),
            source: Source::Snapshot(snapshot.into()),
        };
        Ok(self.snapshot_called(name).await?.map(of_snapshot))
    }

    pub async fn template(&self, text: &str) -> Result<Template> {
        self.find_template(text).await?.ok_or_else(|| unknown(text))
    }

    async fn ensure_fallback(&self, found: Option<Image>) -> Result<Image> {
        let image = match found {
            Some(image) if is_built(&image) => return Ok(image),
            Some(image) => image,
            None => {
                if !self.client.sandbox_options(&self.namespace).await?.has_host_image {
                    let message = "template 'base' not found, and this namespace may not use the image `host` in its place; build a template with that name";
                    return Err(Failure::not_found(message).with_code("template_not_found"));
                }
                let spec = ImageSpec {
                    from: Some(HOST_IMAGE.into()),
                    steps: steps::preparation(),
                    resources: steps::light(),
                    ..Default::default()
                };
                match self.api().create(&PostParams::default(), &Image::new(FALLBACK_IMAGE, spec)).await {
                    Err(error) if write::is_conflict(&error) => self.api().get(FALLBACK_IMAGE).await?,
                    created => created?,
                }
            }
        };
        self.until_fallback_is_built(&image).await
    }

    /// One that fails or cannot start is deleted, so that the next create tries again.
    async fn until_fallback_is_built(&self, image: &Image) -> Result<Image> {
        let built = self.client.until(image, |found| {
            let Some(found) = found else { return Some(Ok(Err("it was deleted".to_owned()))) };
            let outcome = found.outcome()?;
            let is_stuck = outcome.standing == hearth_types::condition::Standing::Stalled
                || outcome.reason == hearth_types::Reason::Unplaceable;
            if is_stuck { Some(Ok(Err(outcome.message))) } else { is_built(&found).then_some(Ok(Ok(found))) }
        });
        match built.await? {
            Ok(image) => Ok(image),
            Err(why) => {
                write::delete(&self.api::<Image>(), &image.metadata).await?;
                Err(Failure::new(
                    http::StatusCode::SERVICE_UNAVAILABLE,
                    format_args!("the template 'base' could not be built: {why}"),
                ))
            }
        }
    }

    /// A microVM, if the namespace can have one and the Image is not on `host`.
    pub async fn isolation_for(&self, image: &Image, reference: &ImageRef) -> Result<Isolation> {
        if image.spec.from.as_deref() == Some(HOST_IMAGE) {
            return Ok(Isolation::Container);
        }
        let spec = MachineSpec { image_ref: Some(reference.to_string()), ..Default::default() };
        Ok(self.client.isolation_for(&self.namespace, &spec).await?)
    }
}
