//! Builds each Image, in Machines of its own, and deletes those afterwards.

mod attend;
mod build;
mod dockerfile;
mod shared;
mod stage;
mod start;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_client::{Client, Result};
use hearth_types::clock;
use hearth_types::condition::Standing;
use hearth_types::image::ImageRef;
use hearth_types::{Image, ImageStatus, Machine, Outcome, Reason, Snapshot, labels};
use kube::{Api, Resource, ResourceExt};

use self::build::{Build, Halt};
use crate::framework::{Collection, Controller, Key, Manager, Next, Pass};
use crate::template;

/// Nothing tells of a blob's arrival.
const BLOB_RETRY: Duration = Duration::from_secs(10);

struct Images {
    client: Client,
    events: Recorder,
    images: Collection<Image>,
    machines: Collection<Machine>,
}

pub fn add(manager: &mut Manager) {
    shared::add(manager);
    let images = Images {
        client: manager.client("image"),
        events: manager.events(),
        images: manager.collection("image"),
        machines: manager.collection("image"),
    };
    manager
        .add("image", images)
        .on_each::<Image>()
        .on::<Machine>(|_, machine| Key::in_label(&machine.metadata, labels::IMAGE).into_iter().collect())
        .on::<Snapshot>(|this, base| {
            let base = Key::of(&base.metadata);
            this.images
                .keys_where(&base.namespace, |image| image.spec.from_snapshot.as_ref() == Some(&base.name))
        })
        .on::<Image>(|this, base| {
            let base = Key::of(&base.metadata);
            this.images.keys_where(&base.namespace, |image| image.spec.from_ref.as_ref() == Some(&base.name))
        });
}

impl Controller for Images {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        // The Machines first, and the Image as it is now: one that is gone has its result in the status by then.
        let mut builders: Vec<Machine> =
            self.machines.with_label(labels::IMAGE, &key).into_iter().map(Arc::unwrap_or_clone).collect();
        let image =
            self.images.fetch(&key).await?.filter(|image| image.metadata.deletion_timestamp.is_none());
        let Some(image) = image else { return Ok(Next::OnChange) };
        builders.retain(|machine| {
            machine.metadata.deletion_timestamp.is_none()
                && template::is_owned_by(&machine.metadata, &image.metadata)
        });

        let generation = image.metadata.generation.unwrap_or_default();
        let before = image.status.clone().unwrap_or_default();
        let mut status = ImageStatus { observed_generation: generation, ..before.clone() };
        if before.observed_generation != generation {
            status = ImageStatus { started_at: None, machines: Vec::new(), failure: None, ..status };
        }
        let neighbours = self.images.within(&key.namespace);
        let mut build = Build {
            client: &self.client,
            all_machines: &self.machines,
            image: &image,
            ancestors: ancestors(&self.images.api(&key.namespace), &image).await?,
            shared: neighbours
                .iter()
                .filter_map(|other| Some(other.status.as_ref()?.cache.clone()))
                .flatten()
                .collect(),
            machines: &builders,
            is_under_way: status.started_at.is_some() && status.failure.is_none() && is_building(&image),
            status,
            waits_for: None,
            used: Vec::new(),
        };
        let advanced = match &image.spec.dockerfile {
            Some(file) => dockerfile::advance(&mut build, file).await,
            None => build.advance().await,
        };
        build.trim_cache(advanced.is_ok());
        let outcome = match advanced {
            Ok(()) => Outcome::ready(Reason::Ready, "Machines can run it"),
            Err(Halt::Because(outcome)) => outcome,
            Err(Halt::Error(error)) => return Err(error.into()),
        };
        let deadline = build.deadline().filter(|_| build.waits_for.is_some());
        let Build { mut status, waits_for, .. } = build;
        status.conditions = outcome.conditions(&before.conditions, generation, clock::now());
        if status != before {
            self.images.set_status(&image.metadata, &status).await?;
            announce(&self.events, &image, &status, &outcome);
        }
        // Only now that the status has their results.
        for machine in builders.iter().filter(|machine| machine.metadata.name != waits_for) {
            self.machines.delete(&machine.metadata).await?;
        }
        Ok(if deadline.is_none() && outcome.reason == Reason::BlobNotFound {
            Next::After(BLOB_RETRY)
        } else {
            Next::at(deadline)
        })
    }
}

async fn ancestors(images: &Api<Image>, image: &Image) -> Result<Vec<Image>> {
    let mut line = Vec::<Image>::new();
    while let Some(name) = ImageRef::followed(line.last().unwrap_or(image).spec.from_ref.as_deref())
        && line.iter().all(|known| known.name_any() != name)
        && let Some(parent) = images.get_opt(name).await?
    {
        line.push(parent);
    }
    Ok(line)
}

/// Waiting for its base is not building, and does not count against its deadline.
fn is_building(image: &Image) -> bool {
    image.outcome().is_some_and(|outcome| {
        outcome.standing != Standing::Ready
            && ![Reason::ImageBuilding, Reason::ImageFailed].contains(&outcome.reason)
    })
}

fn announce(events: &Recorder, image: &Image, status: &ImageStatus, outcome: &Outcome) {
    let about = image.object_ref(&());
    match (outcome.standing, &status.digest) {
        (Standing::Ready, Some(digest))
            if image.status.as_ref().is_none_or(|old| old.digest != status.digest) =>
        {
            events.normal(about, "Built", digest.to_string());
        }
        (Standing::Stalled, _) if image.outcome().as_ref() != Some(outcome) => {
            events.warning(about, outcome.reason.as_str(), &outcome.message)
        }
        _ => {}
    }
}
