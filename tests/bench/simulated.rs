//! Simulated hosts: API clients that register, renew a Lease and watch for their work, and run nothing.

use std::collections::HashSet;
use std::path::Path;

use futures::{StreamExt, stream};
use hearth_types::host::LEASE_RENEWAL;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::client::{Client, MACHINES};

/// Room for 110 of the workload, which is a kubelet's default.
const CAPACITY: [(&str, &str); 2] = [("cpu", "1100m"), ("memory", "16Gi")];
const JOINING_AT_ONCE: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Listen,
    /// Also says that each Machine runs.
    Report,
}

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Kubernetes,
    Hearth,
}

#[derive(Default)]
pub struct Hosts {
    /// The names of the workloads that have reached their hosts.
    placed: watch::Sender<HashSet<String>>,
    tasks: JoinSet<()>,
}

impl Hosts {
    pub async fn add(&mut self, kubeconfig: &Path, system: System, count: usize, duty: Duty) {
        let first = self.tasks.len();
        let join =
            async |index| Host::join(Client::new(kubeconfig), system, format!("simulated-{index}")).await;
        let hosts = stream::iter(first..first + count).map(join).buffer_unordered(JOINING_AT_ONCE);
        let mut hosts = std::pin::pin!(hosts);
        while let Some(host) = hosts.next().await {
            let (path, field) = host.orders;
            let mut orders =
                host.client.watch(path, &format!("&fieldSelector={field}%3D{}", host.name)).await;
            let placed = self.placed.clone();
            self.tasks.spawn(async move {
                let obey = async {
                    while let Some(order) = orders.next().await {
                        let name = order.object.metadata.name;
                        if duty == Duty::Report && !placed.borrow().contains(&name) {
                            host.report(&name).await;
                        }
                        placed.send_if_modified(|placed| placed.insert(name));
                    }
                };
                tokio::join!(obey, host.renew());
            });
        }
    }

    pub async fn until_placed(&self, count: usize) {
        self.placed.subscribe().wait_for(|placed| placed.len() >= count).await.unwrap();
    }
}

struct Host {
    client: Client,
    name: String,
    /// What it watches, and the field that holds its name.
    orders: (&'static str, &'static str),
    leases: String,
}

fn ready() -> Value {
    let now = Time(Timestamp::now());
    json!([{"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": now}])
}

impl Host {
    async fn join(client: Client, system: System, name: String) -> Self {
        let mut room = Value::from_iter(CAPACITY);
        let (hosts, namespace, orders, status) = match system {
            System::Kubernetes => {
                room["pods"] = "110".into();
                let status = json!({"capacity": room, "allocatable": room, "conditions": ready()});
                ("/api/v1/nodes", "kube-node-lease", ("/api/v1/pods", "spec.nodeName"), status)
            }
            System::Hearth => {
                room["disk"] = "1Ti".into();
                let status = json!({"capacity": room, "isolations": ["Container"], "runsPods": true, "conditions": ready()});
                let orders = ("/apis/hearth.dev/v1/placements", "spec.host");
                ("/apis/hearth.dev/v1/hosts", HOST_LEASE_NAMESPACE, orders, status)
            }
        };
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        let named = json!({"metadata": {"name": name}});
        client.send("POST", hosts, &named).await;
        client.send("POST", &leases, &named).await;
        client.send("PATCH", &format!("{hosts}/{name}/status"), &json!({"status": status})).await;
        if system == System::Kubernetes {
            // A controller would lift the taint of a new Node, in its own time.
            client.send("PATCH", &format!("{hosts}/{name}"), &json!({"spec": {"taints": null}})).await;
        }
        Self { client, name, orders, leases }
    }

    async fn renew(&self) {
        tokio::time::sleep(LEASE_RENEWAL.mul_f64(fastrand::f64())).await;
        loop {
            let renewal =
                json!({"spec": {"holderIdentity": self.name, "renewTime": MicroTime(Timestamp::now())}});
            // The server may be restarting.
            let _ = self
                .client
                .try_send("PATCH", &format!("{}/{}", self.leases, self.name), renewal.to_string())
                .await;
            tokio::time::sleep(LEASE_RENEWAL).await;
        }
    }

    /// A server that is busy refuses, and is asked again.
    async fn report(&self, machine: &str) {
        let status =
            json!({"phase": "Running", "host": self.name, "observedGeneration": 1, "conditions": ready()});
        let path = format!("{MACHINES}/{machine}/status");
        let patch = json!({"status": status}).to_string();
        while let Err(refusal) = self.client.try_send("PATCH", &path, patch.clone()).await {
            assert!(refusal.contains("TooManyRequests"), "{refusal}");
            tokio::time::sleep(LEASE_RENEWAL / 50).await;
        }
    }
}
