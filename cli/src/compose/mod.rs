//! `hearth compose`, and `apply` and `diff` for a compose file. `hearth-compose` reads and converts the project.

mod build;
mod check;
mod config;
mod down;
mod exec;
mod logs;
mod ports;
mod progress;
mod ps;
mod rollout;
mod run;
mod source;
mod stack;
mod up;
mod upload;

use anyhow::Result;

use self::source::Source;
pub use self::up::{apply, diff};
use crate::objects::Connection;
use crate::output::Done;

// The flags that find the cluster may also follow the subcommand.
#[derive(clap::Args)]
#[command(
    mut_arg("namespace", |arg| arg.global(true).help("The namespace to work in [default: the kubeconfig's or, in place of `default`, the project's name]")),
    mut_arg("kubeconfig", |arg| arg.global(true)),
    mut_arg("data_dir", |arg| arg.global(true))
)]
pub struct Compose {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Build and start the services, or bring them up to date
    Up(up::Up),
    /// Remove the services; their data is kept
    Down(down::Down),
    /// List the services' Pods
    Ps(ps::Ps),
    /// Print the services' output
    Logs(logs::Logs),
    /// Run a command in a service that is running
    Exec(exec::Exec),
    /// Run a command in a new Pod of a service
    Run(run::Run),
    /// Print the project, with its files merged and its variables put in
    Config(config::Config),
    /// Print the objects that the project becomes
    Convert(config::Convert),
}

impl Compose {
    pub fn prints_logs(&self) -> bool {
        matches!(self.verb, Verb::Logs(_))
    }

    pub async fn run(self) -> Result<Done> {
        let Self { source, connection, verb } = &self;
        match verb {
            Verb::Up(up) => up.run(source, connection).await.map(Done::from),
            Verb::Down(down) => down.run(source, connection).await.map(Done::from),
            Verb::Ps(ps) => ps.run(source, connection).await.map(Done::from),
            Verb::Logs(logs) => logs.run(source, connection).await.map(Done::from),
            Verb::Exec(exec) => exec.run(source, connection).await,
            Verb::Run(run) => run.run(source, connection).await,
            Verb::Config(config) => config.run(source).map(Done::from),
            Verb::Convert(convert) => convert.run(source).map(Done::from),
        }
    }
}
