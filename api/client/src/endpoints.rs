//! The routes of the API server that are no verbs on objects, and that take one request each.

use std::time::Duration;

use hearth_types::sandbox_options::SandboxOptions;
use http::{Method, Request, header};
use serde::de::DeserializeOwned;

use crate::guest::Guest;
use crate::retry::Backoff;
use crate::servers::ToAll;
use crate::transport::{
    ANSWER_DEADLINE, Body, ByteStream, Client, chunks, collect, json, path_of, streamed, whole, within,
};
use crate::{Error, Result};

impl Client {
    /// Tells every server what a gateway has served.
    #[doc(hidden)]
    pub async fn report_traffic(&self, report: &hearth_types::traffic::Report) -> Result<()> {
        let request = Request::post("/traffic")
            .header(header::CONTENT_TYPE, "application/json")
            .extension(ToAll)
            .body(whole(serde_json::json!(report).to_string()))
            .map_err(|error| Error::unreachable(&error))?;
        let (head, body) =
            self.call(request).await.map_err(|error| Error::unreachable(&*error))?.into_parts();
        let body = collect(body).await?;
        if head.status.is_success() { Ok(()) } else { Err(Error::from_answer(head.status.as_u16(), &body)) }
    }

    /// What the gateways have served in the last second, in all namespaces.
    pub async fn traffic(&self) -> Result<hearth_types::traffic::Sample> {
        self.get_json("/traffic?once=true").await
    }

    /// Which sandboxes a namespace can have. It waits for a host that is still trying out microVMs.
    pub async fn sandbox_options(&self, namespace: &str) -> Result<SandboxOptions> {
        let target = format!("/sandbox-options?namespace={}", crate::transport::encoded(namespace));
        let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));
        loop {
            let options: SandboxOptions = self.get_json(&target).await?;
            if !options.is_unsettled {
                return Ok(options);
            }
            backoff.wait().await;
        }
    }

    /// A key that all gateways of the cluster share.
    #[doc(hidden)]
    pub async fn gateway_key(&self) -> Result<[u8; 32]> {
        self.get_json("/gateway-key").await
    }

    /// For commands, files and ports inside a Machine.
    pub fn guest(&self, namespace: &str, name: &str) -> Guest {
        Guest::new(self.clone(), path_of("machines", namespace, name))
    }

    /// The same for one container of a Pod.
    pub fn container(&self, namespace: &str, pod: &str, container: &str) -> Guest {
        let [namespace, pod, container] = [namespace, pod, container].map(crate::transport::encoded);
        Guest::new(self.clone(), format!("/api/v1/namespaces/{namespace}/pods/{pod}/containers/{container}"))
    }

    /// The URL of an App, and the token that it asks for with `expose.auth: Token`.
    pub async fn app_preview(&self, namespace: &str, name: &str) -> Result<hearth_types::machine::Preview> {
        let target = format!("{}/preview", path_of("apps", namespace, name));
        self.get_json(&target).await
    }

    /// Stores the data of a Snapshot that has not been taken yet.
    pub async fn put_snapshot(&self, namespace: &str, name: &str, uid: &str, data: ByteStream) -> Result<()> {
        self.send(
            Method::PUT,
            &format!("{}/data?uid={uid}", path_of("snapshots", namespace, name)),
            streamed(data),
            None,
        )
        .await
        .map(drop)
    }

    pub async fn get_snapshot(&self, namespace: &str, name: &str, uid: &str) -> Result<ByteStream> {
        let target = format!("{}/data?uid={uid}", path_of("snapshots", namespace, name));
        within(ANSWER_DEADLINE, self.send(Method::GET, &target, Body::default(), None)).await.map(chunks)
    }

    /// A backup of the whole cluster, as `hearth restore` takes it.
    pub async fn backup(&self) -> Result<ByteStream> {
        // It starts once the whole store has been read, however long that takes.
        self.send(Method::GET, "/backup", Body::default(), None).await.map(chunks)
    }

    /// What a Machine takes of its host now.
    pub async fn usage(&self, namespace: &str, name: &str) -> Result<hearth_types::machine::Usage> {
        let target = format!("{}/usage", path_of("machines", namespace, name));
        self.get_json(&target).await
    }

    async fn get_json<T: DeserializeOwned>(&self, target: &str) -> Result<T> {
        within(ANSWER_DEADLINE, async {
            json(self.send(Method::GET, target, Body::default(), None).await?).await
        })
        .await
    }
}
