//! Gives each Service of the type LoadBalancer its ports on the hosts, unless another has one of them.

use std::sync::Arc;

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::Host;
use hearth_types::kubernetes::service::ServiceKind;
use hearth_types::kubernetes::{Protocol, Service};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

/// An agent takes only ports that are free, but after a boot it could come before the host's own SSH server.
const SSH_PORT: u16 = 22;

struct Balancer {
    services: Collection<Service>,
    hosts: Arc<Index<Host>>,
    events: Recorder,
}

pub fn add(manager: &mut Manager) {
    let balancer = Balancer {
        services: manager.collection("services"),
        hosts: manager.index(),
        events: manager.events(),
    };
    manager
        .add("load-balancer", balancer)
        .on::<Service>(|this, service| if is_concerned(service) { this.all_keys() } else { Vec::new() })
        .on::<Host>(|this, _| this.all_keys());
}

fn is_concerned(service: &Service) -> bool {
    service.spec.kind == ServiceKind::LoadBalancer || !service.status["loadBalancer"]["ingress"].is_null()
}

impl Balancer {
    fn all_keys(&self) -> Vec<Key> {
        self.services
            .all()
            .iter()
            .filter(|service| is_concerned(service))
            .map(|service| Key::of(&service.metadata))
            .collect()
    }
}

impl Controller for Balancer {
    type Key = Key;

    /// So that each decision sees the one before.
    const CONCURRENCY: usize = 1;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(service) = self.services.get(&key) else { return Ok(Next::OnChange) };
        let mut status = json!({"loadBalancer": {}});
        if service.spec.kind == ServiceKind::LoadBalancer {
            match obstacle(&service, &self.services.all()) {
                Some(why) => self.events.warning(service.object_ref(&()), "PortTaken", why),
                None => {
                    let hosts = self.hosts.all();
                    let statuses = hosts
                        .iter()
                        .filter(|host| !host.is_unreachable())
                        .filter_map(|host| host.status.as_ref());
                    let addresses =
                        statuses.filter(|status| status.runs_pods).filter_map(|status| status.address);
                    let entries: Vec<Value> = addresses.map(|address| json!({"ip": address})).collect();
                    if !entries.is_empty() {
                        status["loadBalancer"]["ingress"] = entries.into();
                    }
                }
            }
        }
        if status != service.status {
            write::unless_gone(self.services.set_status(&service.metadata, &status).await)?;
        }
        Ok(Next::OnChange)
    }
}

/// One that has its ports keeps them. Of the others, the oldest comes first.
fn obstacle(service: &Service, all: &[Arc<Service>]) -> Option<String> {
    let rank = |service: &Service| {
        (!service.is_balanced(), service.creation_timestamp(), Key::of(&service.metadata))
    };
    let ahead = Vec::from_iter(all.iter().filter(|other| other.is_balanced() && rank(other) < rank(service)));
    let advice = "choose another port, or use its node port";
    for port in &service.spec.ports {
        if port.port == SSH_PORT && port.protocol == Protocol::Tcp {
            return Some(format!("port {SSH_PORT} stays the hosts' own; {advice}"));
        }
        let has_it = |other: &Service| {
            other.spec.ports.iter().any(|theirs| theirs.port == port.port && theirs.protocol == port.protocol)
        };
        if ahead.iter().any(|other| has_it(other)) {
            return Some(format!("another LoadBalancer has port {} of the hosts; {advice}", port.port));
        }
    }
    None
}
