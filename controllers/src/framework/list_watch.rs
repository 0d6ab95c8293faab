//! Lists one kind and then watches it, without end. It leaves the objects as text, so one copy of this code serves all kinds.

use futures::TryStreamExt;
use hearth_client::retry::Backoff;
use hearth_client::write::explain;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::{ListParams, Request, WatchEvent, WatchParams};
use kube::{Client, Error, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

const PAGE: u32 = 500;
const EXPIRED: u16 = 410;

/// Takes what is read. Each call that has a version brings it up to that.
pub trait Sink: Send {
    fn begin_list(&mut self);
    fn add_listed(&mut self, json: &str);
    fn end_list(&mut self, version: u64);
    /// Both give the object's version.
    fn put(&mut self, json: &str) -> Option<u64>;
    fn remove(&mut self, json: &str) -> Option<u64>;
}

pub struct Source {
    pub client: Client,
    /// Of the kind, in all namespaces.
    pub path: String,
    pub only_metadata: bool,
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Box<RawValue>>,
}

impl Source {
    pub async fn follow(&self, sink: &mut dyn Sink) {
        let mut backoff = Backoff::default();
        let mut version = None;
        loop {
            let result = match &mut version {
                Some(version) => self.watch(version, sink).await,
                None => self.list(sink).await.map(|listed| version = Some(listed)),
            };
            match result {
                Ok(()) => backoff.reset(),
                Err(Error::Api(status)) if status.code == EXPIRED => version = None,
                Err(error) => {
                    // A kind that is no longer defined is about to be dropped.
                    let is_expected = matches!(&error, Error::Api(status) if status.is_not_found());
                    if backoff.is_reset() && !is_expected {
                        tracing::warn!(
                            "cannot watch {}: {}; trying until it works",
                            self.path,
                            explain(&error)
                        );
                    }
                    backoff.wait().await;
                }
            }
        }
    }

    async fn list(&self, sink: &mut dyn Sink) -> Result<u64> {
        let requests = Request::new(&self.path);
        let mut params = ListParams::default().limit(PAGE);
        sink.begin_list();
        loop {
            let request =
                if self.only_metadata { requests.list_metadata(&params) } else { requests.list(&params) };
            let page: Page = self.client.request(of_own_kind(request.map_err(Error::BuildRequest)?)?).await?;
            for item in &page.items {
                sink.add_listed(item.get());
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version =
                    page.metadata.resource_version.and_then(|text| text.parse().ok()).unwrap_or_default();
                sink.end_list(version);
                return Ok(version);
            }
        }
    }

    async fn watch(&self, version: &mut u64, sink: &mut dyn Sink) -> Result<()> {
        let requests = Request::new(&self.path);
        let params = WatchParams::default();
        let from = version.to_string();
        let request = if self.only_metadata {
            requests.watch_metadata(&params, &from)
        } else {
            requests.watch(&params, &from)
        };
        let events = self
            .client
            .request_events::<Box<RawValue>>(of_own_kind(request.map_err(Error::BuildRequest)?)?)
            .await?;
        let mut events = std::pin::pin!(events);
        while let Some(event) = events.try_next().await? {
            let reached = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => sink.put(object.get()),
                WatchEvent::Deleted(object) => sink.remove(object.get()),
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version.parse().ok(),
                WatchEvent::Error(status) => return Err(Error::Api(status)),
            };
            *version = reached.unwrap_or(*version);
        }
        Ok(())
    }
}

/// Machines are listed among the Pods, and a controller must never take one for a Pod, whatever its credentials are.
fn of_own_kind(mut request: http::Request<Vec<u8>>) -> Result<http::Request<Vec<u8>>> {
    let target = format!("{}&ownKindOnly=true", request.uri());
    *request.uri_mut() = target.parse().map_err(|error| Error::HttpError(http::Error::from(error)))?;
    Ok(request)
}
