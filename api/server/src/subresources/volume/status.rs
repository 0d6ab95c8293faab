//! Says in a Volume's status and Events what has become of a backup or a transfer.

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::{Outcome, Reason, Volume, VolumeStatus};
use kube::{Resource, ResourceExt};

use crate::api::Api;
use crate::auth::Identity;
use crate::error::{ApiError, Result};
use crate::request::Call;
use crate::subresources::locate;

/// `edit` gets the Volume as it is now, and again if another write comes first.
pub async fn change(
    api: &Api,
    call: &Call,
    edit: impl Fn(&Volume, &mut VolumeStatus) -> Result<()>,
) -> Result<Volume> {
    let volumes = api.client(Identity::Part("backups")).api::<Volume>(&call.namespace);
    loop {
        let volume: Volume = locate::object(api, call).await?;
        let mut status = volume.status.clone().unwrap_or_default();
        edit(&volume, &mut status)?;
        match write::status(&volumes, &volume.metadata, &status).await {
            Err(error) if write::is_conflict(&error) => {}
            written => return written.map_err(|error| ApiError::unavailable(write::explain(&error))),
        }
    }
}

/// As short and as printable as a condition's message. It may quote a guest.
pub fn summary(error: &ApiError) -> String {
    Outcome::stalled(Reason::Failed, error.to_string()).message
}

pub async fn warn(api: &Api, volume: &Volume, reason: &str, message: String) {
    tracing::warn!("the Volume {}/{}: {message}", volume.namespace().unwrap_or_default(), volume.name_any());
    let (events, writing) = Recorder::new(api.client(Identity::Part("events")).kube(), "backups");
    events.warning(volume.object_ref(&()), reason, message);
    drop(events);
    writing.await;
}
