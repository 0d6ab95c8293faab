//! The real worker and ledger on a fake runtime. Each story is told once cleanly, and then once for each step of that run, with
//! a crash of the agent at that step.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_client::{Body, Client};
use hearth_types::Placement;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use super::plan::Order;
use super::recovery::Origin;
use super::{Shared, run};
use crate::handle::Handles;
use crate::ledger::Ledger;
use crate::runtime::Memory;
use crate::runtime::fake::{Daemon, FakeHost, Resource};
use crate::uid::Uid;
use crate::volume::Volumes;

const UID: &str = "0b1f6f0e-53a4-4b6c-9d0e-7f1a2b3c4d5e";
const VOLUME_UID: &str = "11111111-53a4-4b6c-9d0e-7f1a2b3c4d5e";

/// One Machine, its Placement and its Volume, as the API server would have them.
struct Objects {
    machine: Value,
    placement: Value,
    volume: Value,
}

struct Story {
    host: Arc<FakeHost>,
    objects: Arc<Mutex<Objects>>,
    orders: watch::Sender<Order>,
    ledger: Ledger,
    handles: Arc<Handles>,
    agent_folder: tempfile::TempDir,
}

fn uid() -> Uid {
    Uid::parse(UID).unwrap()
}

impl Story {
    fn new(mut spec: Value, memory: Memory, crash_at: Option<usize>) -> Self {
        let agent_folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(agent_folder.path()).unwrap();
        let folder = ledger.folder(&uid());
        let host =
            FakeHost { kernel: Mutex::default(), folder, memory, crash_at, crashed: Default::default() };
        spec["volumes"] = json!([{"name": "data", "path": "/data"}]);
        spec["resources"] = json!({"cpu": "1", "memory": "1Gi"});
        let objects = Objects {
            machine: json!({"metadata": {"name": "one", "uid": UID}, "spec": spec}),
            placement: json!({
                "metadata": {"name": "one", "namespace": "default", "finalizers": [hearth_types::labels::PLACEMENT_FINALIZER]},
                "spec": {
                    "host": "a", "hostUid": "h", "machineUid": UID, "machineGeneration": 1, "machine": spec, "volumes": [VOLUME_UID], "zone": 1,
                    "claim": {"cpu": "1", "memory": "1Gi", "disk": "1Gi"},
                    "origin": {"name": "base", "uid": "x"},
                },
            }),
            volume: json!({"metadata": {"name": "data", "namespace": "default", "uid": VOLUME_UID}, "spec": {"size": "1Gi"}}),
        };
        let order = Order::of(serde_json::from_value::<Placement>(objects.placement.clone()).unwrap());
        Self {
            host: host.into(),
            objects: Arc::new(Mutex::new(objects)),
            orders: watch::Sender::new(order),
            ledger,
            handles: Arc::default(),
            agent_folder,
        }
    }

    fn client(&self) -> Client {
        let objects = self.objects.clone();
        let host = self.host.clone();
        let service =
            tower::service_fn(move |request: Request<Body>| answer(objects.clone(), host.clone(), request));
        Client::from_service(service, "default")
    }

    /// Runs agents, one after another's crash, until a worker retires.
    async fn run_agents(&self) {
        let mut origin = Origin::New;
        loop {
            let records = self.ledger.inspect_all().unwrap();
            let shared = Shared {
                name: "a".into(),
                client: self.client(),
                events: Recorder::new(self.client().kube(), "node-agent").0,
                ledger: self.ledger.clone(),
                volumes: Volumes::open(self.agent_folder.path(), &records).await.unwrap().into(),
                handles: self.handles.clone(),
                forwarder: None,
                host: self.host.clone(),
                starts: Semaphore::new(1).into(),
                room_made: Default::default(),
                returned: Default::default(),
            };
            tokio::select! {
                _ = run::worker(shared.into(), uid(), origin, self.orders.subscribe()) => return,
                () = self.host.crashed.notified() => self.assert_that_the_record_names_all(),
            }
            // A relist shows the claim as it is now.
            if !matches!(*self.orders.borrow(), Order::Unknown) {
                self.change_placement(|_| {});
            }
            origin = Origin::Found;
        }
    }

    fn assert_that_the_record_names_all(&self) {
        let record = self.ledger.load(&uid()).unwrap();
        let kernel = self.host.kernel.lock();
        for resource in &kernel.resources {
            match resource {
                Resource::Cgroup | Resource::Link => assert!(record.cgroup.is_some(), "{kernel:#?}"),
                Resource::Rules | Resource::Name => assert!(record.slot.is_some(), "{kernel:#?}"),
            }
        }
        assert!(kernel.daemon == Daemon::Absent || !record.volumes.is_empty(), "{kernel:#?}");
    }

    fn change_placement(&self, change: impl FnOnce(&mut Value)) {
        let mut objects = self.objects.lock();
        change(&mut objects.placement);
        self.orders.send_replace(Order::of(serde_json::from_value(objects.placement.clone()).unwrap()));
    }

