//! `hearth exec` and `hearth attach`.

use std::io::{self, Write};

use anyhow::Result;
use hearth_client::guest::{self, Guest, NameOrId, Poll, Start};
use hearth_types::{Duration, Quantity};
use serde_json::json;

use super::session::{self, Session};
use super::{Named, terminal};
use crate::objects::{Cluster, standstill};
use crate::output::{self, Coded, Done, say, table, usage};

// How to run a command. `run` takes these too.
#[derive(clap::Args)]
pub struct Options {
    /// Pass standard input on
    #[arg(short, long)]
    pub interactive: bool,
    /// Give it a terminal; with -i, keys go to it as they are typed
    #[arg(short, long)]
    pub tty: bool,
    /// Kill it after this long, such as 90s, and exit with 124
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Duration>,
    /// Set a variable; with only a name, to its value here
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// The folder to run in
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// Who runs it: NAME or UID, with an optional :GROUP
    #[arg(short, long)]
    user: Option<String>,
    /// How much output to keep for a reader that comes back [default: 64Mi]
    #[arg(long, value_name = "QUANTITY")]
    replay_bytes: Option<Quantity>,
    /// The program and its arguments, after --
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) => Ok((name.into(), value.into())),
        None => Ok((text.into(), std::env::var(text).map_err(|_| format!("{text} is not set here"))?)),
    }
}

impl Options {
    pub fn request(&self) -> Start {
        Start {
            command: self.command.clone(),
            cwd: self.workdir.clone(),
            env: self.env.iter().cloned().collect(),
            user: self.user.clone().map(NameOrId::Name),
            timeout_sec: self.timeout.as_ref().map(|timeout| timeout.get().as_secs_f64()),
            stdin: self.interactive,
            replay_bytes: self.replay_bytes.as_ref().map(Quantity::bytes),
            tty: self.tty.then(terminal::size),
            ..Default::default()
        }
    }

    pub fn session(&self, exec: guest::Exec) -> Session {
        Session { exec, offset: 0, input: self.interactive.then_some(0), has_terminal: self.tty }
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true).args(["command", "list", "poll", "ack", "kill", "stdin"]))]
pub struct Exec {
    #[command(flatten)]
    machine: Named,
    /// Its ID. A second start with the same ID starts nothing, and the result is kept until --ack
    #[arg(long)]
    id: Option<String>,
    /// Print its ID, and leave it running
    #[arg(short, long)]
    detach: bool,
    /// Do not let it keep the Machine from being suspended for idleness
    #[arg(long)]
    background: bool,
    /// List the commands that the Machine knows
    #[arg(long, help_heading = "Earlier commands")]
    list: bool,
    /// Show how --id is doing and, once it has ended, the start of its output
    #[arg(long, requires = "id", help_heading = "Earlier commands")]
    poll: bool,
    /// Like --poll, and then free its result
    #[arg(long, requires = "id", help_heading = "Earlier commands")]
    ack: bool,
    /// Send --id SIGTERM, and SIGKILL 10 s later
    #[arg(long, requires = "id", help_heading = "Earlier commands")]
    kill: bool,
    /// Send standard input to --id, which was started with -i
    #[arg(long, requires = "id", help_heading = "Earlier commands")]
    stdin: bool,
    /// With --stdin, close its input afterwards
    #[arg(long, requires = "stdin", help_heading = "Earlier commands")]
    eof: bool,
    #[command(flatten)]
    options: Options,
}

impl Exec {
    pub async fn run(self) -> Result<Done> {
        let cluster = self.machine.connection.open().await?;
        let machine = self.machine.name.machine(&cluster).await?;
        let guest = cluster.hearth.guest(&cluster.namespace, &machine);
        let exec = guest.exec(self.id.as_deref().unwrap_or_default());
        match self {
            Self { list: true, .. } => list(&guest).await,
            Self { poll: true, .. } => show(&exec.poll().await?),
            Self { ack: true, .. } => show(&exec.ack().await?),
            Self { kill: true, .. } => {
                let killed = exec.kill().await?;
                say(if killed { "It has been told to stop." } else { "It had ended already." })?;
                Ok(json!({"exec_id": exec.id(), "killed": killed}).into())
            }
            Self { stdin: true, eof, .. } => {
                let _sending =
                    output::notice("Sending standard input, until it ends and the command has taken it");
                let offset = session::send_input(&exec, input_offset(&exec).await?, eof).await?;
                Ok(json!({"exec_id": exec.id(), "stdin_offset": offset, "eof": eof}).into())
            }
            _ => self.start(&cluster, &guest, &machine).await,
        }
    }

