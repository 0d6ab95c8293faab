//! Builds a template: the client registers a build, uploads the files that are new, sends the steps, and polls.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::{StreamExt, TryStreamExt};
use hearth_client::logs::Selection;
use hearth_client::write;
use hearth_types::condition::Standing;
use hearth_types::digest::Hasher;
use hearth_types::machine::{HOST_IMAGE, Isolation, Resources};
use hearth_types::{Digest, Image, ImageSpec, Quantity, Reason, limits};
use http::StatusCode;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::caller::{Asked, Caller, Origin, Sent, Shared};
use super::catalog::{self, Build, DEFAULT_TAG, Ledger, NAME_LABEL, Source, build_entry, image_name};
use super::create::size;
use super::listing::log_entry;
use super::sandbox::{mark, record_of};
use super::steps::{self, Instruction};
use super::templates::check_tag;
use crate::failure::{Failure, Result};

/// Beside those that a tag stands for.
const KEPT_BUILDS: usize = 5;
/// No build is dropped before it has had this long to finish.
const BUILD_TIME: SignedDuration = SignedDuration::from_hours(2);
const UPLOAD_TIME: SignedDuration = SignedDuration::from_hours(1);
const KEPT_UPLOADS: usize = 500;
const FILES_PREFIX: &str = "files.";
const MOST_LOG_LINES: usize = 1000;
/// What the image itself and the build's own files may take, beside the free space that is asked for.
const DISK_MARGIN_MB: u64 = 4096;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    name: Option<String>,
    alias: Option<String>,
    tags: Vec<String>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    min_free_disk_mb: Option<u32>,
}

pub async fn register(caller: Caller, Sent(wanted): Sent<Registration>) -> Result<(StatusCode, Json<Value>)> {
    let full_name = wanted.name.or(wanted.alias).unwrap_or_default();
    let (name, tag) = catalog::split_name(&full_name);
    if name.is_empty() {
        return Err(Failure::invalid("a template needs a name"));
    }
    let mut tags = wanted.tags;
    tags.extend(tag.map(String::from));
    if tags.is_empty() {
        tags.push(DEFAULT_TAG.into());
    }
    tags.iter().try_for_each(|tag| check_tag(tag))?;
    let ledger = caller.ensure_ledger(name).await?;
    prune(&caller, &ledger).await?;
    let id = uuid::Uuid::new_v4().to_string();
    let now = Timestamp::now().as_microsecond();
    let build = Build {
        created_micros: now,
        cpu_count: wanted.cpu_count,
        memory_mb: wanted.memory_mb,
        disk_mb: wanted.min_free_disk_mb,
        tags: tags.iter().map(|tag| (tag.clone(), now)).collect(),
    };
    caller.write_ledger(&ledger, [build_entry(&id, Some(&build))]).await?;
    let answer = json!({"templateID": ledger.id(), "buildID": id, "public": false, "names": [name], "aliases": [name], "tags": tags});
    Ok((StatusCode::ACCEPTED, Json(answer)))
}

/// Drops the old builds that no tag stands for. Sandboxes and other templates name a build by its digest, and outlast it.
async fn prune(caller: &Caller, ledger: &Ledger) -> Result<()> {
    let images = caller.images_of(ledger).await?;
    let recent = (Timestamp::now() - BUILD_TIME).as_microsecond();
    let mut dropped = Vec::new();
    for (id, build) in ledger.builds().into_iter().skip(KEPT_BUILDS) {
        let is_tagged =
            build.tags.keys().any(|tag| ledger.tagged(tag, &images).is_some_and(|(tagged, _)| tagged == id));
        if !is_tagged && build.created_micros < recent {
            if let Some(image) = images.iter().find(|image| image.name_any() == image_name(&ledger.id(), &id))
            {
                write::delete(&caller.api::<Image>(), &image.metadata).await?;
            }
            dropped.push(build_entry(&id, None));
        }
    }
    // A client uploads again what is not known.
    let uploads: Vec<&String> = ledger
        .0
        .data
        .iter()
        .flatten()
        .map(|(key, _)| key)
        .filter(|key| key.starts_with(FILES_PREFIX))
        .collect();
    if uploads.len() > KEPT_UPLOADS {
        dropped.extend(uploads.into_iter().map(|key| (key.clone(), Value::Null)));
    }
    if dropped.is_empty() { Ok(()) } else { caller.write_ledger(ledger, dropped).await }
}

