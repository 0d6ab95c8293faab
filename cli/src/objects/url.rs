//! `hearth url`.

use anyhow::{Result, bail};
use hearth_manifests::check_name;
use hearth_types::labels::TOKEN_ROTATED_AT;
use hearth_types::machine::{Auth, Exposure};
use hearth_types::{App, Machine};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::Patch;
use serde_json::{Value, json};

use super::connection::Connection;
use crate::output::{Coded, say, usage};

#[derive(clap::Args)]
pub struct Url {
    /// NAME, machine/NAME or app/NAME
    name: String,
    /// Print a token that works for only this long
    #[arg(long = "for", value_name = "DURATION", value_parser = crate::flags::length)]
    lifetime: Option<std::time::Duration>,
    /// Print the URL of this port of a Machine, and expose it first if it is not
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Give it a new token first. Every earlier one stops working
    #[arg(long)]
    rotate: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Url {
    pub async fn run(self) -> Result<Value> {
        let (kind, name) = self.name.split_once('/').unwrap_or(("", &self.name));
        check_name(name)?;
        let cluster = self.connection.open().await?;
        let client = &cluster.hearth;
        let namespace = &cluster.namespace;
        let apps = client.api::<App>(namespace);
        let machines = client.api::<Machine>(namespace);
        let is_app = match kind.trim_end_matches(".hearth.dev").trim_end_matches('s') {
            "" => machines.get_opt(name).await?.is_none() && apps.get_opt(name).await?.is_some(),
            "app" => true,
            "machine" => false,
            other => return Err(usage(format_args!("only Machines and Apps have URLs, and not {other}"))),
        };
        if self.rotate {
            let patch = Patch::Merge(
                json!({"metadata": {"annotations": {TOKEN_ROTATED_AT: Timestamp::now().to_string()}}}),
            );
            if is_app {
                apps.patch(name, &Default::default(), &patch).await?;
            } else {
                machines.patch(name, &Default::default(), &patch).await?;
            }
        }
        if is_app && self.port.is_some() {
            return Err(usage("--port is for Machines; an App has one URL"));
        }
        let (auth, preview, field) = if is_app {
            let auth = apps.get(name).await?.spec.expose.map(|expose| expose.auth.unwrap_or(Auth::None));
            (auth, client.app_preview(namespace, name).await?, "expose")
        } else {
            let exposure = exposing(&machines, name, self.port).await?;
            let guest = client.guest(namespace, name);
            let mut preview = guest.preview().await?;
            let listed = preview.urls.clone();
            let url_of = |port: u16| match exposure.ports.iter().position(|listed| *listed == port) {
                Some(place) => listed.get(place).cloned(),
                None => Some(preview.any_port_url.replacen("PORT", &port.to_string(), 1)),
            };
            if let Some(port) = self.port {
                preview.urls = Vec::from_iter(url_of(port));
            } else if exposure.any_port && listed.is_empty() {
                preview.urls = guest.listening_ports().await?.into_iter().filter_map(url_of).collect();
                if preview.urls.is_empty() {
                    bail!(Coded(
                        "port_closed",
                        format!("nothing listens in {name}; name a port with --port")
                    ));
                }
            }
            (exposure.auth, preview, "expose.ports, or use --port")
        };
        if preview.urls.is_empty() {
            bail!(Coded("not_exposed", format!("{name} exposes no port; set its spec.{field}")));
        }
        let token = match self.lifetime {
            _ if auth == Some(Auth::None) => None,
            Some(lifetime) => Some(hearth_types::preview::expiring(&preview.token, lifetime)),
            None => Some(preview.token),
        };
        if token.is_none() && (self.rotate || self.lifetime.is_some()) {
            bail!(Coded(
                "not_exposed",
                format!("{name} lets in everyone, with no token; set its spec.expose.auth to Token")
            ));
        }
        let query = token.as_ref().map(|token| format!("/?hearth_token={token}")).unwrap_or_default();
        preview.urls.iter().try_for_each(|url| say(format_args!("{url}{query}")))?;
        Ok(json!({"urls": preview.urls, "token": token}))
    }
}

/// What the Machine exposes, once `port` is among it.
async fn exposing(machines: &Api<Machine>, name: &str, port: Option<u16>) -> Result<Exposure> {
    loop {
        let machine = machines.get(name).await?;
        let mut exposure = machine.spec.expose.unwrap_or_default();
        let Some(port) = port.filter(|port| !exposure.any_port && !exposure.ports.contains(port)) else {
            return Ok(exposure);
        };
        exposure.ports.push(port);
        let version = machine.metadata.resource_version;
        let patch =
            json!({"metadata": {"resourceVersion": version}, "spec": {"expose": {"ports": exposure.ports}}});
        match machines.patch(name, &Default::default(), &Patch::Merge(patch)).await {
            Err(error) if hearth_client::write::is_conflict(&error) => {}
            patched => return Ok(patched.map(|_| exposure)?),
        }
    }
}
