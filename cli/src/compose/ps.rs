//! `hearth compose ps`.

use std::collections::BTreeSet;

use anyhow::Result;
use hearth_types::kubernetes::container::BUILT_IMAGE_PREFIX;
use hearth_types::kubernetes::service::ServiceKind;
use hearth_types::kubernetes::{Pod, Service};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::progress::hindrance;
use super::source::Source;
use super::stack::{Stack, is_replica, main_status, service_of};
use crate::images::abbreviated;
use crate::objects::Connection;
use crate::output::{say, table};

#[derive(clap::Args)]
pub struct Ps {
    /// Only these
    #[arg(value_name = "SERVICE")]
    services: Vec<String>,
    /// Also those that have ended, and those of `run`
    #[arg(short, long)]
    all: bool,
    /// Print only the Pods' names
    #[arg(short, long)]
    quiet: bool,
    /// Print only the services' names
    #[arg(long = "services", conflicts_with = "quiet")]
    lists_services: bool,
    /// With json, each is a line
    #[arg(long, value_parser = ["table", "json"], default_value = "table")]
    format: String,
}

impl Ps {
    pub async fn run(&self, source: &Source, connection: &Connection) -> Result<Value> {
        let stack = Stack::open(source.name()?, connection).await?;
        let mut pods = stack.pods(&self.services).await?;
        pods.retain(|pod| self.all || (is_replica(pod) && !pod.is_finished() && !pod.is_deleting()));
        let fronts = stack.list::<Service>().await?;
        let rows = Vec::from_iter(pods.iter().map(|pod| row(pod, &fronts)));
        let cell = |row: &Value, column: &str| row[column].as_str().unwrap_or_default().to_owned();
        if self.quiet || self.lists_services {
            let column = if self.quiet { "Name" } else { "Service" };
            BTreeSet::from_iter(rows.iter().map(|row| cell(row, column))).iter().try_for_each(say)?;
        } else if self.format == "json" {
            rows.iter().try_for_each(say)?;
        } else {
            let columns = ["Name", "Image", "Service", "Status", "Ports"];
            let lines = rows.iter().map(|row| columns.map(|column| cell(row, column)).into());
            table([columns.map(str::to_uppercase).into()].into_iter().chain(lines))?;
        }
        Ok(json!({"project": stack.project, "namespace": stack.cluster.namespace, "pods": rows}))
    }
}

/// With the names and the words that Docker has.
fn row(pod: &Pod, fronts: &[Service]) -> Value {
    let main = pod.spec.containers.first().cloned().unwrap_or_default();
    let status = main_status(pod).cloned().unwrap_or_default();
    let health = match main.readiness_probe {
        Some(_) if status.state.running.is_some() && status.ready => "healthy",
        Some(_) if status.state.running.is_some() => "unhealthy",
        _ => "",
    };
    let code = status
        .state
        .terminated
        .as_ref()
        .or(status.last_state.terminated.as_ref())
        .map(|ended| ended.exit_code);
    let (state, words) = match code {
        _ if pod.is_deleting() => ("removing", "Stopping".into()),
        _ if status.state.running.is_some() && health.is_empty() => ("running", "Up".into()),
        _ if status.state.running.is_some() => ("running", format!("Up ({health})")),
        _ if pod.is_finished() => ("exited", format!("Exited ({})", code.unwrap_or(1))),
        Some(code) => ("restarting", format!("Restarting ({code})")),
        None => ("created", format!("Created: {}", hindrance(pod))),
    };
    json!({
        "Name": pod.name_any(),
        "Service": service_of(&pod.metadata),
        "Image": main.image.strip_prefix(BUILT_IMAGE_PREFIX).map_or(main.image.clone(), abbreviated),
        "State": state,
        "Health": health,
        "Status": words,
        "ExitCode": code.unwrap_or_default(),
        "Ports": ports(pod, fronts).join(", "),
    })
}

fn ports(pod: &Pod, fronts: &[Service]) -> Vec<String> {
    let mut shown = Vec::new();
    for front in fronts
        .iter()
        .filter(|front| is_replica(pod) && service_of(&front.metadata) == service_of(&pod.metadata))
    {
        let address = if front.spec.load_balancer_source_ranges.is_empty() { "0.0.0.0" } else { "127.0.0.1" };
        for port in &front.spec.ports {
            let outer =
                if front.spec.kind == ServiceKind::LoadBalancer { Some(port.port) } else { port.node_port };
            if let Some((outer, inner)) = outer.zip(pod.spec.port_number(&port.target_port, port.protocol)) {
                shown.push(format!("{address}:{outer}->{inner}/{}", port.protocol.name()));
            }
        }
    }
    shown
}
