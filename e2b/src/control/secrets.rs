//! E2B's secrets, which rules for headers name by a placeholder. Each is a Secret, and its value is never given back.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use hearth_client::write;
use hearth_types::machine::KeyRef;
use http::StatusCode;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::caller::{Asked, Caller, Sent, id_of};
use super::page::{self, Page};
use super::sandbox::{all_marked, created, is_marked, mark, record_of};
use crate::failure::{Failure, Result};

const KIND: &str = "secret";
const NAME_PREFIX: &str = "e2b-secret-";
const KEY: &str = "value";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    name: String,
    version: u64,
    updated: String,
    metadata: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Written {
    #[serde(default)]
    name: String,
    value: String,
    metadata: Option<BTreeMap<String, String>>,
}

fn object_name(name: &str) -> String {
    format!("{NAME_PREFIX}{}", id_of(name))
}

pub fn of_placeholder(text: &str) -> Result<KeyRef> {
    let name = text
        .strip_prefix("${e2b.secrets.")
        .and_then(|rest| rest.strip_suffix('}'))
        .filter(|name| !name.contains('}'));
    let name = name.ok_or_else(|| {
        Failure::invalid("a header's value may have one placeholder, at its end, and that for a secret")
    })?;
    Ok(KeyRef { name: object_name(name), key: KEY.into(), optional: false })
}

fn describe(secret: &Secret) -> Value {
    let record: Record = record_of(secret);
    json!({
        "secretID": id_of(&record.name),
        "name": record.name,
        "currentVersion": record.version,
        "metadata": record.metadata,
        "createdAt": created(secret).to_string(),
        "updatedAt": record.updated,
        "randomizedPlaceholder": false,
        "placeholder": format!("${{e2b.secrets.{}}}", record.name),
    })
}

fn revise(secret: &mut Secret, mut record: Record, written: Written) {
    record.version += 1;
    record.updated = Timestamp::now().to_string();
    record.metadata = written.metadata.unwrap_or(record.metadata);
    mark(secret, KIND, &record);
    secret.data = Some([(KEY.into(), ByteString(written.value.into()))].into());
}

async fn find(caller: &Caller, id: &str) -> Result<Secret> {
    let found = caller.find::<Secret>(&object_name(id)).await?.filter(|secret| is_marked(secret, KIND));
    found.ok_or_else(|| Failure::not_found(format_args!("there is no secret {id}")))
}

pub async fn create(caller: Caller, Sent(written): Sent<Written>) -> Result<(StatusCode, Json<Value>)> {
    if written.name.is_empty() || written.name.contains(['{', '}']) {
        return Err(Failure::invalid("a secret needs a name, without braces"));
    }
    let mut secret = Secret::default();
    secret.metadata.name = Some(object_name(&written.name));
    revise(&mut secret, Record { name: written.name.clone(), ..Default::default() }, written);
    Ok((StatusCode::CREATED, Json(describe(&caller.api().create(&PostParams::default(), &secret).await?))))
}

pub async fn update(
    caller: Caller,
    Path(id): Path<String>,
    Sent(written): Sent<Written>,
) -> Result<Json<Value>> {
    let mut secret = find(&caller, &id).await?;
    let record = record_of(&secret);
    revise(&mut secret, record, written);
    Ok(Json(describe(&caller.api().replace(&secret.name_any(), &PostParams::default(), &secret).await?)))
}

pub async fn one(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    Ok(Json(describe(&find(&caller, &id).await?)))
}

pub async fn list(caller: Caller, Asked(page): Asked<Page>) -> Result<Response> {
    let all = all_marked::<Secret>(&caller, KIND).await?;
    page.of(all
        .iter()
        .map(|secret| (page::key(created(secret), &secret.name_any()), describe(secret)))
        .collect())
}

pub async fn delete(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    write::delete(&caller.api::<Secret>(), &find(&caller, &id).await?.metadata).await?;
    Ok(StatusCode::NO_CONTENT)
}