fn files_key(hash: &str) -> String {
    format!("{FILES_PREFIX}{}", &Digest::of(hash.as_bytes()).hex()[..32])
}

/// It is not written as a digest, so that only the builds that use the blob keep it.
async fn uploaded(caller: &Caller, ledger: &Ledger, hash: &str) -> Result<Option<Digest>> {
    let known = ledger.get(&files_key(hash)).and_then(|hex| format!("sha256:{hex}").parse::<Digest>().ok());
    let Some(digest) = known else { return Ok(None) };
    Ok(caller.client.blobs(&caller.namespace, &ledger.id()).has(&digest).await?.then_some(digest))
}

pub async fn upload_link(
    caller: Caller,
    Path((id, hash)): Path<(String, String)>,
) -> Result<(StatusCode, Json<Value>)> {
    let ledger = caller.require_ledger(&id).await?;
    if hash.is_empty() || !hash.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(Failure::invalid("the hash must be letters and digits"));
    }
    let path = format!("templates/{}/files/{hash}", ledger.id());
    let ticket = caller.shared.tickets.issue(&caller.key, &path, Timestamp::now() + UPLOAD_TIME).await?;
    let is_present = uploaded(&caller, &ledger, &hash).await?.is_some();
    Ok((
        StatusCode::CREATED,
        Json(json!({"present": is_present, "url": format!("{}/{path}/{ticket}", caller.origin.url)})),
    ))
}

