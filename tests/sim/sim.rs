//! One simulated cluster, and the check that every scenario gets.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hearth_client::Client;
use hearth_manifests::{Declared, Kinds, Origin};
use hearth_server::{Backend, BlobLocation, Config, Identity, Limits, Retention, Server};
use hearth_types::{clock, manifest};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams};
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::crashes::{Crashes, site};
use crate::host::Agent;

const DAY: Duration = Duration::from_secs(86_400);
/// Longer than any pause of a controller that has work left.
const QUIET: Duration = Duration::from_secs(20);

thread_local! {
    static START: OnceCell<Instant> = const { OnceCell::new() };
}

/// Midnight at the start of 2030, and as much later as the paused clock has gone on.
fn simulated_now() -> Timestamp {
    Timestamp::from_second(1_893_456_000).unwrap()
        + START.with(|start| start.get_or_init(Instant::now).elapsed())
}

pub struct Sim {
    server: Arc<Server>,
    pub admin: Client,
    crashes: Arc<Crashes>,
    hosts: HashMap<String, AbortHandle>,
    started: Arc<Mutex<Vec<String>>>,
    tasks: JoinSet<()>,
    _folder: TempDir,
}

/// What a run has led to, without the UIDs, versions and times that differ between runs.
#[derive(Debug, PartialEq)]
pub struct End {
    /// Each as `KIND/NAME` with its summary, in order. A hash or a random part of a name is `#`.
    pub objects: Vec<(String, Value)>,
    /// How many Machines have been started.
    pub started: usize,
}

impl End {
    pub fn summary(&self, object: &str) -> &Value {
        &self.objects.iter().find(|(name, _)| name == object).unwrap().1
    }

    pub fn reason(&self, object: &str) -> &str {
        let found = self.objects.iter().find(|(name, _)| name == object);
        found.map_or("gone", |(_, summary)| reason_in(summary))
    }

    pub fn phases(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.objects.iter().filter(|(name, _)| name.starts_with(&format!("{kind}/")));
        of_kind.map(|(_, summary)| summary["phase"].as_str().unwrap()).collect()
    }

    /// The reasons of all objects of a kind.
    pub fn reasons(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.objects.iter().filter(|(name, _)| name.starts_with(&format!("{kind}/")));
        of_kind.map(|(_, summary)| reason_in(summary)).collect()
    }
}

fn reason_in(summary: &Value) -> &str {
    summary["reason"].as_str().unwrap_or("there")
}

impl Sim {
    async fn start(crash_after: Option<usize>) -> Self {
        clock::replace(simulated_now);
        let folder = tempfile::tempdir().unwrap();
        let config = Config {
            folder: folder.path().into(),
            has_machines: false,
            backend: Backend::Memory,
            blobs: BlobLocation::Folder(folder.path().join("blobs")),
            url: "https://127.0.0.1:7443".into(),
            metrics: Default::default(),
            retention: Retention { content: DAY, logs: DAY },
            cluster_ranges: vec!["10.214.0.0/16".parse().unwrap()],
            site: site(),
            limits: Limits { requests: 100, client_deadline: DAY },
            history: DAY,
            certificate_lifetime: DAY,
        };
        let server = Arc::new(Server::start(config).await.unwrap());
        let crashes = Arc::new(Crashes { after: Mutex::new(crash_after), ..Default::default() });
        let mut tasks = JoinSet::new();
        tasks.spawn(crashes.clone().run_controllers(server.clone(), folder.path().into()));
        let admin = server.client(Identity::administrator("admin"));
        Self {
            server,
            admin,
            crashes,
            hosts: HashMap::new(),
            started: Arc::default(),
            tasks,
            _folder: folder,
        }
    }

    pub async fn add_host(&mut self, name: &str) {
        let agent = Agent {
            name: name.into(),
            client: self.server.client(Identity::Node(name.into())),
            started: self.started.clone(),
        };
        let host = agent.register(self.hosts.len() as u8 + 1).await;
        self.hosts.insert(name.into(), self.tasks.spawn(agent.run(host)));
    }

    pub fn stop_host(&mut self, name: &str) {
        self.hosts[name].abort();
    }

    async fn kinds(&self) -> Kinds {
        Kinds::discover(&self.admin.kube()).await.unwrap()
    }

    /// Applies the documents of a manifest, and lets the cluster settle.
    pub async fn apply(&mut self, yaml: &str) {
        for document in manifest::parse(yaml.as_bytes()).unwrap() {
            let declared =
                Declared::new(Origin::default(), document.object, "default", &self.kinds().await).unwrap();
            hearth_manifests::apply(&self.admin.kube(), &declared).await.unwrap();
        }
        self.settle().await;
    }

    /// An object is named as `KIND/NAME`, and is in the namespace `default` if its kind has namespaces.
    async fn api_of(&self, object: &str) -> (kube::Api<kube::api::DynamicObject>, String) {
        let (kind, name) = object.split_once('/').unwrap();
        (self.kinds().await.named(kind).unwrap()[0].api(&self.admin.kube(), Some("default")), name.into())
    }

