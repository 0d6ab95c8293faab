//! `hearth kubeconfig`.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hearth_server::Keys;
use hearth_types::labels::DEFAULT_NAMESPACE;
use hearth_types::manifest::to_yaml;
use serde_json::{Value, json};

use super::data::DataFolder;
use crate::flags::length;
use crate::output::say;

#[derive(clap::Args)]
pub struct Kubeconfig {
    /// The name by which RoleBindings know the user
    #[arg(value_parser = subject)]
    user: String,
    /// The groups that the user is in
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', value_parser = subject)]
    group: Vec<String>,
    /// How long its certificate lasts
    #[arg(long = "for", value_name = "DURATION", default_value = "720h", value_parser = length)]
    lifetime: Duration,
    /// The namespace that the user works in
    #[arg(short, long, default_value = DEFAULT_NAMESPACE)]
    namespace: String,
    /// Where the user reaches the API server [default: as this computer does]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    #[command(flatten)]
    data: DataFolder,
}

fn subject(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_control) {
        Err("must be printable text")
    } else {
        Ok(text.into())
    }
}

impl Kubeconfig {
    pub fn run(self) -> Result<Value> {
        let folder = self.data.path();
        let own = kube::config::Kubeconfig::read_from(folder.join("kubeconfig")).with_context(|| {
            format!("this needs the keys of a server, and {} has none that can be read", folder.display())
        })?;
        let others = if self.server.is_some() { Vec::new() } else { hearth_client::servers::listed_in(&own) };
        let url = self
            .server
            .or_else(|| own.clusters.first()?.cluster.as_ref()?.server.clone())
            .context("name the server with --server")?;
        let keys = Keys::open(&folder)?;
        let issued = keys.authority.for_user(&self.user, &self.group, self.lifetime)?;
        let [certificate, key] = [issued.certificate, issued.key].map(|pem| BASE64_STANDARD.encode(pem));
        let config = keys.kubeconfig(
            &url,
            &others,
            &self.user,
            &self.namespace,
            &json!({"client-certificate-data": certificate, "client-key-data": key}),
        );
        say(to_yaml(&config).trim_end())?;
        Ok(config)
    }
}
