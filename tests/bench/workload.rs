//! The container that both systems run: busybox's web server, with no probe.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::json;

use crate::client::{Client, Crowd, Event, MACHINES};

pub const PORT: u16 = 8080;
pub const PAGE: &str = "/hostname";
const COMMAND: [&str; 6] = ["httpd", "-f", "-p", "8080", "-h", "/etc"];
const CREATORS: usize = 10;

/// With its image.
#[derive(Clone)]
pub enum Workload {
    Pod(String),
    Machine(String),
}

impl Workload {
    pub fn path(&self) -> &'static str {
        match self {
            Self::Pod(_) => "/api/v1/namespaces/default/pods",
            Self::Machine(_) => MACHINES,
        }
    }

    pub fn manifest(&self, name: &str) -> String {
        let cpu = "10m";
        let memory = "32Mi";
        let spec = match self {
            Self::Pod(image) => json!({
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "web", "image": image, "command": COMMAND, "resources": {"requests": {"cpu": cpu, "memory": memory}}}],
            }),
            Self::Machine(image) => {
                json!({"image": image, "command": COMMAND, "resources": {"cpu": cpu, "memory": memory, "disk": "16Mi"}})
            }
        };
        json!({"metadata": {"name": name}, "spec": spec}).to_string()
    }
}

/// Starts workloads, and sees on a watch what becomes of them.
pub struct Runner {
    pub workload: Workload,
    pub client: Client,
    pub events: BoxStream<'static, Event>,
    creators: Crowd,
}

impl Runner {
    pub async fn new(kubeconfig: &Path, workload: Workload) -> Self {
        let client = Client::new(kubeconfig);
        let events = client.watch(workload.path(), "").await;
        client.get("/version").await;
        Self { workload, client, events, creators: Crowd::new(kubeconfig, CREATORS).await }
    }

    /// Creates `PREFIX-0` and so on, all at once. Gives the time until all were Ready.
    pub async fn start(&mut self, prefix: &str, count: usize) -> Duration {
        let workload = self.workload.clone();
        let prefix = format!("{prefix}-");
        let start = Instant::now();
        let mut ready = HashSet::new();
        let manifest = {
            let prefix = prefix.clone();
            move |index| workload.manifest(&format!("{prefix}{index}"))
        };
        let all_ready = async {
            while ready.len() < count {
                let object = self.events.next().await.unwrap().object;
                if object.is_ready() && object.metadata.name.starts_with(&prefix) {
                    ready.insert(object.metadata.name);
                }
            }
        };
        tokio::join!(self.creators.create(self.workload.path(), count, manifest), all_ready);
        start.elapsed()
    }

    /// Deletes all, of which there must be `count`. Gives the time until they were gone.
    pub async fn clear(&mut self, count: usize) -> Duration {
        let start = Instant::now();
        let gone = self.events.by_ref().filter(|event| std::future::ready(event.kind == "DELETED"));
        let options = json!({});
        tokio::join!(self.client.send("DELETE", self.workload.path(), &options), gone.take(count).count());
        start.elapsed()
    }
}
