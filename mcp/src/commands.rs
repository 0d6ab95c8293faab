//! Runs commands, and tells a model how they ended.

use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use hearth_client::guest::{Ending, Event, Exec, Shell, Start};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::excerpt::Excerpt;
use crate::sandboxes::Sandboxes;

const USUAL_TIMEOUT_SECONDS: u32 = 120;
/// How long the output of a command in the background is followed, unless the model says.
const GLANCE_SECONDS: u32 = 1;
const ADVICE: &str = "To see them, send the output to a file, and search or read that.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// The sandbox's name.
    sandbox: String,
    /// A line or a script for the shell.
    command: String,
    /// The folder to run it in.
    cwd: Option<String>,
    /// After this it is killed, with all that it started. The default is 120, and none in the background.
    timeout_seconds: Option<u32>,
    /// Return at once, and leave it running. Use this for servers.
    #[serde(default)]
    background: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The sandbox's name.
    sandbox: String,
    /// What `run_command` gave for a command in the background.
    command_id: String,
    /// How long to wait for it to end. The default is 1.
    wait_seconds: Option<u32>,
    /// Kill it first, with all that it started.
    #[serde(default)]
    kill: bool,
}

/// What a command has printed, and whether it has failed.
pub struct Report {
    pub text: String,
    pub has_failed: bool,
}

impl Sandboxes {
    pub(crate) async fn run(&self, request: Run, cancelled: CancellationToken) -> Result<Report> {
        let usual_timeout = (!request.background).then_some(USUAL_TIMEOUT_SECONDS);
        let start = Start {
            command: vec![request.command],
            shell: Shell::Flag(true),
            cwd: request.cwd,
            timeout_sec: request.timeout_seconds.or(usual_timeout).map(f64::from),
            background: request.background,
            ..Default::default()
        };
        let exec = self.guest(&request.sandbox).await?.start(start).await?;
        if request.background {
            return follow(&exec, Duration::from_secs(GLANCE_SECONDS.into())).await;
        }
        let Some(report) = cancelled.run_until_cancelled(follow(&exec, Duration::MAX)).await else {
            exec.kill().await?;
            anyhow::bail!("the call was cancelled, and the command killed");
        };
        exec.discard().await?;
        report
    }

    pub(crate) async fn check(&self, request: Check) -> Result<Report> {
        let exec = self.guest(&request.sandbox).await?.exec(&request.command_id);
        if request.kill {
            exec.kill().await?;
        }
        follow(&exec, Duration::from_secs(request.wait_seconds.unwrap_or(GLANCE_SECONDS).max(1).into())).await
    }
}

async fn follow(exec: &Exec, patience: Duration) -> Result<Report> {
    let mut excerpt = Excerpt::default();
    let mut events = exec.attach(0);
    let until_exit = async {
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Output { bytes, .. } => excerpt.push(&bytes),
                Event::Gap(gap) => excerpt.skip(gap.to - gap.from),
                Event::Exit(exit) => return Ok(exit.ending),
            }
        }
        anyhow::bail!("the output ended without an exit")
    };
    let ending = timeout(patience, until_exit).await.ok().transpose()?;
    let last_line = ending.map_or_else(|| format!("still running, with command_id {}", exec.id()), describe);
    let output = excerpt.into_text(ADVICE);
    let separator = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
    Ok(Report {
        text: format!("{output}{separator}[{last_line}]"),
        has_failed: ending.is_some_and(|ending| ending.code() != 0),
    })
}

fn describe(ending: Ending) -> String {
    let why = match ending {
        Ending { timed_out: true, .. } => ": it was killed at its timeout",
        Ending { out_of_memory: true, .. } => ": the sandbox ran out of memory, and a process was killed",
        _ => "",
    };
    format!("exit code {}{why}", ending.code())
}
