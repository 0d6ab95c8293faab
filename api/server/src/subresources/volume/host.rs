//! Reads a Volume from its host, and fills one there.

use std::io;

use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use hearth_client::ByteStream;
use hearth_proto::{Command, FillVolumeRequest, NewVolume, ReadVolumeRequest, archive};
use hearth_types::machine::Isolation;
use hearth_types::transfer::Filled;
use hearth_types::{Host, Quantity, Volume};
use kube::ResourceExt;
use parking_lot::Mutex;

use super::catalogue::failed;
use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::names::{Key, Names};
use crate::subresources::locate;

pub fn find(api: &Api, name: Option<&str>) -> Option<Host> {
    api.cache.read().get(&Names::of::<Host>(), &Key::new("", name?))?.typed().ok()
}

pub fn isolation(volume: &Volume) -> Option<Isolation> {
    volume.status.as_ref()?.isolation
}

pub fn require_data(volume: &Volume) -> Result<()> {
    if volume.was_made() {
        return Ok(());
    }
    Err(ApiError::unprocessable(format_args!("the Volume {} has no data yet", volume.name_any())))
}

/// Its archive, once the command has succeeded.
pub async fn read(api: &Api, volume: &Volume, before: Option<Command>) -> Result<ByteStream> {
    require_data(volume)?;
    let host = volume.host().unwrap_or_default();
    if let Some(loss) = volume.loss(find(api, Some(host)).as_ref()) {
        return Err(failed(loss.message));
    }
    let request = ReadVolumeRequest {
        volume_uid: volume.uid().unwrap_or_default(),
        is_for_microvms: isolation(volume) == Some(Isolation::MicroVM),
        before,
    };
    let parts =
        locate::agent_on(api, host)?.read_volume(request).await.map_err(|status| explain(host, &status))?;
    Ok(archive::from_parts(parts.into_inner()).boxed())
}

/// Makes data of this Volume's size on a host, under a new UID.
pub async fn fill(
    api: &Api,
    host: &str,
    volume: &Volume,
    isolation: Isolation,
    chunks: ByteStream,
) -> Result<Filled> {
    let uid = uuid::Uuid::new_v4().to_string();
    let head = NewVolume {
        volume_uid: uid.clone(),
        is_for_microvms: isolation == Isolation::MicroVM,
        size_bytes: volume.spec.size.bytes(),
        is_open_to_all: volume.is_of_claim(),
    };
    // A request cannot carry an error. The host sees only that the end is missing.
    let cause = std::sync::Arc::new(Mutex::new(None));
    let witness = cause.clone();
    let parts = archive::to_parts(chunks).filter_map(move |part| {
        let part = part.map_err(|status| *witness.lock() = Some(status.message().to_owned()));
        std::future::ready(part.ok().map(|part| FillVolumeRequest { head: None, part: Some(part) }))
    });
    let messages = stream::iter([FillVolumeRequest { head: Some(head), part: None }]).chain(parts);
    let mut agent = locate::agent_on(api, host)?;
    // Boxed, because the compiler cannot see that the call may be sent between threads while this waits for it.
    let call: BoxFuture<'_, _> = Box::pin(agent.fill_volume(messages));
    match call.await {
        Ok(filled) => Ok(Filled { uid, used: Quantity::from_bytes(filled.into_inner().used_bytes) }),
        Err(status) => Err(cause.lock().take().map_or_else(|| explain(host, &status), failed)),
    }
}

/// Waits for the first bytes, so that a failure before those can still be told in words.
pub async fn begun(mut chunks: ByteStream) -> Result<ByteStream> {
    let first = chunks.next().await.transpose().map_err(failed)?;
    Ok(stream::iter(first.map(io::Result::Ok)).chain(chunks).boxed())
}

fn explain(host: &str, status: &tonic::Status) -> ApiError {
    match status.code() {
        tonic::Code::Unimplemented => {
            failed(format_args!("the Host {host} runs a release that cannot copy Volumes; upgrade it"))
        }
        _ => failed(format_args!("on the Host {host}: {}", status.message())),
    }
}