    async fn start(&self, cluster: &Cluster, guest: &Guest, machine: &str) -> Result<Done> {
        let request = Start {
            exec_id: self.id.clone().unwrap_or_default(),
            background: self.background,
            ..self.options.request()
        };
        let exec = guest.start(request).await?;
        if self.detach {
            say(exec.id())?;
            return Ok(json!({"exec_id": exec.id()}).into());
        }
        output::event("started", json!({"exec_id": exec.id()}))?;
        let done = follow(cluster, &self.options.session(exec.clone()), machine).await?;
        if self.id.is_none() {
            // Nobody else knows its ID. If this fails, the result only takes up room for a while.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(2), exec.discard()).await;
        }
        Ok(done)
    }
}

async fn follow(cluster: &Cluster, session: &Session, machine: &str) -> Result<Done> {
    tokio::select! {
        done = session.run() => done,
        never = standstill::explain(cluster, machine) => match never {},
        left = session.until_left() => {
            left?;
            Err(Coded("interrupted", format!("the command goes on; `hearth attach {machine} {}` follows it again", session.exec.id())).into())
        }
    }
}

async fn input_offset(exec: &guest::Exec) -> Result<u64> {
    exec.summary()
        .await?
        .stdin_offset
        .ok_or_else(|| Coded("stdin_not_requested", "the command was started without -i".into()).into())
}

async fn list(guest: &Guest) -> Result<Done> {
    let execs = guest.execs().await?;
    let row = |exec: &guest::Summary| {
        vec![
            exec.exec_id.clone(),
            format!("{:?}", exec.phase),
            exec.offset.to_string(),
            exec.command.join(" "),
        ]
    };
    table(
        std::iter::once(["ID", "PHASE", "BYTES", "COMMAND"].map(String::from).into())
            .chain(execs.iter().map(row)),
    )?;
    Ok(json!({"execs": execs}).into())
}

fn show(poll: &Poll) -> Result<Done> {
    match &poll.result {
        _ if output::is_json() => {}
        None => say(format_args!("{:?}", poll.phase))?,
        Some(result) => {
            io::stdout().write_all(result.stdout.as_bytes())?;
            io::stderr().write_all(result.stderr.as_bytes())?;
            let cut = if result.ending.truncated { ", and that was not all of its output" } else { "" };
            output::remark(format_args!("hearth: it ended with {}{cut}", result.ending.code()));
        }
    }
    Ok(json!(poll).into())
}

#[derive(clap::Args)]
pub struct Attach {
    #[command(flatten)]
    machine: Named,
    /// The command's ID [default: the only one that is running]
    id: Option<String>,
    /// Start at this byte of its output; standard output and standard error count together
    #[arg(long, default_value_t = 0)]
    offset: u64,
    /// Pass standard input on
    #[arg(short, long)]
    interactive: bool,
}

impl Attach {
    pub async fn run(self) -> Result<Done> {
        let cluster = self.machine.connection.open().await?;
        let machine = self.machine.name.machine(&cluster).await?;
        let guest = cluster.hearth.guest(&cluster.namespace, &machine);
        let summary = match &self.id {
            Some(id) => guest.exec(id).summary().await?,
            None => {
                let running: Vec<_> = guest
                    .execs()
                    .await?
                    .into_iter()
                    .filter(|exec| exec.phase == guest::Phase::Running)
                    .collect();
                let [only] = running.try_into().map_err(|all: Vec<_>| {
                    usage(format_args!("{} commands are running; name one by its ID", all.len()))
                })?;
                only
            }
        };
        let exec = guest.exec(&summary.exec_id);
        let input = if self.interactive { Some(input_offset(&exec).await?) } else { None };
        if summary.tty && self.interactive {
            let _ = exec.resize(terminal::size()).await;
        }
        follow(&cluster, &Session { exec, offset: self.offset, input, has_terminal: summary.tty }, &machine)
            .await
    }
}
