//! Copies the data of a transfer to its host, from a backup or from the Volume. Its controller asks for that.

use futures::StreamExt;
use hearth_client::ByteStream;
use hearth_types::Volume;
use hearth_types::backup::LATEST;
use hearth_types::transfer::{Filled, Source, Transfer};
use http::StatusCode;

use super::catalogue::{Catalogue, failed};
use super::{host, status};
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::guards::volumes;
use crate::names::Names;
use crate::request::Call;
use crate::subresources::locate;

/// The Volume's status then says that it is filled, or that the transfer has failed.
pub async fn fill(api: &Api, call: &Call) -> Result<Volume> {
    let volume: Volume = locate::object(api, call).await?;
    let not_due =
        || ApiError::conflict(&call.resource, &call.name, "it has no transfer that is due to be filled");
    let transfer = volume.transfer().filter(|transfer| transfer.needs_filling()).ok_or_else(not_due)?;
    let target = transfer.request.host.as_deref().ok_or_else(not_due)?;
    if transfer.request.source == Source::Move && !volumes::holders(&api.cache.read(), &volume).is_empty() {
        return Err(not_due());
    }
    let copying = async {
        let archive = source(api, call, &volume, transfer).await?;
        host::fill(api, target, &volume, transfer.isolation, host::begun(archive).await?).await
    };
    let filled: Result<Filled, String> = tokio::select! {
        filled = copying => match filled {
            Err(error) if error.code() == StatusCode::TOO_MANY_REQUESTS => return Err(error),
            filled => filled.map_err(|error| status::summary(&error)),
        },
        () = until_ended(api, call, &transfer.id) => return Err(not_due()),
    };
    let noted = status::change(api, call, |_, status| {
        let live = status.transfer.as_mut().filter(|live| live.id == transfer.id).ok_or_else(not_due)?;
        match &filled {
            Ok(filled) => live.filled = Some(filled.clone()),
            Err(why) => {
                status.transfer = None;
                status.transfer_error = Some(why.clone());
            }
        }
        Ok(())
    });
    let noted = noted.await?;
    if let Err(why) = filled {
        status::warn(api, &volume, "TransferFailed", format!("it stays as it was: {why}")).await;
    }
    Ok(noted)
}

async fn source(api: &Api, call: &Call, volume: &Volume, transfer: &Transfer) -> Result<ByteStream> {
    let request = &transfer.request;
    if request.source == Source::Move {
        return host::read(api, volume, None).await;
    }
    let of = request.volume.as_deref().unwrap_or(&call.name);
    let catalogue = Catalogue::of(api, &call.namespace, request.namespace_uid.as_deref(), of)?;
    let turn = catalogue.take_turn(api)?;
    let backup = catalogue.find(&request.id).await?;
    // Only a recovery leaves the choice until now, and nobody has looked at what it gets.
    if request.id == LATEST
        && volume.metadata.creation_timestamp.as_ref().is_some_and(|made| backup.time < *made)
    {
        return Err(failed("its only backups are of an earlier Volume of its name"));
    }
    Ok(catalogue.repository.read(backup.id, turn).boxed())
}

async fn until_ended(api: &Api, call: &Call, id: &str) {
    let kind = Names::of::<Volume>();
    let mut changes = api.cache.subscribe(&kind);
    loop {
        let live = api.cache.read().get(&kind, &call.key()).filter(|live| !live.is_deleting);
        if live.is_none_or(|live| live.value()["status"]["transfer"]["id"] != id) {
            return;
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}
