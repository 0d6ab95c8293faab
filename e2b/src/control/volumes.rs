//! E2B's volumes. Each is a Volume.

use axum::Json;
use axum::extract::Path;
use hearth_client::write;
use hearth_types::{Quantity, Volume, VolumeSpec};
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::{Caller, Sent, id_of};
use super::sandbox::{all_marked, is_marked, mark, record_of};
use super::volume_files;
use crate::failure::{Failure, Result};

const KIND: &str = "volume";
/// E2B's have no size. It can be raised on the Volume.
const BYTES: u64 = 4 << 30;

#[derive(Deserialize)]
pub struct NewVolume {
    name: String,
}

fn describe(volume: &Volume) -> Value {
    json!({"volumeID": volume.name_any(), "name": record_of::<String>(volume)})
}

async fn with_token(caller: &Caller, volume: &Volume) -> Result<Json<Value>> {
    let purpose = volume_files::purpose(&volume.name_any());
    let mut described = describe(volume);
    described["token"] = caller.shared.tickets.issue(&caller.key, &purpose, Timestamp::MAX).await?.into();
    Ok(Json(described))
}

pub async fn find(caller: &Caller, id: &str) -> Result<Volume> {
    let found = caller.find::<Volume>(id).await?.filter(|volume| is_marked(volume, KIND));
    found.ok_or_else(|| Failure::not_found(format_args!("there is no volume {id}")))
}

pub async fn create(caller: Caller, Sent(wanted): Sent<NewVolume>) -> Result<(StatusCode, Json<Value>)> {
    if wanted.name.is_empty() {
        return Err(Failure::invalid("a volume needs a name"));
    }
    let mut volume = Volume::new(
        &id_of(&wanted.name),
        VolumeSpec { size: Quantity::from_bytes(BYTES), ..Default::default() },
    );
    mark(&mut volume, KIND, &wanted.name);
    let volume = caller.api().create(&PostParams::default(), &volume).await?;
    Ok((StatusCode::CREATED, with_token(&caller, &volume).await?))
}

pub async fn one(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    with_token(&caller, &find(&caller, &id).await?).await
}

pub async fn list(caller: Caller) -> Result<Json<Vec<Value>>> {
    Ok(Json(all_marked::<Volume>(&caller, KIND).await?.iter().map(describe).collect()))
}

pub async fn delete(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let volume = find(&caller, &id).await?;
    volume_files::dismiss(&caller, &id).await?;
    write::delete(&caller.api::<Volume>(), &volume.metadata).await?;
    Ok(StatusCode::NO_CONTENT)
}