/// A blob is stored under its digest, so the upload waits in a file until that is known.
pub async fn upload(
    State(shared): State<Arc<Shared>>,
    Path((id, hash, ticket)): Path<(String, String, String)>,
    body: Body,
) -> Result<StatusCode> {
    let key = shared.tickets.redeem(&ticket, &format!("templates/{id}/files/{hash}")).await?;
    let caller = Caller::new(&shared, &key, Origin::default())?;
    let ledger = caller.require_ledger(&id).await?;
    let no_room = |error: std::io::Error| {
        Failure::new(
            StatusCode::INSUFFICIENT_STORAGE,
            format_args!("the gateway cannot keep the upload: {error}"),
        )
    };
    let too_large =
        || Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "the files of one step are past the limit of 1 GiB");
    if axum::body::HttpBody::size_hint(&body).lower() > limits::SOURCE_BYTES {
        return Err(too_large());
    }
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(&shared.scratch).map_err(no_room)?);
    let mut hasher = Hasher::default();
    let mut length = 0;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.try_next().await.map_err(Failure::invalid)? {
        length += chunk.len() as u64;
        if length > limits::SOURCE_BYTES {
            return Err(too_large());
        }
        hasher.update(&chunk);
        file.write_all(&chunk).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    file.rewind().await.map_err(no_room)?;
    let digest = hasher.finish();
    caller
        .client
        .blobs(&caller.namespace, &id)
        .put(&digest, tokio_util::io::ReaderStream::new(file).boxed(), length)
        .await?;
    caller.write_ledger(&ledger, [(files_key(&hash), digest.hex().into())]).await?;
    Ok(StatusCode::OK)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Recipe {
    from_image: Option<String>,
    from_template: Option<String>,
    from_image_registry: Option<Login>,
    force: Option<bool>,
    steps: Vec<Instruction>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Login {
    Registry { username: String, password: String },
    Gcp { service_account_json: String },
    Aws {},
}

async fn store_login(caller: &Caller, ledger: &Ledger, image: &str, login: Login) -> Result<String> {
    let login = match login {
        Login::Registry { username, password } => format!("{username}:{password}"),
        Login::Gcp { service_account_json } => format!("_json_key:{service_account_json}"),
        Login::Aws {} => {
            return Err(Failure::invalid(
                "give the user AWS and the password from `aws ecr get-login-password`",
            ));
        }
    };
    let reference = hearth_types::image::in_registry::parse(image).map_err(Failure::invalid)?;
    let config = json!({"auths": {reference.registry(): {"auth": BASE64_STANDARD.encode(login)}}});
    let name = format!("{}-{}", ledger.0.name_any(), &Digest::of(reference.registry().as_bytes()).hex()[..8]);
    let mut secret = Secret {
        type_: Some("kubernetes.io/dockerconfigjson".into()),
        data: Some([(".dockerconfigjson".into(), k8s_openapi::ByteString(config.to_string().into()))].into()),
        ..Default::default()
    };
    secret.metadata.name = Some(name.clone());
    secret.owner_references_mut().extend(ledger.0.owner_ref(&()));
    caller.api::<Secret>().patch(&name, &PatchParams::apply("e2b").force(), &Patch::Apply(&secret)).await?;
    Ok(name)
}

/// The base, and what the template takes over from that.
async fn foundation(caller: &Caller, ledger: &Ledger, recipe: &mut Recipe) -> Result<ImageSpec> {
    if let Some(name) = &recipe.from_template {
        let template = caller.template(name).await?;
        return Ok(match &template.source {
            Source::Snapshot(snapshot) => ImageSpec {
                from_snapshot: snapshot.metadata.name.clone(),
                isolation: template.isolation_of_snapshot(),
                ..Default::default()
            },
            Source::Image(image) => {
                let reference = template.reference()?;
                ImageSpec {
                    isolation: Some(caller.isolation_for(image, &reference).await?),
                    from_ref: Some(reference.to_string()),
                    start: image.spec.start.clone(),
                    ready: image.spec.ready.clone(),
                    ..Default::default()
                }
            }
        });
    }
    let image = recipe
        .from_image
        .clone()
        .ok_or_else(|| Failure::invalid("a template needs fromImage or fromTemplate"))?;
    let mut spec = ImageSpec {
        steps: steps::preparation(),
        isolation: Some(Isolation::Container),
        ..Default::default()
    };
    if image != HOST_IMAGE {
        spec.isolation = Some(caller.client.sandbox_options(&caller.namespace).await?.isolation);
    }
    if let Some(login) = recipe.from_image_registry.take() {
        spec.image_pull_secret = Some(store_login(caller, ledger, &image, login).await?);
    }
    Ok(ImageSpec { from: Some(image), ..spec })
}

pub async fn start(
    caller: Caller,
    Path((id, build_id)): Path<(String, String)>,
    Sent(mut recipe): Sent<Recipe>,
) -> Result<StatusCode> {
    let ledger = caller.require_ledger(&id).await?;
    let build = ledger.build(&build_id)?;
    let mut spec = foundation(&caller, &ledger, &mut recipe).await?;
    // For each of the Image's steps, the number of the client's. Its base is 0.
    let mut numbers = vec![0; spec.steps.len()];
    for (index, instruction) in recipe.steps.iter().enumerate() {
        let files = match &instruction.files_hash {
            Some(hash) => uploaded(&caller, &ledger, hash).await?,
            None => None,
        };
        spec.steps.extend(instruction.translate(files, &build_id)?);
        numbers.resize(spec.steps.len(), index + 1);
    }
    if recipe.force == Some(true) {
        spec.rebuild = uuid::Uuid::new_v4().as_fields().0 >> 1;
    }
    let given = |command: Option<String>| command.filter(|command| !command.trim().is_empty());
    if let Some(start) = given(recipe.start_cmd) {
        spec.start = Some(start);
        spec.ready = None;
    }
    spec.ready = given(recipe.ready_cmd).or(spec.ready);
    let disk = build.disk_mb.map(|free| Quantity::from_bytes((u64::from(free) + DISK_MARGIN_MB) << 20));
    spec.resources = Resources { disk, ..size(build.cpu_count, build.memory_mb) };

    let mut image = Image::new(&image_name(&ledger.id(), &build_id), spec);
    image.labels_mut().insert(NAME_LABEL.into(), ledger.id());
    image.owner_references_mut().extend(ledger.0.owner_ref(&()));
    mark(&mut image, "build", &numbers);
    caller.api().create(&PostParams::default(), &image).await?;
    if build.tags.contains_key(DEFAULT_TAG) {
        name_after_template(&caller, &ledger, &image).await?;
    }
    Ok(StatusCode::ACCEPTED)
}

/// Keeps an Image with the template's own name, for `hearth run` and for sharing. One that a user has made is left alone.
pub async fn name_after_template(caller: &Caller, ledger: &Ledger, build: &Image) -> Result<()> {
    let name = ledger.id();
    if caller.find::<Image>(&name).await?.is_some_and(|image| !image.labels().contains_key(NAME_LABEL)) {
        return Ok(());
    }
    let ImageSpec { start, ready, resources, .. } = build.spec.clone();
    let mut image = Image::new(
        &name,
        ImageSpec { from_ref: build.metadata.name.clone(), start, ready, resources, ..Default::default() },
    );
    image.labels_mut().insert(NAME_LABEL.into(), name.clone());
    image.owner_references_mut().extend(ledger.0.owner_ref(&()));
    caller.api::<Image>().patch(&name, &PatchParams::apply("e2b").force(), &Patch::Apply(&image)).await?;
    Ok(())
}

/// A build whose base cannot be had would otherwise wait until its deadline.
pub fn state(image: Option<&Image>) -> &'static str {
    let Some(image) = image else { return "waiting" };
    match image.outcome() {
        Some(outcome) if outcome.standing == Standing::Ready => "ready",
        Some(outcome)
            if outcome.standing == Standing::Stalled || outcome.reason == Reason::ImagePullFailed =>
        {
            "error"
        }
        _ => "building",
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogRange {
    logs_offset: usize,
}

/// The lines of all its Machines in turn. One that is not whole yet is left for the next poll.
async fn log_entries(caller: &Caller, image: Option<&Image>, offset: usize) -> Vec<Value> {
    let machines = image
        .and_then(|image| image.status.as_ref())
        .map(|status| status.machines.clone())
        .unwrap_or_default();
    let is_over = state(image) != "building";
    let mut entries = Vec::new();
    let mut skipped = 0;
    for (index, machine) in machines.iter().enumerate() {
        let has_ended = is_over || index + 1 < machines.len();
        let mut lines = caller.client.log_lines(&caller.namespace, machine, Selection::default());
        while let Some(Ok(line)) = lines.next().await {
            if skipped < offset {
                skipped += 1;
            } else if entries.len() == MOST_LOG_LINES {
                return entries;
            } else if has_ended || line.text.ends_with(b"\n") {
                entries.push(log_entry(&line));
            }
        }
    }
    entries
}

pub async fn status(
    caller: Caller,
    Path((id, build)): Path<(String, String)>,
    Asked(range): Asked<LogRange>,
) -> Result<Json<Value>> {
    let ledger = caller.require_ledger(&id).await?;
    ledger.build(&build)?;
    let image = caller.find::<Image>(&image_name(&ledger.id(), &build)).await?;
    let entries = log_entries(&caller, image.as_ref(), range.logs_offset).await;
    let state = state(image.as_ref());
    let mut answer = json!({"templateID": ledger.id(), "buildID": build, "status": state, "logs": [], "logEntries": entries});
    if let Some(image) = image.filter(|_| state == "error") {
        let failed = image
            .status
            .as_ref()
            .and_then(|status| status.failure.as_ref()?.step.split(' ').next()?.parse::<usize>().ok());
        let numbers: Vec<usize> = record_of(&image);
        let step =
            failed.and_then(|number| numbers.get(number.checked_sub(1)?)).filter(|number| **number > 0);
        let message = image.outcome().map(|outcome| outcome.message);
        answer["reason"] = json!({"message": message, "step": step.map_or("base".into(), usize::to_string)});
    }
    Ok(Json(answer))
}

pub async fn logs(caller: Caller, Path((id, build)): Path<(String, String)>) -> Result<Json<Value>> {
    let image = caller.find::<Image>(&image_name(&caller.require_ledger(&id).await?.id(), &build)).await?;
    Ok(Json(json!({"logs": log_entries(&caller, image.as_ref(), 0).await})))
}
