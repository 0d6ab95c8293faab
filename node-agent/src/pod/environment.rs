//! The variables of one container of a Pod.

use anyhow::{Result, anyhow};
use hearth_client::inputs::{Data, Kind, Source};
use hearth_types::kubernetes::Service;
use hearth_types::kubernetes::container::{Container, KeyRef, ValueSource};
use hearth_types::kubernetes::service::{API_ADDRESS, API_SERVICE};
use kube::ResourceExt;

use super::context::Context;
use super::downward;
use super::sources::{self, Known};
use crate::variables::{Scope, Variables};

/// Each source is read once, so that its keys fit together.
struct Reader<'a> {
    context: &'a Context,
    known: Known,
}

pub async fn scope(context: &Context, container: &Container) -> Result<Scope> {
    let mut reader = Reader { context, known: Known::new() };
    let mut scope = Scope::default();
    if context.spec.enable_service_links != Some(false) {
        for service in context.node.network.services_in(&context.namespace) {
            link_service(&service, &mut scope.variables);
        }
    }
    link(API_SERVICE, API_ADDRESS, &[("https", "tcp", 443)], &mut scope.variables);
    for from in &container.env_from {
        for (kind, source) in [(Kind::ConfigMap, &from.config_map_ref), (Kind::Secret, &from.secret_ref)] {
            let Some(source) = source else { continue };
            for (key, value) in
                reader.read((kind, source.name.clone()), source.optional).await?.into_iter().flatten()
            {
                scope
                    .variables
                    .insert(format!("{}{key}", from.prefix), String::from_utf8_lossy(value).into());
            }
        }
    }
    for variable in &container.env {
        let value = match &variable.value_from {
            Some(source) => reader.value_of(source, &container.name).await?,
            None => Some(scope.expand(&variable.value)),
        };
        scope.variables.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(scope)
}

impl Reader<'_> {
    async fn read(&mut self, source: Source, is_optional: bool) -> Result<Option<&Data>> {
        if !self.known.contains_key(&source) {
            self.known.insert(source.clone(), sources::fetch(self.context, &source).await?);
        }
        match self.known.get(&source).and_then(Option::as_ref) {
            None if !is_optional => Err(sources::missing(&source)),
            found => Ok(found),
        }
    }

    async fn key(&mut self, kind: Kind, KeyRef { name, key, optional }: &KeyRef) -> Result<Option<String>> {
        match self.read((kind, name.clone()), *optional).await?.and_then(|data| data.get(key)) {
            None if !optional => Err(anyhow!("couldn't find key {key} in {kind:?} {name}")),
            found => Ok(found.map(|value| String::from_utf8_lossy(value).into())),
        }
    }

    async fn value_of(&mut self, source: &ValueSource, container: &str) -> Result<Option<String>> {
        match source {
            ValueSource { secret_key_ref: Some(key), .. } => self.key(Kind::Secret, key).await,
            ValueSource { config_map_key_ref: Some(key), .. } => self.key(Kind::ConfigMap, key).await,
            ValueSource { field_ref: Some(field), .. } => Ok(Some(downward::field(self.context, field))),
            ValueSource { resource_field_ref: resource, .. } => {
                Ok(resource.as_ref().map(|resource| downward::resource(self.context, resource, container)))
            }
        }
    }
}

fn link_service(service: &Service, variables: &mut Variables) {
    let ports = Vec::from_iter(
        service.spec.ports.iter().map(|port| (port.name.as_str(), port.protocol.name(), port.port)),
    );
    if let Some(address) = service.spec.address() {
        link(&service.name_any(), address, &ports, variables);
    }
}

/// Kubernetes' variables for a Service, and those of Docker's links. Each port is its name, its protocol and its number.
fn link(service: &str, address: std::net::Ipv4Addr, ports: &[(&str, &str, u16)], variables: &mut Variables) {
    let mut set = |name: String, value: String| {
        variables.insert(format!("{service}_{name}").to_ascii_uppercase().replace('-', "_"), value);
    };
    set("SERVICE_HOST".into(), address.to_string());
    for (index, (name, protocol, port)) in ports.iter().enumerate() {
        let url = format!("{protocol}://{address}:{port}");
        if index == 0 {
            set("SERVICE_PORT".into(), port.to_string());
            set("PORT".into(), url.clone());
        }
        if !name.is_empty() {
            set(format!("SERVICE_PORT_{name}"), port.to_string());
        }
        set(format!("PORT_{port}_{protocol}"), url);
        set(format!("PORT_{port}_{protocol}_PROTO"), (*protocol).into());
        set(format!("PORT_{port}_{protocol}_PORT"), port.to_string());
        set(format!("PORT_{port}_{protocol}_ADDR"), address.to_string());
    }
}
