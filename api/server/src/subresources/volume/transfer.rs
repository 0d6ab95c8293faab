//! Starts and cancels transfers. All that can be known to be wrong is refused here, before any Machine is stopped.

use hearth_types::kubernetes::Pod;
use hearth_types::machine::Isolation;
use hearth_types::transfer::{self, Request, Source, Transfer};
use hearth_types::{DeletedVolume, Machine, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::catalogue::Catalogue;
use super::{host, status};
use crate::api::Api;
use crate::auth::{self, Access};
use crate::cache::State;
use crate::error::{ApiError, Result};
use crate::guards::{deleted_volumes, transfers, volumes};
use crate::names::{Key, Names};
use crate::request::Call;
use crate::subresources::locate;

pub async fn start(api: &Api, call: &Call, mut request: Request) -> Result<Volume> {
    let volume: Volume = locate::object(api, call).await?;
    let isolation = match request.source {
        Source::Backup => check_backup(api, call, &volume, &mut request).await?,
        Source::Move => check_move(api, &volume, &request)?,
        Source::Deleted => check_deleted(api, call, &volume, &mut request)?,
        Source::Empty => {
            request.host = None;
            Isolation::default()
        }
    };
    if let Some(name) = request.host.as_deref().filter(|_| request.source != Source::Deleted) {
        transfers::require_room(&api.cache.read(), &volume, name)?;
        if let Some(obstacle) =
            host::find(api, Some(name)).and_then(|host| transfer::obstacle(&host, isolation))
        {
            return Err(ApiError::unprocessable(format_args!("the Host {name} {obstacle}")));
        }
    }
    let transfer =
        Transfer { id: uuid::Uuid::new_v4().to_string(), request, isolation, ..Default::default() };
    status::change(api, call, |live, status| {
        if live.metadata.uid != volume.metadata.uid || live.metadata.deletion_timestamp.is_some() {
            return Err(ApiError::conflict(&call.resource, &call.name, "it has been deleted or replaced"));
        }
        check_state(api, call, live, &transfer.request)?;
        status.transfer = Some(transfer.clone());
        status.transfer_error = None;
        Ok(())
    })
    .await
}

pub async fn cancel(api: &Api, call: &Call) -> Result<Volume> {
    status::change(api, call, |_, status| {
        if status.transfer.take().is_none() {
            return Err(ApiError::unprocessable(format_args!(
                "the Volume {} is not being restored or moved",
                call.name
            )));
        }
        status.transfer_error = Some("it was cancelled".into());
        Ok(())
    })
    .await
}

fn check_state(api: &Api, call: &Call, volume: &Volume, request: &Request) -> Result<()> {
    let name = &call.name;
    let refuse = |why: String| Err(ApiError::new(http::StatusCode::CONFLICT, "Conflict", why));
    if volume.transfer().is_some() {
        return refuse(format!(
            "the Volume {name} is being restored or moved; `hearth volume cancel {name}` ends that"
        ));
    }
    let is_lost = volume.is_lost(host::find(api, volume.host()).as_ref());
    if volume.was_made() && !is_lost && !request.replace && request.source != Source::Move {
        return refuse(format!("the Volume {name} has data; say --replace, and that is kept for 7 days"));
    }
    match lasting_holder(&api.cache.read(), volume) {
        Some(holder) => refuse(format!(
            "the {holder} has the Volume {name}, and nothing would start it again; let it end, or delete it"
        )),
        None => Ok(()),
    }
}

/// One that a transfer would not stop, as its kind and name.
fn lasting_holder(state: &State, volume: &Volume) -> Option<String> {
    for placement in volumes::holders(state, volume) {
        let kind = if placement.value()["spec"]["pod"] == true {
            Names::of::<Pod>()
        } else {
            Names::of::<Machine>()
        };
        let Some(holder) = state.get(&kind, &placement.key).filter(|holder| !holder.is_deleting) else {
            continue;
        };
        if !ObjectMeta::deserialize(&holder.value()["metadata"]).is_ok_and(|meta| transfer::is_replica(&meta))
        {
            return Some(format!("{} {}", kind.kind, placement.key.name()));
        }
    }
    None
}

async fn check_backup(api: &Api, call: &Call, volume: &Volume, request: &mut Request) -> Result<Isolation> {
    let of = request.volume.as_deref().unwrap_or(&call.name);
    // Whoever may restore a backup can read it.
    let namespace = if request.namespace_uid.is_some() { "" } else { &call.namespace };
    let to_read = Access { verb: "get", subresource: "data", namespace, name: of, ..call.access() };
    auth::require(&api.cache.read(), &call.identity, &to_read)?;
    let catalogue = Catalogue::of(api, &call.namespace, request.namespace_uid.as_deref(), of)?;
    let backup = catalogue.find(&request.id).await?;
    let isolation = backup.subject.isolation;
    if let Some(own) = host::isolation(volume).filter(|own| *own != isolation) {
        return Err(ApiError::unprocessable(format_args!(
            "the Volume {} is for the isolation {own:?}, and that data for {isolation:?}; put it in a new Volume",
            call.name
        )));
    }
    request.id = backup.id;
    Ok(isolation)
}

fn check_move(api: &Api, volume: &Volume, request: &Request) -> Result<Isolation> {
    host::require_data(volume)?;
    let home = host::find(api, volume.host());
    if let Some(loss) = volume.loss(home.as_ref()) {
        return Err(ApiError::unprocessable(loss.message));
    }
    let name = volume.host().unwrap_or_default();
    if request.host.as_deref() == Some(name) {
        return Err(ApiError::unprocessable(format_args!("it is on the Host {name} already")));
    }
    if !home.and_then(|home| home.status).is_some_and(|status| status.copies_volumes) {
        return Err(ApiError::unprocessable(format_args!(
            "the Host {name} runs a release that cannot copy Volumes; upgrade it"
        )));
    }
    Ok(host::isolation(volume).unwrap_or_default())
}

fn check_deleted(api: &Api, call: &Call, volume: &Volume, request: &mut Request) -> Result<Isolation> {
    let state = api.cache.read();
    let kind = &Names::of::<DeletedVolume>();
    let found = state.get(kind, &Key::new(&call.namespace, &request.id)).filter(|found| !found.is_deleting);
    let found = found.ok_or_else(|| ApiError::not_found(kind, &request.id))?;
    deleted_volumes::may_decide_on(&state, &call.identity, &found)?;
    let spec = found.typed::<DeletedVolume>()?.spec;
    if spec.size.bytes() > volume.spec.size.bytes() {
        return Err(ApiError::unprocessable(format_args!(
            "first raise its size to the {} that it had",
            spec.size
        )));
    }
    transfers::require_room(&state, volume, &spec.host)?;
    request.host = Some(spec.host);
    Ok(spec.isolation)
}
