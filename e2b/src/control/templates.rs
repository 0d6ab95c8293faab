//! Lists and deletes templates, and moves their tags.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::{Path, RawQuery};
use axum::response::Response;
use hearth_client::write;
use hearth_types::machine::Resources;
use hearth_types::{Image, Snapshot};
use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::builds;
use super::caller::{Asked, Caller, Sent};
use super::catalog::{self, Build, DEFAULT_TAG, Ledger, NAME_LABEL, Source, build_entry, image_name};
use super::page::{self, Page};
use super::sandbox::{DAEMON_VERSION, all_marked, created};
use crate::failure::{Failure, Result};

const MAX_TAG_BYTES: usize = 128;

pub fn check_tag(tag: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if tag.is_empty() || tag.len() > MAX_TAG_BYTES || !tag.bytes().all(is_plain) {
        return Err(Failure::invalid(format_args!(
            "the tag {tag:?} must be 1 to 128 letters, digits, '-', '_' and '.'"
        )));
    }
    Ok(())
}

fn time(micros: i64) -> String {
    Timestamp::from_microsecond(micros).unwrap_or_default().to_string()
}

fn describe_build(id: &str, created: &str, image: Option<&Image>) -> Value {
    let resources = image.map_or_else(Resources::default, |image| image.spec.resources());
    json!({
        "buildID": id,
        "status": builds::state(image),
        "createdAt": created,
        "updatedAt": created,
        "cpuCount": if resources.cpu_limit.is_some() { resources.vcpus() } else { super::create::USUAL_CORES },
        "memoryMB": resources.memory().bytes() >> 20,
        "diskSizeMB": resources.disk().bytes() >> 20,
        "envdVersion": DAEMON_VERSION,
    })
}

/// It has the fields of each of E2B's forms. The first of `builds` is the one that sandboxes get.
fn describe(id: &str, name: &str, created: Timestamp, builds: Vec<Value>) -> Value {
    let current = builds
        .first()
        .cloned()
        .unwrap_or_else(|| describe_build(&uuid::Uuid::nil().to_string(), &created.to_string(), None));
    let mut described = json!({
        "templateID": id,
        "names": [name],
        "aliases": [name],
        "public": false,
        "isDefault": false,
        "createdAt": created.to_string(),
        "createdBy": null,
        "lastSpawnedAt": null,
        "spawnCount": 0,
        "buildCount": builds.len(),
        "buildStatus": current["status"],
        "defaultBuild": current,
        "builds": builds,
    });
    for field in ["buildID", "cpuCount", "memoryMB", "diskSizeMB", "envdVersion", "updatedAt"] {
        described[field] = current[field].clone();
    }
    described
}

/// The newest first, each with its key.
fn builds_of(ledger: &Ledger, images: &[Image]) -> Vec<(String, Value)> {
    let one = |(id, build): (String, Build)| {
        let image = images.iter().find(|image| image.name_any() == image_name(&ledger.id(), &id));
        let mut described = describe_build(&id, &time(build.created_micros), image);
        let is_its = |tag: &&String| ledger.tagged(tag, images).is_some_and(|(tagged, _)| tagged == id);
        described["tags"] = json!(Vec::from_iter(build.tags.keys().filter(is_its)));
        (page::key(Timestamp::from_microsecond(build.created_micros).unwrap_or_default(), &id), described)
    };
    ledger.builds().into_iter().map(one).collect()
}

fn describe_ledger(ledger: &Ledger, images: &[Image]) -> Value {
    let mut builds = Vec::from_iter(builds_of(ledger, images).into_iter().map(|(_, build)| build));
    let current = ledger.tagged(DEFAULT_TAG, images).map(|(id, _)| id);
    builds.sort_by_key(|build| build["buildID"].as_str() != current.as_deref());
    describe(&ledger.id(), &ledger.name(), created(&ledger.0), builds)
}

fn describe_image(name: &str, image: &Image) -> Value {
    let build = describe_build(&image.uid().unwrap_or_default(), &created(image).to_string(), Some(image));
    describe(name, name, created(image), vec![build])
}

pub async fn list(caller: Caller, Asked(page): Asked<Page>) -> Result<Response> {
    let images = caller.api::<Image>().list(&Default::default()).await?.items;
    let mut items = Vec::new();
    for ledger in all_marked::<ConfigMap>(&caller, catalog::KIND).await?.into_iter().map(Ledger) {
        items.push((page::key(created(&ledger.0), &ledger.id()), describe_ledger(&ledger, &images)));
    }
    for image in images.iter().filter(|image| !image.labels().contains_key(NAME_LABEL)) {
        items.push((page::key(created(image), &image.name_any()), describe_image(&image.name_any(), image)));
    }
    page.of(items)
}

