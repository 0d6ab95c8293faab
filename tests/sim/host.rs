//! A host that runs nothing. It has a node agent's rights, and reports as one does.
//!
//! A Machine or a Pod whose command is `true` succeeds, one whose command is `false` fails, and any other runs on.

use std::sync::Arc;

use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_client::{Client, write};
use hearth_types::host::LEASE_RENEWAL;
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::condition::{self, Condition, stored_time};
use hearth_types::labels::{HOST_LEASE_NAMESPACE, PLACEMENT_FINALIZER};
use hearth_types::machine::Phase;
use hearth_types::{Host, Machine, Outcome, Placement, Reason, clock, labels};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

pub struct Agent {
    pub name: String,
    pub client: Client,
    /// The name of each Machine that any host has started, in order.
    pub started: Arc<Mutex<Vec<String>>>,
}

impl Agent {
    pub async fn register(&self, number: u8) -> Host {
        let hosts: Api<Host> = Api::all(self.client.kube());
        let named = json!({"metadata": {"name": self.name}, "spec": {}});
        hosts.create(&Default::default(), &serde_json::from_value(named.clone()).unwrap()).await.unwrap();
        self.leases().create(&Default::default(), &serde_json::from_value(named).unwrap()).await.unwrap();
        let status = json!({
            "address": format!("192.0.2.{number}"),
            "capacity": {"cpu": "4", "memory": "8Gi", "disk": "1Ti"},
            "isolations": ["Container"],
            "runsPods": true,
            "conditions": Outcome::ready(Reason::Ready, "").conditions(&[], 1, clock::now()),
        });
        hosts
            .patch_status(&self.name, &PatchParams::default(), &Patch::Merge(json!({"status": status})))
            .await
            .unwrap()
    }

    fn leases(&self) -> Api<Lease> {
        self.client.api(HOST_LEASE_NAMESPACE)
    }

    pub async fn run(self, host: Host) {
        tokio::join!(self.renew(), self.obey(&host));
    }

    async fn renew(&self) {
        loop {
            let renewal = Patch::Merge(json!({"spec": {"renewTime": MicroTime(clock::now())}}));
            self.leases().patch(&self.name, &PatchParams::default(), &renewal).await.unwrap();
            tokio::time::sleep(LEASE_RENEWAL).await;
        }
    }

    async fn obey(&self, host: &Host) {
        let own = Config::default().fields(&format!("spec.host={}", self.name));
        let mut orders = changes::<Placement>(Api::all(self.client.kube()), own);
        while let Some(change) = orders.next().await {
            let placements = match change {
                Change::Reset(all) => all,
                Change::Put(placement) => vec![placement],
                Change::Gone(_) => Vec::new(),
            };
            for placement in placements {
                // A conflict brings another change.
                let _ = self.carry_out(host, &placement).await;
            }
        }
    }

    async fn carry_out(&self, host: &Host, placement: &Placement) -> kube::Result<()> {
        let namespace = placement.namespace().unwrap();
        if placement.metadata.deletion_timestamp.is_some() {
            let placements: Api<Placement> = self.client.api(&namespace);
            return write::release(&placements, &placement.metadata, PLACEMENT_FINALIZER).await;
        }
        if placement.spec.pod {
            return self.run_pod(host, placement).await;
        }
        let machines: Api<Machine> = self.client.api(&namespace);
        let machine = machines.get(&placement.name_any()).await?;
        let mut status = machine.status.clone().unwrap_or_default();
        if status.host.is_some() {
            return Ok(());
        }
        let count = self.count_start(placement);
        let command = placement.spec.machine.command.first().map_or("", String::as_str);
        let (phase, exit_code, outcome) = match command {
            "true" => (Phase::Succeeded, Some(0), Outcome::resting(Reason::Succeeded, "")),
            "false" => (Phase::Failed, Some(1), Outcome::stalled(Reason::Failed, "")),
            _ => (Phase::Running, None, Outcome::ready(Reason::Running, "")),
        };
        status.phase = phase;
        status.exit_code = exit_code;
        status.host = Some(self.name.clone());
        status.address = host.spec.subnet.unwrap().hosts().nth(count).filter(|_| phase == Phase::Running);
        status.observed_generation = placement.spec.machine_generation;
        status.conditions = outcome.conditions(&[], status.observed_generation, clock::now());
        if machine.labels().contains_key(labels::BUILD) {
            status.image = Some(format!("registry.test/base@sha256:{}", "0".repeat(64)));
        }
        write::status(&machines, &machine.metadata, &status).await.map(drop)
    }

    async fn run_pod(&self, host: &Host, placement: &Placement) -> kube::Result<()> {
        let pods: Api<Pod> = Api::namespaced(self.client.kube(), &placement.namespace().unwrap());
        let pod = pods.get(&placement.name_any()).await?;
        if pod.status.start_time.is_some() {
            return Ok(());
        }
        let address = host.spec.subnet.unwrap().hosts().nth(self.count_start(placement));
        let now = stored_time(clock::now());
        let ended = |code| json!({"terminated": {"exitCode": code, "startedAt": now, "finishedAt": now}});
        let container = &pod.spec.containers[0];
        let (phase, state) = match container.command[0].as_str() {
            "true" => ("Succeeded", ended(0)),
            "false" => ("Failed", ended(1)),
            _ => ("Running", json!({"running": {"startedAt": now}})),
        };
        let is_ready = phase == "Running";
        let mut conditions = pod.status.conditions.clone();
        condition::set(&mut conditions, Condition::new("Ready", is_ready), clock::now());
        let status = json!({
            "phase": phase,
            "podIP": address,
            "startTime": now,
            "conditions": conditions,
            "containerStatuses": [{"name": container.name, "image": "host", "imageID": "", "restartCount": 0, "ready": is_ready, "state": state}],
        });
        write::status(&pods, &pod.metadata, &status).await.map(drop)
    }

    fn count_start(&self, placement: &Placement) -> usize {
        let mut started = self.started.lock();
        started.push(placement.name_any());
        started.len()
    }
}
