//! Gives the ports in an App's `publish` a LoadBalancer, whose EndpointSlice has the App's ready Machines.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_types::app::{Published, Transport};
use hearth_types::kubernetes::service::{Endpoint, EndpointPort, SERVICE_NAME};
use hearth_types::kubernetes::{EndpointSlice, Protocol, Service};
use hearth_types::{App, ServiceName, name};
use kube::{Error, Resource, ResourceExt, Result};
use serde_json::{Value, json};

use crate::framework::{Collection, Controller, Index, Key, Manager, Member, Next, Pass};
use crate::template::is_owned_by;
use crate::workloads::members;

const REFUSED_RETRY: Duration = Duration::from_secs(10);

struct Publisher {
    apps: Arc<Index<App>>,
    names: Arc<Index<ServiceName>>,
    services: Collection<Service>,
    slices: Collection<EndpointSlice>,
    events: Recorder,
}

pub fn add(manager: &mut Manager) {
    let publisher = Publisher {
        apps: manager.index(),
        names: manager.index(),
        services: manager.collection("published"),
        slices: manager.collection("published"),
        events: manager.events(),
    };
    manager
        .add("published", publisher)
        .on_each::<App>()
        .on_each::<ServiceName>()
        .on::<Service>(|_, service| Vec::from_iter(members::owner_key::<App>(&service.metadata)))
        .on::<EndpointSlice>(|_, slice| Vec::from_iter(members::owner_key::<App>(&slice.metadata)));
}

/// With the number that the Machines have.
fn endpoint_port(published: &Published) -> EndpointPort {
    let (protocol, word) = match published.protocol.unwrap_or_default() {
        Transport::Tcp => (Protocol::Tcp, "tcp"),
        Transport::Udp => (Protocol::Udp, "udp"),
    };
    EndpointPort {
        name: format!("{word}-{}", published.port),
        protocol,
        port: published.target_port.unwrap_or(published.port),
        app_protocol: None,
    }
}

impl Controller for Publisher {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(app) = self.apps.get_lasting(&key) else { return Ok(Next::OnChange) };
        let own = Key::new(&key.namespace, &name::derive(&key.name, "published"));
        if app.spec.publish.is_empty() {
            remove(&self.services, &own, &app).await?;
            remove(&self.slices, &own, &app).await?;
            return Ok(Next::OnChange);
        }
        match self.publish(&app, &own).await {
            Err(Error::Api(refusal)) if matches!(refusal.code, 403 | 422) || refusal.is_already_exists() => {
                self.events.warning(app.object_ref(&()), "NotPublished", refusal.message);
                Ok(Next::After(REFUSED_RETRY))
            }
            published => Ok(published.map(|()| Next::OnChange)?),
        }
    }
}

impl Publisher {
    async fn publish(&self, app: &App, own: &Key) -> Result<()> {
        let ports = Vec::from_iter(app.spec.publish.iter().map(endpoint_port));
        let service_ports = ports.iter().zip(&app.spec.publish).map(
            |(port, published)| json!({"name": port.name, "protocol": port.protocol, "port": published.port}),
        );
        let spec = json!({"type": "LoadBalancer", "ports": Vec::from_iter(service_ports)});
        // A port's name says its protocol and its number.
        let has_the_ports = |service: &Service| {
            service.spec.ports.iter().map(|port| &port.name).eq(ports.iter().map(|port| &port.name))
        };
        ensure(&self.services, own, app, json!({"spec": spec}), has_the_ports).await?;

        let addresses = self.names.get(&Key::of(&app.metadata)).map(|name| name.spec.addresses.clone());
        let endpoint = |address| Endpoint { addresses: vec![address], ..Default::default() };
        let endpoints = Vec::from_iter(addresses.into_iter().flatten().map(endpoint));
        let slice = json!({
            "metadata": {"labels": {SERVICE_NAME: own.name}},
            "addressType": "IPv4",
            "ports": ports,
            "endpoints": endpoints,
        });
        ensure(&self.slices, own, app, slice, |slice| slice.ports == ports && slice.endpoints == endpoints)
            .await
    }
}

async fn ensure<K: Member>(
    all: &Collection<K>,
    own: &Key,
    app: &App,
    mut content: Value,
    is_current: impl Fn(&K) -> bool,
) -> Result<()> {
    match all.get(own).filter(|stored| is_owned_by(stored.meta(), &app.metadata)) {
        Some(stored) if is_current(&stored) => Ok(()),
        Some(stored) => all.merge(stored.meta(), content).await.map(drop),
        None => {
            content["metadata"]["name"] = own.name.as_str().into();
            content["metadata"]["ownerReferences"] = json!([members::reference_to(app)]);
            all.create_from(&app.namespace().unwrap_or_default(), &content).await.map(drop)
        }
    }
}

async fn remove<K: Member>(all: &Collection<K>, own: &Key, app: &App) -> Result<()> {
    match all.get(own).filter(|stored| is_owned_by(stored.meta(), &app.metadata)) {
        Some(stored) => all.delete(stored.meta()).await,
        None => Ok(()),
    }
}