    pub async fn get(&self, object: &str) -> Value {
        let (api, name) = self.api_of(object).await;
        json!(api.get(&name).await.unwrap())
    }

    pub async fn has(&self, object: &str) -> bool {
        let (api, name) = self.api_of(object).await;
        api.get_opt(&name).await.unwrap().is_some()
    }

    pub async fn delete(&mut self, object: &str, params: DeleteParams) {
        let (api, name) = self.api_of(object).await;
        api.delete(&name, &params).await.unwrap();
        self.settle().await;
    }

    pub async fn settle(&mut self) {
        for _ in 0..100 {
            let before = self.crashes.writes.lock().len();
            sleep(QUIET).await;
            while let Some(ended) = self.tasks.try_join_next() {
                assert!(ended.is_err_and(|error| error.is_cancelled()), "a part of the cluster has ended");
            }
            if self.crashes.writes.lock().len() == before {
                return;
            }
        }
        panic!("it never settles: {:#?}", self.crashes.writes.lock().last_chunk::<10>());
    }

    async fn end(&self) -> End {
        let mut objects = Vec::new();
        let hash = Regex::new(r"-([0-9a-f]{6,}|[b-df-hj-np-tv-z0-9]{5,})\b").unwrap();
        let kinds = self.kinds().await;
        let left_out = ["Event", "Lease", "ClusterRole"];
        for kind in kinds.iter().filter(|kind| kind.is_stored && !left_out.contains(&kind.name().as_str())) {
            for object in kind.api(&self.admin.kube(), None).list(&ListParams::default()).await.unwrap() {
                let object = json!(object);
                let metadata = &object["metadata"];
                let status = &object["status"];
                let summary = json!({
                    "reason": status["conditions"][0]["reason"],
                    "phase": status["phase"],
                    "isDeleted": metadata["deletionTimestamp"].is_string(),
                    "finalizers": metadata["finalizers"],
                    "owners": metadata["ownerReferences"].as_array().map_or(0, Vec::len),
                    "history": status["history"].as_array().map(Vec::len),
                    "runs": status["runs"].as_array().map(Vec::len),
                    "addresses": object["spec"]["addresses"].as_array().map(Vec::len),
                    "policy": object["spec"]["policy"],
                    "data": object["data"],
                    "ready": status["readyReplicas"],
                    "succeeded": status["succeeded"],
                    "failed": status["failed"],
                    "endpoints": object["endpoints"].as_array().map(Vec::len),
                });
                let name = hash.replace_all(metadata["name"].as_str().unwrap(), "-#");
                objects.push((format!("{}/{name}", kind.resource.kind), summary));
            }
        }
        objects.retain(|(name, _)| !name.ends_with(".hearth.dev"));
        objects.sort_by_cached_key(|(name, summary)| format!("{name} {summary}"));
        End { objects, started: self.started.lock().len() }
    }

    /// Not even when the controllers start again.
    async fn assert_at_rest(&mut self) {
        let before = self.crashes.writes.lock().len();
        self.crashes.crash.notify_one();
        sleep(QUIET).await;
        let watches = self.crashes.watches.lock().clone();
        assert_eq!(
            watches.iter().collect::<HashSet<_>>().len(),
            watches.len(),
            "a kind is watched twice: {watches:#?}"
        );
        assert!(watches.iter().any(|path| path.ends_with("/machines")));
        sleep(QUIET * 3).await;
        assert_eq!(self.crashes.writes.lock()[before..], [""; 0], "a settled cluster wrote");
    }
}

/// Paused time jumps ahead whenever the runtime is idle, unless a blocking task runs. It must not while a program does.
fn hold_time_for_git() {
    if std::fs::read("/proc/thread-self/children").is_ok_and(|children| !children.is_empty()) {
        tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(1)));
    }
}

/// On a thread of its own, since the simulated clock is the thread's.
fn run(scenario: impl AsyncFn(&mut Sim) + Send, crash_after: Option<usize>) -> (End, Vec<String>) {
    let simulate = move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime =
            builder.enable_all().start_paused(true).on_thread_park(hold_time_for_git).build().unwrap();
        runtime.block_on(async {
            let mut sim = Sim::start(crash_after).await;
            scenario(&mut sim).await;
            sim.settle().await;
            let writes = sim.crashes.writes.lock().clone();
            if crash_after.is_none() {
                sim.assert_at_rest().await;
            }
            (sim.end().await, writes)
        })
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(16 << 20)
            .spawn_scoped(scope, simulate)
            .unwrap()
            .join()
            .unwrap()
    })
}

/// Gives the end of the clean run. Each of `controllers` must have written in it.
pub fn survives_any_crash(controllers: &[&str], scenario: impl AsyncFn(&mut Sim) + Copy + Send) -> End {
    let (clean, writes) = run(scenario, None);
    for name in controllers {
        assert!(
            writes.iter().any(|write| write.starts_with(&format!("{name} "))),
            "{name} never wrote: {writes:#?}"
        );
    }
    for number in 1..=writes.len() {
        let (end, writes) = run(scenario, Some(number));
        assert_eq!(end, clean, "after a crash at write {number} of {writes:#?}");
    }
    clean
}
