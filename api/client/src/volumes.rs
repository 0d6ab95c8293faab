//! The data of a Volume: its archive, its backups, and restores and moves.

use hearth_types::Volume;
use hearth_types::backup::Backup;
use hearth_types::machine::Isolation;
use hearth_types::transfer::Request;
use http::Method;
use serde::de::DeserializeOwned;

use crate::transport::{self, encoded};
use crate::{Body, ByteStream, Client, Result};

/// What copies data takes as long as that does, and is sent only once.
#[derive(Clone)]
pub struct VolumeData {
    client: Client,
    /// The Volume's path in the API.
    volume: String,
    namespace_uid: Option<String>,
}

impl Client {
    /// Backups go by the Volume's name, and outlast it.
    pub fn volume(&self, namespace: &str, name: &str) -> VolumeData {
        let volume = transport::path_of("volumes", namespace, name);
        VolumeData { client: self.clone(), volume, namespace_uid: None }
    }
}

impl VolumeData {
    /// For the backups of the namespace that has or had this UID. That takes the right in all namespaces.
    pub fn of_namespace(self, namespace_uid: Option<String>) -> Self {
        Self { namespace_uid, ..self }
    }

    /// A tar archive of the Volume at one moment, or that of one of its backups.
    pub async fn export(&self, backup: Option<&str>) -> Result<ByteStream> {
        let target = self.target("data", backup.map(|id| ("backup", id)));
        self.client.send(Method::GET, &target, Body::default(), None).await.map(transport::chunks)
    }

    /// Stores a tar archive among its backups, from where a transfer can bring it into the Volume.
    pub async fn upload(
        &self,
        archive: ByteStream,
        length: Option<u64>,
        isolation: Isolation,
    ) -> Result<Backup> {
        let target = self.target("data", Some(("isolation", &format!("{isolation:?}"))));
        transport::json(self.client.send(Method::PUT, &target, transport::streamed(archive), length).await?)
            .await
    }

    pub async fn back_up(&self) -> Result<Backup> {
        self.ask(Method::POST, self.target("backups", None), Body::default()).await
    }

    /// The oldest is first.
    pub async fn backups(&self) -> Result<Vec<Backup>> {
        self.ask(Method::GET, self.target("backups", None), Body::default()).await
    }

    /// Deletes one backup for good.
    pub async fn forget(&self, id: &str) -> Result<()> {
        self.ask(Method::DELETE, self.target("backups", Some(("backup", id))), Body::default()).await
    }

    pub async fn forget_all(&self) -> Result<()> {
        self.ask(Method::DELETE, self.target("backups", Some(("all", "true"))), Body::default()).await
    }

    /// Starts a transfer, which the Volume's status then shows until it has ended.
    pub async fn transfer(&self, request: &Request) -> Result<Volume> {
        let body = transport::whole(serde_json::json!(request).to_string());
        self.ask(Method::POST, self.target("transfer", None), body).await
    }

    pub async fn cancel_transfer(&self) -> Result<Volume> {
        self.ask(Method::DELETE, self.target("transfer", None), Body::default()).await
    }

    /// Copies the data of its transfer to the host that this names.
    #[doc(hidden)]
    pub async fn fill(&self) -> Result<Volume> {
        self.ask(Method::PUT, self.target("transfer", None), Body::default()).await
    }

    fn target(&self, subresource: &str, setting: Option<(&str, &str)>) -> String {
        let namespace = self.namespace_uid.as_deref().map(|uid| ("namespaceUid", uid));
        let settings = setting.into_iter().chain(namespace);
        let query = Vec::from_iter(settings.map(|(name, value)| format!("{name}={}", encoded(value))));
        format!("{}/{subresource}?{}", self.volume, query.join("&"))
    }

    async fn ask<T: DeserializeOwned>(&self, method: Method, target: String, body: Body) -> Result<T> {
        transport::json(self.client.send(method, &target, body, None).await?).await
    }
}
