//! Builds each Image, in Machines of its own, and deletes those afterwards.

mod build;
mod stage;
mod start;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future};
use hearth_client::events::Recorder;
use hearth_client::{Client, Error, Result, watch, write};
use hearth_types::condition::Standing;
use hearth_types::image::ImageRef;
use hearth_types::{Image, ImageStatus, Machine, Outcome, labels};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::controller::Action;
use kube::runtime::reflector::Store;
use kube::runtime::watcher::Config;
use kube::runtime::{Controller, WatchStreamExt, reflector};
use kube::{Api, Resource, ResourceExt};

use self::build::{Build, Halt};
use crate::template;

const RETRY: Duration = Duration::from_millis(500);
const BLOB_NOT_FOUND: &str = "BlobNotFound";
/// Nothing tells of a blob's arrival.
const BLOB_RETRY: Duration = Duration::from_secs(10);

struct Context {
    client: Client,
    events: Recorder,
    images: Store<Image>,
}

pub async fn run(client: Client, events: Recorder) {
    let (images, writer) = reflector::store::<Image>();
    let changed = watch::events::<Image>(Api::all(client.kube()), Config::default()).map(Ok);
    let builders = Config::default().labels(labels::IMAGE);
    let machines = watch::events::<PartialObjectMeta<Machine>>(Api::all(client.kube()), builders).map(Ok);
    let children = template::dependents::<Image, Image>(&client.kube(), &images, |image, name| {
        image.spec.from_ref.as_deref() == Some(name)
    });
    let retry = |image: Arc<Image>, error: &Error, _| {
        if !matches!(error, Error::Refused { status: 409, .. }) {
            tracing::warn!("Image {}: {error}; trying again", image.name_any());
        }
        Action::requeue(RETRY)
    };
    Controller::for_stream(reflector(writer, changed).applied_objects(), images.clone())
        .owns_stream(machines.touched_objects())
        .reconcile_on(children)
        .run(reconcile, retry, Arc::new(Context { client, events, images }))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile(seen: Arc<Image>, context: Arc<Context>) -> Result<Action> {
    let (client, namespace) = (&context.client, seen.namespace().unwrap_or_default());
    let (images, machines) = (client.api::<Image>(&namespace), client.api::<Machine>(&namespace));
    // The Machines first, and the Image as it is now: one that is gone has its result in the status by then.
    let selector = ListParams::default().labels(&format!("{}={}", labels::IMAGE, seen.name_any()));
    let mut builders = machines.list(&selector).await?.items;
    let image = images.get_opt(&seen.name_any()).await?;
    let Some(image) = image.filter(|image| image.metadata.deletion_timestamp.is_none()) else {
        return Ok(Action::await_change());
    };
    builders.retain(|machine| {
        machine.metadata.deletion_timestamp.is_none()
            && template::is_owned_by(&machine.metadata, &image.metadata)
    });

    let (generation, before) =
        (image.metadata.generation.unwrap_or_default(), image.status.clone().unwrap_or_default());
    let mut status = ImageStatus { observed_generation: generation, ..before.clone() };
    if before.observed_generation != generation {
        (status.started_at, status.machines, status.failure) = Default::default();
    }
    let neighbours =
        context.images.state().into_iter().filter(|other| other.namespace() == image.namespace());
    let mut build = Build {
        client,
        image: &image,
        ancestors: ancestors(&images, &image).await?,
        shared: neighbours.filter_map(|other| Some(other.status.as_ref()?.cache.clone())).flatten().collect(),
        machines: &builders,
        is_under_way: status.started_at.is_some() && status.failure.is_none() && is_building(&image),
        status,
        waits_for: None,
    };
    let outcome = match build.advance().await {
        Ok(()) => Outcome::ready("Ready", "Machines can run it"),
        Err(Halt::Because(outcome)) => outcome,
        Err(Halt::Error(error)) => return Err(error),
    };
    let deadline = build.deadline().filter(|_| build.waits_for.is_some());
    let Build { mut status, waits_for, .. } = build;
    status.conditions = outcome.conditions(&before.conditions, generation, Timestamp::now());
    if status != before {
        write::status(&images, &image.metadata, &status).await?;
        announce(&context.events, &image, &status, &outcome);
    }
    // Only now that the status has their results.
    for machine in builders.iter().filter(|machine| machine.metadata.name != waits_for) {
        write::delete(&machines, &machine.metadata).await?;
    }
    let until_late =
        deadline.map(|deadline| deadline.duration_since(Timestamp::now()).try_into().unwrap_or_default());
    Ok(until_late
        .or((outcome.reason == BLOB_NOT_FOUND).then_some(BLOB_RETRY))
        .map_or(Action::await_change(), Action::requeue))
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
        outcome.standing != Standing::Ready && !["ImageBuilding", "ImageFailed"].contains(&&*outcome.reason)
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
            events.warning(about, &outcome.reason, &outcome.message)
        }
        _ => {}
    }
}
