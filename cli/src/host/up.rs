//! `hearth up`: the API server, the controllers and a node agent in one process, and the edge in another.

use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;

use anyhow::Result;
use hearth_agent::rootless::Holder;
use hearth_edge::process::{Clients, Edge};
use hearth_server::Identity;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::agent::Agent;
use super::data::{Lock, agent_folder, as_flag, quoted};
use super::detach;
use super::front_door::FrontDoor;
use super::inside::Inside;
use super::remembered::Flags;
use super::server::{ControlPlane, Server};
use crate::listen::bind;
use crate::output::{event, say};
use crate::signals::StopSignals;

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    front_door: FrontDoor,
    #[command(flatten)]
    agent: Agent,
    /// Return once Hearth is ready, and leave it running with its log in the data folder
    #[arg(long, env = "HEARTH_DETACH", value_parser = clap::builder::BoolishValueParser::new())]
    detach: bool,
    #[arg(long = detach::CHILD_FLAG, hide = true)]
    is_detached: bool,
    #[arg(skip)]
    pub flags: Flags,
}

impl Up {
    pub fn data_folder(&self) -> std::path::PathBuf {
        self.server.data.path()
    }

    pub fn should_detach(&self) -> bool {
        self.detach && !self.is_detached
    }

    pub fn detach(&self) -> Result<Value> {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).arg(format!("--{}", detach::CHILD_FLAG));
        detach::spawn(&self.server.data.ensure()?, command)
    }

    /// What to do with the error that it ends with, beside printing it.
    pub fn on_failure(&self) -> fn(&anyhow::Error) {
        if self.is_detached { detach::tell_parent } else { |_| {} }
    }

    /// For an ordinary user, joins the namespace in which that user is root. The process must have one thread.
    pub fn become_root(&self) -> Result<Option<Holder>> {
        let folder = self.server.data.ensure()?;
        // Before the holder is looked for, so that two `up` cannot each start one.
        Lock::hold_until_exit(&folder)?;
        (!rustix::process::geteuid().is_root())
            .then(|| Holder::join(&agent_folder(&folder), true))
            .transpose()
    }

    pub async fn run(mut self, holder: Option<Holder>) -> Result<Value> {
        let holder_pid = holder.as_ref().map(Holder::pid);
        let inside = Inside::start(holder)?;
        let mut stop = StopSignals::listen()?;
        self.server.local_git.get_or_insert(true);
        let options = self.front_door.options()?;
        let claim = self.server.claim().await?;
        let folder = claim.folder.clone();
        let mut edge = Edge::find(&folder, agent_folder(&folder), holder_pid)?;
        let plain = self.server.gateway;
        let gateway_address =
            edge.add_listener(plain, async || bind(plain, "the gateway", "--gateway").await).await?;
        let mut tls_port = None;
        if let Some(tls) = self.server.gateway_tls {
            let bound =
                edge.add_listener(tls, async || bind(tls, "the gateway", "--gateway-tls").await).await?;
            tls_port = Some(bound.port());
        }
        let calls = bind((self.server.advertise(), 0).into(), "the node agent", "--advertise").await?;
        let mut plane = self.server.start(claim, gateway_address.port(), tls_port).await?;
        plane.metrics.lock().register_collector(Box::new(edge.metrics()));

        let config = self.agent.config(
            &folder,
            self.server.advertise(),
            vec![plane.url.clone()],
            self.server.cluster_cidr.clone(),
            plane.metrics.clone(),
        )?;
        let client = plane.server.client(Identity::Node(config.name.clone()));
        let namesake = kube::Api::<hearth_types::Host>::all(client.kube()).get_opt(&config.name).await?;
        let has_joined = namesake.is_some_and(|host| {
            kube::ResourceExt::annotations(&host)
                .contains_key(&hearth_types::fleet::Role::Node.key_annotation())
        });
        anyhow::ensure!(!has_joined, "the name {} is another host's; choose one with --name", config.name);
        let credentials = plane
            .keys
            .authority
            .for_server(vec![hearth_proto::agent_name(&config.name)], self.server.certificate_lifetime)?;
        let clients = Clients {
            host: config.name.clone(),
            node: client.clone(),
            gateway: Some(plane.server.client(Identity::Part("gateway"))),
        };
        edge.start(clients, Some((plane.site.clone(), options))).await?;
        let mut edge = pin!(edge.supervise(config.own_address.subscribe()));
        let (registered, mut registration) = tokio::sync::mpsc::channel(1);
        let agent =
            hearth_agent::run(config, client, calls, credentials, move || _ = registered.try_send(()));
        let mut agent = AbortOnDropHandle::new(inside.handle().spawn(agent));
        let registering = crate::output::notice("Setting up this host, and taking over its machines");
        loop {
            tokio::select! {
                Some(()) = registration.recv() => {
                    registering.finish();
                    super::shutdown::stop_machines_at_shutdown(&folder);
                    plane.server.mark_ready();
                    self.greet(&plane, &folder, gateway_address)?;
                }
                result = &mut agent => return result?.map(|()| Value::Null),
                failure = plane.failure() => return Err(failure),
                failure = &mut edge => return Err(failure),
                () = stop.next() => break,
            }
        }
        let flag = as_flag(&folder);
        say(format_args!(
            "\nHearth has stopped. Its machines keep running, and so do the gateway and the name server.\n\
             `hearth up{flag}` takes them over again, and `hearth down{flag}` stops them."
        ))?;
        Ok(json!({}))
    }

    fn greet(&self, plane: &ControlPlane, folder: &Path, gateway: SocketAddr) -> Result<()> {
        say(format_args!(
            "Hearth is up.\n\n  \
               API       {}\n  \
               Gateway   http://{gateway}, for APP.NAMESPACE.{}\n  \
               Data      {}, with objects in {}\n\n\
             Try next, with hearth or kubectl:\n\n  \
               {}\n  \
               hearth apply -f manifests/hello.yaml\n  \
               hearth get apps\n",
            plane.url,
            plane.site.domain,
            folder.display(),
            self.server.storage.name(),
            how_to_connect(&plane.kubeconfig),
        ))?;
        event(
            "ready",
            json!({"api": plane.url, "gateway": format!("http://{gateway}"), "kubeconfig": plane.kubeconfig}),
        )?;
        if self.is_detached {
            self.flags.remember(folder);
            say(format_args!(
                "It runs in the background until `hearth down{0}`. `hearth restart{0}` starts it anew.",
                as_flag(folder)
            ))?;
            detach::release_parent()?;
        }
        Ok(())
    }
}

/// Someone who came by sudo cannot read root's kubeconfig, and is told how to take a copy.
fn how_to_connect(kubeconfig: &Path) -> String {
    if std::env::var_os("SUDO_USER").is_none_or(|user| user == "root")
        || hearth_agent::rootless::is_rootless()
    {
        return format!("export KUBECONFIG={}", quoted(kubeconfig));
    }
    format!(
        "export KUBECONFIG=~/.local/share/hearth/kubeconfig\n  \
         sudo cat {} | install -D -m 600 /dev/stdin \"$KUBECONFIG\"",
        quoted(kubeconfig)
    )
}