pub async fn one(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    if let Some(ledger) = caller.ledger(&id).await? {
        return Ok(Json(describe_ledger(&ledger, &caller.images_of(&ledger).await?)));
    }
    let template = caller.template(&id).await?;
    Ok(Json(match &template.source {
        Source::Image(image) => describe_image(&template.name, image),
        Source::Snapshot(snapshot) => {
            describe(&template.id, &template.name, created(&**snapshot), Vec::new())
        }
    }))
}

pub async fn alias(caller: Caller, Path(name): Path<String>) -> Result<Json<Value>> {
    let id = match caller.ledger(&name).await? {
        Some(ledger) if catalog::split_name(&name).1.is_none() => ledger.id(),
        _ => caller.template(&name).await?.id,
    };
    Ok(Json(json!({"templateID": id, "public": false})))
}

pub async fn builds(
    caller: Caller,
    Path(id): Path<String>,
    Asked(page): Asked<Page>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let ledger = caller.require_ledger(&id).await?;
    let query = query.unwrap_or_default();
    let wanted = |field: &str| -> Vec<Value> {
        let values = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == field);
        values.flat_map(|(_, value)| Vec::from_iter(value.split(',').map(Value::from))).collect()
    };
    let statuses = wanted("statuses");
    let tags = wanted("tags");
    let mut found = builds_of(&ledger, &caller.images_of(&ledger).await?);
    found.retain(|(_, build)| statuses.is_empty() || statuses.contains(&build["status"]));
    found.retain(|(_, build)| {
        tags.is_empty() || build["tags"].as_array().into_iter().flatten().any(|tag| tags.contains(tag))
    });
    page.of(found)
}

/// An Image that this API did not build is not its to delete.
pub async fn delete(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    if let Some(ledger) = caller.ledger(&id).await? {
        write::delete(&caller.api::<ConfigMap>(), &ledger.0.metadata).await?;
        for image in caller.images_of(&ledger).await? {
            write::delete(&caller.api::<Image>(), &image.metadata).await?;
        }
    } else {
        let snapshot =
            caller.snapshot_called(catalog::split_name(&id).0).await?.ok_or_else(|| catalog::unknown(&id))?;
        write::delete(&caller.api::<Snapshot>(), &snapshot.metadata).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

pub async fn publish() -> Failure {
    Failure::invalid("a template is shared by an administrator, in `images` of each NamespacePolicy")
}

#[derive(Deserialize)]
pub struct Tags {
    #[serde(alias = "name")]
    target: String,
    tags: Vec<String>,
}

pub async fn assign_tags(caller: Caller, Sent(wanted): Sent<Tags>) -> Result<(StatusCode, Json<Value>)> {
    wanted.tags.iter().try_for_each(|tag| check_tag(tag))?;
    let ledger = caller.require_ledger(&wanted.target).await?;
    let images = caller.images_of(&ledger).await?;
    let tag = catalog::split_name(&wanted.target).1.unwrap_or(DEFAULT_TAG);
    let (id, image) = ledger.tagged(tag, &images).ok_or_else(|| catalog::unknown(&wanted.target))?;
    let mut build = ledger.build(&id)?;
    build.tags.extend(wanted.tags.iter().map(|tag| (tag.clone(), Timestamp::now().as_microsecond())));
    caller.write_ledger(&ledger, [build_entry(&id, Some(&build))]).await?;
    if wanted.tags.iter().any(|tag| tag == DEFAULT_TAG) {
        builds::name_after_template(&caller, &ledger, image).await?;
    }
    Ok((StatusCode::CREATED, Json(json!({"buildID": id, "tags": wanted.tags}))))
}

pub async fn remove_tags(caller: Caller, Sent(wanted): Sent<Tags>) -> Result<StatusCode> {
    let ledger = caller.require_ledger(&wanted.target).await?;
    let mut changed = Vec::new();
    for (id, mut build) in ledger.builds() {
        if build.tags.extract_if(.., |tag, _| wanted.tags.contains(tag)).count() > 0 {
            changed.push(build_entry(&id, Some(&build)));
        }
    }
    caller.write_ledger(&ledger, changed).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn tags(caller: Caller, Path(id): Path<String>) -> Result<Json<Vec<Value>>> {
    let ledger = caller.require_ledger(&id).await?;
    let images = caller.images_of(&ledger).await?;
    let all: BTreeSet<String> =
        ledger.builds().into_iter().flat_map(|(_, build)| build.tags.into_keys()).collect();
    let mut found = Vec::new();
    for tag in all {
        if let Some((id, _)) = ledger.tagged(&tag, &images) {
            let assigned = ledger.build(&id)?.tags.get(&tag).copied().unwrap_or_default();
            found.push(json!({"tag": tag, "buildID": id, "createdAt": time(assigned)}));
        }
    }
    Ok(Json(found))
}