    async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        // Time is paused, and runs on while a program that the worker has started does. So this counts real time.
        let deadline = std::time::Instant::now() + Duration::from_secs(20);
        while !holds() {
            let status = self.objects.lock().machine["status"].clone();
            assert!(
                std::time::Instant::now() < deadline,
                "never {what}: {status} {:#?}",
                self.host.kernel.lock()
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn until_phase(&self, phase: &str) {
        self.until(phase, || self.objects.lock().machine["status"]["phase"] == phase).await;
    }

    fn claimed_memory(&self) -> Value {
        self.objects.lock().placement["spec"]["claim"]["memory"].clone()
    }

    async fn delete(&self) {
        let now = json!("2030-01-01T00:00:00Z");
        self.objects.lock().machine["metadata"]["deletionTimestamp"] = now.clone();
        self.change_placement(|placement| placement["metadata"]["deletionTimestamp"] = now);
        self.until("released", || self.objects.lock().placement["metadata"]["finalizers"] == json!([])).await;
        assert!(!self.host.folder.0.exists());
    }
}

async fn answer(
    objects: Arc<Mutex<Objects>>,
    host: Arc<FakeHost>,
    request: Request<Body>,
) -> Result<Response<Body>, tower::BoxError> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let path = head.uri.path();
    let plural = path.split('/').nth(6).unwrap();
    let object = {
        let mut objects = objects.lock();
        let object = match plural {
            "machines" => &mut objects.machine,
            "placements" => &mut objects.placement,
            "volumes" => &mut objects.volume,
            _ => panic!("{path}"),
        };
        if head.method == Method::PATCH {
            match serde_json::from_slice(&body)? {
                Value::Array(operations) => object["status"] = operations[2]["value"].clone(),
                change => json_patch::merge(object, &change),
            }
        }
        object.to_string()
    };
    // Reports are written beside the worker, at no fixed point of its work.
    if head.method == Method::PATCH && plural != "machines" {
        host.step(format!("after a write to {path}")).await;
    }
    Ok(Response::new(Full::from(object).map_err(std::io::Error::other).boxed_unsync()))
}

/// In every run, the command is started once, and nothing is left in the kernel at the end.
async fn survives_any_crash(spec: Value, memory: Memory, story: impl AsyncFn(&Story)) {
    let tell = async |crash_at| {
        let run = Story::new(spec.clone(), memory, crash_at);
        let agents = async {
            run.run_agents().await;
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = agents => {}
            () = story(&run) => {}
        }
        let kernel = run.host.kernel.lock();
        assert!(
            kernel.resources.is_empty() && kernel.daemon == Daemon::Absent,
            "crash at {crash_at:?}: {kernel:#?}"
        );
        assert_eq!((kernel.runs, kernel.volumes.len()), (1, 1), "crash at {crash_at:?}: {kernel:#?}");
        kernel.steps.len()
    };
    let steps = tell(None).await;
    assert!(steps > 20);
    for step in 1..=steps {
        tell(Some(step)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_runs_once_and_leaves_only_its_disk_whenever_the_agent_crashes() {
    survives_any_crash(json!({"restart": "Never"}), Memory::Resident, async |story| {
        story.until_phase("Running").await;
        story.host.kernel.lock().daemon = Daemon::Ended;
        story.until_phase("Succeeded").await;
        story.until("cleared away", || story.host.kernel.lock().resources.is_empty()).await;
        assert!(story.host.folder.0.exists());
        story.delete().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_suspended_machine_keeps_its_processes_whenever_the_agent_crashes() {
    for (memory, claim_while_suspended) in [(Memory::Resident, "1Gi"), (Memory::OnDisk, "0")] {
        survives_any_crash(json!({"restart": "Always"}), memory, async |story| {
            story.until_phase("Running").await;
            story.change_placement(|placement| placement["spec"]["machine"]["state"] = json!("Suspended"));
            story.until_phase("Suspended").await;
            assert_ne!(story.host.kernel.lock().daemon, Daemon::Running);
            assert_eq!(story.claimed_memory(), claim_while_suspended);
            story.change_placement(|placement| placement["spec"]["machine"]["state"] = json!("Running"));
            story.until_phase("Running").await;
            assert_eq!(story.host.kernel.lock().daemon, Daemon::Running);
            assert_eq!(story.claimed_memory(), "1Gi");
            story.delete().await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_wakes_an_idle_machine_whenever_the_agent_crashes() {
    for memory in [Memory::Resident, Memory::OnDisk] {
        survives_any_crash(json!({"lifetime": {"suspendAfterIdle": "5s"}}), memory, async |story| {
            story.until_phase("Suspended").await;
            // A request to an agent that crashes is lost with it, and is sent again.
            let _visit = loop {
                if let Some(visit) = story.handles.wait_for(&uid()).await.unwrap().visit().await {
                    break visit;
                }
            };
            assert_eq!(story.host.kernel.lock().daemon, Daemon::Running);
            story.delete().await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_the_cluster_has_forgotten_is_stopped_and_keeps_its_disk_whenever_the_agent_crashes() {
    survives_any_crash(json!({"restart": "Always"}), Memory::Resident, async |story| {
        story.until_phase("Running").await;
        story.objects.lock().placement["spec"]["machineUid"] = json!("another");
        story.orders.send_replace(Order::Unknown);
        story.until("disowned", || story.ledger.load(&uid()).unwrap().disowned_at.is_some()).await;
    })
    .await;
}
