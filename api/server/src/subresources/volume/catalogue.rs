//! Finds the backups that a request means. They go by the UID of a namespace, so a later one of its name inherits none.

use hearth_types::backup::{Backup, LATEST};
use hearth_types::name;
use http::StatusCode;

use crate::api::Api;
use crate::auth::{self, Access};
use crate::blobs::Space;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::repository::{Repository, Turn};
use crate::request::Call;

/// The backups of the Volumes that have had one name.
pub struct Catalogue {
    pub repository: Repository,
    namespace: String,
    volume: String,
}

impl Catalogue {
    /// The caller has checked the right to them.
    pub fn of(api: &Api, namespace: &str, namespace_uid: Option<&str>, volume: &str) -> Result<Self> {
        name::dns_label(volume)
            .map_err(|rule| ApiError::bad_request(format_args!("a Volume's name {rule}")))?;
        let space = match namespace_uid {
            Some(uid) => {
                Space::with_uid(uid).ok_or_else(|| ApiError::bad_request("that is no namespace's UID"))?
            }
            None => Space::of(&api.cache.read(), namespace)?,
        };
        let repository = Repository::of(&api.blobs, &api.keys.seal, &space, volume);
        Ok(Self { repository, namespace: namespace.into(), volume: volume.into() })
    }

    pub fn asked_for(api: &Api, call: &Call, query: &Query) -> Result<Self> {
        let namespace_uid = query.text("namespaceUid");
        if namespace_uid.is_some() {
            auth::require(&api.cache.read(), &call.identity, &Access { namespace: "", ..call.access() })?;
        }
        Self::of(api, &call.namespace, namespace_uid, &call.name)
    }

    pub fn take_turn(&self, api: &Api) -> Result<Turn> {
        api.turns.take(&self.namespace, &self.volume)
    }

    pub async fn list(&self) -> Result<Vec<Backup>> {
        self.repository.list().await.map_err(failed)
    }

    pub async fn find(&self, id: &str) -> Result<Backup> {
        let is_meant = |backup: &Backup| backup.id == id || (id == LATEST && !backup.subject.is_import);
        self.list().await?.into_iter().rfind(is_meant).ok_or_else(|| {
            let name = &self.volume;
            let message = match id {
                LATEST => format!("the Volume {name} has no backup"),
                _ => format!("the Volume {name} has no backup {id}; see `hearth volume backups {name}`"),
            };
            ApiError::new(StatusCode::NOT_FOUND, "NotFound", message)
        })
    }
}

/// Not as a fault that passes, since a client would then copy it all again and again.
pub fn failed(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "Failed", format_args!("{error:#}"))
}
