//! One client for both API servers. It shares the cores with them, and so decodes little.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt, future, stream};
use http_body_util::BodyExt;
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde_json::Value;

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
pub const MACHINES: &str = "/apis/hearth.dev/v1/namespaces/default/machines";
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);

/// It has connections of its own.
#[derive(Clone)]
pub struct Client(kube::Client);

#[derive(Deserialize)]
pub struct Event {
    #[serde(rename = "type")]
    pub kind: String,
    pub object: Object,
}

/// A Pod, a Machine or a Placement.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(alias = "podIP")]
    pub address: String,
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl Object {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.kind == "Ready" && condition.status == "True")
    }
}

impl Client {
    pub fn new(kubeconfig: &Path) -> Self {
        Self(Kubeconfig::read_from(kubeconfig).unwrap().try_into().unwrap())
    }

    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        body: String,
    ) -> Result<axum::body::Bytes, String> {
        let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", media_type);
        let response = self.0.send(request.body(body.into_bytes().into()).unwrap()).await;
        let (head, body) = response.map_err(|error| error.to_string())?.into_parts();
        let body = body.collect_bytes().await.map_err(|error| error.to_string())?;
        if head.status.is_success() { Ok(body) } else { Err(String::from_utf8_lossy(&body).into()) }
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) {
        self.try_send(method, path, body.to_string()).await.unwrap();
    }

    pub async fn get(&self, path: &str) -> axum::body::Bytes {
        self.try_send("GET", path, String::new()).await.unwrap()
    }

    /// The body of an answer as it comes, for a client that only counts.
    pub async fn chunks(&self, path: &str) -> BoxStream<'static, axum::body::Bytes> {
        let request = http::Request::get(path).body(Vec::new().into()).unwrap();
        let response = self.0.send(request).await.unwrap();
        assert!(response.status().is_success(), "{path}: {}", response.status());
        response.into_body().into_data_stream().map(Result::unwrap).boxed()
    }

    /// One watch, which starts with what exists. `query` is empty, or starts with `&`.
    pub async fn lines(&self, path: &str, query: &str) -> Option<BoxStream<'static, String>> {
        let request = http::Request::get(format!("{path}?watch=true&resourceVersion=0{query}"));
        let lines = self.0.request_stream(request.body(Vec::new()).unwrap()).await.ok()?.lines();
        Some(lines.take_while(|line| future::ready(line.is_ok())).map(Result::unwrap).boxed())
    }

    /// A watch without end. After a break it starts over, so its events can repeat.
    pub async fn watch(&self, path: &str, query: &str) -> BoxStream<'static, Event> {
        let first = self.lines(path, query).await.unwrap();
        let later = stream::repeat((self.clone(), path.to_owned(), query.to_owned())).filter_map(
            |(client, path, query)| async move {
                tokio::time::sleep(RECONNECT_PAUSE).await;
                client.lines(&path, &query).await
            },
        );
        first
            .chain(later.flatten())
            .filter_map(|line| future::ready(serde_json::from_str(&line).ok()))
            .boxed()
    }
}

/// Clients that each send their next request when the last is answered.
pub struct Crowd(Vec<Client>);

impl Crowd {
    /// Each has its connection open.
    pub async fn new(kubeconfig: &Path, size: usize) -> Self {
        let clients = Vec::from_iter((0..size).map(|_| Client::new(kubeconfig)));
        future::join_all(clients.iter().map(|client| client.get("/version"))).await;
        Self(clients)
    }

    /// Creates `count` objects, and says how long each took.
    pub async fn create(
        &self,
        path: &str,
        count: usize,
        body: impl Fn(usize) -> String + Send + Sync + 'static,
    ) -> Vec<Duration> {
        let shared = Arc::new((path.to_owned(), AtomicUsize::new(0), body));
        let work = |client: &Client| {
            let client = client.clone();
            let shared = shared.clone();
            tokio::spawn(async move {
                let (path, next, body) = &*shared;
                let mut times = Vec::new();
                while let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|index| *index < count) {
                    let start = Instant::now();
                    client.try_send("POST", path, body(index)).await.unwrap();
                    times.push(start.elapsed());
                }
                times
            })
        };
        future::try_join_all(self.0.iter().map(work)).await.unwrap().concat()
    }
}

/// A manifest of 576 bytes, whose name the server makes.
pub fn config_map(_: usize) -> String {
    let manifest = |value: &str| {
        format!(
            r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"generateName":"item-"}},"data":{{"value":"{value}"}}}}"#
        )
    };
    manifest(&"x".repeat(576 - manifest("").len()))
}

/// Runs clients on the calling thread alone, and so in its network.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
