//! Finds the cluster to talk to. It only reads kubeconfigs, and never looks at `~/.kube/config` unasked.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use hearth_types::name;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;

use crate::host::DataFolder;
use crate::output::Coded;

static LEADING: OnceLock<Leading> = OnceLock::new();

// What may also stand before the command, as with kubectl.
#[derive(clap::Args)]
pub struct Leading {
    /// The kubeconfig to use [default: $KUBECONFIG, or else the one in the data folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Leading {
    pub fn put_in_force(self) {
        LEADING.get_or_init(|| self);
    }
}

#[derive(clap::Args)]
pub struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, or else the one in the data folder]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub data: DataFolder,
    /// The namespace to work in [default: the kubeconfig's]
    #[arg(short, long, value_parser = |text: &str| name::dns_label(text).map(|()| text.to_owned()))]
    pub namespace: Option<String>,
    /// How long work inside a Machine goes on trying after the connection has been lost
    #[arg(long, env = "HEARTH_PATIENCE", value_name = "DURATION", default_value = "10m")]
    patience: hearth_types::Duration,
}

pub struct Cluster {
    pub client: Client,
    pub hearth: hearth_client::Client,
    pub namespace: String,
    /// The URL of the first server.
    pub server: String,
}

impl Connection {
    pub async fn open(&self) -> Result<Cluster> {
        let read = |path: &PathBuf| {
            Kubeconfig::read_from(path)
                .with_context(|| format!("cannot use the kubeconfig {}", path.display()))
        };
        let kubeconfig = match self.kubeconfig.as_ref().or_else(|| LEADING.get()?.kubeconfig.as_ref()) {
            Some(path) => read(path)?,
            None => match (
                Kubeconfig::from_env().context("cannot use $KUBECONFIG")?,
                self.data.path().join("kubeconfig"),
            ) {
                (Some(kubeconfig), _) => kubeconfig,
                (None, path) if path.try_exists().unwrap_or(true) => read(&path)?,
                (None, path) => bail!(Coded(
                    "no_cluster",
                    format!(
                        "there is no {}; start Hearth with `hearth up`, or name a cluster with --kubeconfig",
                        path.display()
                    )
                )),
            },
        };
        let others = hearth_client::servers::listed_in(&kubeconfig);
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .context("cannot use the kubeconfig")?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let hearth = hearth_client::Client::over(hearth_client::servers::Servers::new(config, &others)?);
        let hearth = super::obstacles::reporting(hearth, &namespace).with_patience(self.patience.get());
        Ok(Cluster { client: hearth.kube(), hearth, namespace, server })
    }
}

impl Cluster {
    pub async fn get(&self, url: &str, accept: &str) -> kube::Result<Value> {
        let request = http::Request::get(url).header(http::header::ACCEPT, accept).body(Vec::new());
        self.client.request(request.map_err(kube::Error::HttpError)?).await
    }
}
