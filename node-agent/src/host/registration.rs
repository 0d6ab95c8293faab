//! Keeps this host's Host and Lease in the cluster, whatever happens to them.

use std::path::PathBuf;
use std::sync::Arc;

use futures::StreamExt;
use hearth_client::retry::Backoff;
use hearth_client::{watch, write};
use hearth_types::host::{DISK_PRESSURE, LEASE_DURATION, LEASE_RENEWAL};
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use hearth_types::{Host, HostStatus, Outcome, Reason};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher::Config;
use kube::{Api, Error, Resource, ResourceExt, Result};
use serde_json::json;

use super::Facts;
use super::pressure::Pressure;
use crate::Node;
use crate::runtime::container::Users;

/// A server that takes longer is given up, while there is still time to renew the Lease through another.
const DEADLINE: std::time::Duration = std::time::Duration::from_secs(3);

async fn promptly(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(|late| Err(Error::Service(late.into())))
}

pub struct Registration {
    node: Arc<Node>,
    facts: Facts,
    pressure: Pressure,
    host: Host,
    /// Its Host has been seen as unreachable, and its Machines have not been reported on since.
    was_lost: bool,
}

impl Registration {
    pub fn new(node: Arc<Node>, facts: Facts, agent_folder: PathBuf) -> Self {
        Self { node, facts, pressure: Pressure::new(&agent_folder), host: Host::default(), was_lost: false }
    }

    /// Tries without end until the Host exists, is ready, and has a fresh Lease.
    pub async fn establish(&mut self) {
        let mut backoff = Backoff::default();
        let mut has_warned = false;
        while let Err(error) = promptly(self.register()).await {
            if !write::is_conflict(&error) && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "cannot register the Host {}: {}; trying until it works",
                    self.node.name,
                    write::explain(&error)
                );
            }
            backoff.wait().await;
        }
    }

    /// Renews the Lease, and registers again when the Host is deleted or marked as silent.
    pub async fn maintain(mut self) {
        let ours = Config::default().fields(&format!("metadata.name={}", self.node.name));
        let mut changes = watch::changes::<Host>(Api::all(self.node.client.kube()), ours);
        loop {
            let is_well = tokio::select! {
                _ = changes.next() => false,
                () = self.node.microvms.status_changed(&self.facts.status.vmm) => false,
                () = self.pressure.changed() => false,
                () = tokio::time::sleep(LEASE_RENEWAL) => promptly(self.renew()).await.is_ok(),
            };
            if !is_well {
                self.establish().await;
            }
        }
    }

    async fn register(&mut self) -> Result<()> {
        let has_containers = !matches!(self.node.containers.users, Users::Unavailable(_));
        self.facts.set_isolations(has_containers, self.node.microvms.status());
        let hosts: Api<Host> = Api::all(self.node.client.kube());
        let labels = &self.facts.labels;
        self.host = match hosts.get_opt(&self.node.name).await? {
            Some(host) if labels.iter().all(|(key, value)| host.labels().get(key) == Some(value)) => host,
            Some(host) => {
                write::merge(&hosts, &host.metadata, json!({"metadata": {"labels": labels}})).await?
            }
            None => {
                let metadata = ObjectMeta {
                    name: Some(self.node.name.clone()),
                    labels: Some(labels.clone()),
                    ..Default::default()
                };
                hosts.create(&PostParams::default(), &Host { metadata, ..Default::default() }).await?
            }
        };
        self.was_lost |= self.host.is_unreachable();
        self.node.network.set_subnet(self.host.spec.subnet);
        self.renew().await?;

        let generation = self.host.metadata.generation.unwrap_or_default();
        let previous = self.host.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let had_pressure = self.host.has_disk_pressure();
        let disk = self.pressure.outcome();
        let outcome = if self.pressure.is_on() {
            disk.clone()
        } else if self.host.spec.unschedulable {
            Outcome::ready(Reason::Drained, "its agent is running, and nothing more is placed on it")
        } else {
            Outcome::ready(Reason::Ready, "its agent is running")
        };
        let mut conditions = outcome.conditions(previous, generation, Timestamp::now());
        conditions.push(disk.condition(
            DISK_PRESSURE,
            self.pressure.is_on(),
            previous,
            generation,
            Timestamp::now(),
        ));
        let status = HostStatus { observed_generation: generation, conditions, ..self.facts.status.clone() };
        if self.host.status.as_ref() != Some(&status) {
            write::status(&hosts, &self.host.metadata, &status).await?;
        }
        if self.pressure.is_on() && !had_pressure {
            tracing::warn!("{}", disk.message);
            self.node.events.warning(self.host.object_ref(&()), DISK_PRESSURE, disk.message);
        }
        if std::mem::take(&mut self.was_lost) {
            self.node.returned.send_replace(());
        }
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        let leases = Api::<Lease>::namespaced(self.node.client.kube(), HOST_LEASE_NAMESPACE);
        let name = &self.node.name;
        let owner = self.host.owner_ref(&()).map(|owner| vec![owner]);
        let lease = Lease {
            metadata: ObjectMeta { name: Some(name.clone()), owner_references: owner, ..Default::default() },
            spec: Some(LeaseSpec {
                holder_identity: Some(name.clone()),
                lease_duration_seconds: Some(LEASE_DURATION.as_secs() as i32),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..Default::default()
            }),
        };
        match leases.patch(name, &PatchParams::default(), &Patch::Merge(&lease)).await {
            Err(Error::Api(status)) if status.is_not_found() => {
                leases.create(&PostParams::default(), &lease).await.map(drop)
            }
            result => result.map(drop),
        }
    }
}
