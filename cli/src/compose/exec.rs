//! `hearth compose exec`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use hearth_client::guest::{NameOrId, Start};
use hearth_compose::MAIN;
use kube::ResourceExt;
use serde_json::json;

use super::source::Source;
use super::stack::{Stack, is_replica, is_running, variable};
use crate::objects::Connection;
use crate::output::{Coded, Done};
use crate::sandbox::session::Session;
use crate::sandbox::terminal;

// How to run a command. `run` takes these too.
#[derive(clap::Args)]
pub struct Options {
    /// Leave it running
    #[arg(short, long)]
    pub detach: bool,
    /// Set a variable; with only a name, to its value here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// Who runs it: NAME or UID, with an optional :GROUP
    #[arg(short, long)]
    pub user: Option<String>,
    /// The folder to run in
    #[arg(short, long, value_name = "DIR")]
    pub workdir: Option<String>,
    /// Give it no terminal, also if this is one
    #[arg(short = 'T', long, alias = "no-TTY")]
    no_tty: bool,
    /// Pass standard input on, which is the default
    #[arg(short, long)]
    interactive: bool,
    /// Give it a terminal if this is one, which is the default
    #[arg(short, long)]
    tty: bool,
}

#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    options: Options,
    /// Which of its replicas, from the oldest
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    index: u16,
    /// The service, and then the program and its arguments
    #[arg(required = true, num_args = 2.., trailing_var_arg = true, value_names = ["SERVICE", "COMMAND"])]
    words: Vec<String>,
}

/// The first word, and those after it.
pub fn service_and_command(words: &[String]) -> (&[String], &[String]) {
    let (service, command) = words.split_at(words.len().min(1));
    (service, command.strip_prefix(&["--".to_owned()]).unwrap_or(command))
}

impl Exec {
    pub async fn run(&self, source: &Source, connection: &Connection) -> Result<Done> {
        let (service, command) = service_and_command(&self.words);
        let stack = Stack::open(source.name()?, connection).await?;
        let mut pods = stack.pods(service).await?;
        pods.retain(|pod| is_replica(pod) && is_running(pod) && !pod.is_deleting());
        let missing = || {
            Coded("not_found", format!("{} has {} replicas that are running", service.concat(), pods.len()))
        };
        let pod = pods.get(usize::from(self.index) - 1).ok_or_else(missing)?;
        let start = Start {
            command: command.into(),
            cwd: self.options.workdir.clone(),
            env: self.options.env.iter().cloned().collect(),
            user: self.options.user.clone().map(NameOrId::Name),
            ..Default::default()
        };
        self.options.attend(&stack, &pod.name_any(), start).await
    }
}

impl Options {
    /// Runs a command in a Pod, joined to this process unless it is to be detached.
    pub async fn attend(&self, stack: &Stack, pod: &str, mut start: Start) -> Result<Done> {
        let has_terminal =
            !self.no_tty && !self.detach && io::stdin().is_terminal() && io::stdout().is_terminal();
        start.stdin = !self.detach;
        start.tty = has_terminal.then(terminal::size);
        let exec = stack.cluster.hearth.container(&stack.cluster.namespace, pod, MAIN).start(start).await?;
        if self.detach {
            return Ok(json!({"pod": pod, "exec_id": exec.id()}).into());
        }
        let session = Session { exec: exec.clone(), offset: 0, input: Some(0), has_terminal };
        let done = tokio::select! {
            done = session.run() => done?,
            left = session.until_left() => {
                left?;
                exec.kill().await?;
                return Err(Coded("interrupted", "the command has been told to stop".into()).into());
            }
        };
        // If this fails, the result only takes up room for a while.
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), exec.discard()).await;
        Ok(done)
    }
}
