//! `hearth task run`.

use anyhow::{Result, bail};
use hearth_client::write;
use hearth_types::condition::Standing;
use hearth_types::task::Phase;
use hearth_types::{Task, labels, name};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::objects::{Connection, Relay};
use crate::output::{self, Coded, remark};

#[derive(clap::Args)]
pub struct Run {
    action: Action,
    /// The Task
    #[arg(value_parser = |text: &str| { let name = text.strip_prefix("task/").unwrap_or(text); name::dns_label(name).map(|()| name.to_owned()) })]
    name: String,
    /// Ask for the run, and do not wait for it
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Run it once more, show what it prints, and fail if it does
    Run,
}

impl Run {
    pub async fn run(self) -> Result<Value> {
        let Action::Run = self.action;
        let cluster = self.connection.open().await?;
        let api = cluster.hearth.api::<Task>(&cluster.namespace);
        let (task, request) = loop {
            let task = api.get(&self.name).await?;
            // A run that has been asked for and has not begun will do for us too.
            if let Some(request) = task.open_request().cloned() {
                break (task, request);
            }
            let request = Timestamp::now().to_string();
            match write::merge(
                &api,
                &task.metadata,
                json!({"metadata": {"annotations": {labels::RUN_REQUEST: request}}}),
            )
            .await
            {
                Err(error) if write::is_conflict(&error) => {}
                task => break (task?, request),
            }
        };
        if self.detach {
            remark(format_args!(
                "A run of {0} has been asked for; `hearth logs task/{0}` shows it",
                self.name
            ));
            return Ok(json!({"request": request}));
        }
        let spinner = output::spinner(format_args!("Running {}", self.name));
        let (mut relay, showing) = Relay::new(&cluster);
        let explain = output::explaining(&spinner);
        let ending = cluster.hearth.until(&task, move |found| {
            let Some(task) = found else {
                return Some(Ok(Err(Coded("not_found", "the Task was deleted".into()))));
            };
            let run = task.runs().iter().find(|run| run.request.as_ref() == Some(&request));
            let outcome = task.outcome()?;
            let created =
                |run: &hearth_types::task::Run| run.machines.len().saturating_sub(run.awaits_machine.into());
            for machine in run.into_iter().flat_map(|run| &run.machines[..created(run)]) {
                relay.add(machine);
            }
            explain(&outcome);
            // Until ours has begun, a failure is an earlier run's.
            let is_stuck = outcome.standing == Standing::Stalled
                && task
                    .runs()
                    .last()
                    .is_none_or(|last| !last.is_over() || last.reason != outcome.reason.as_str());
            match run.filter(|run| run.is_over()) {
                Some(run) => Some(Ok(Ok(run.clone()))),
                None => is_stuck.then(|| {
                    Ok(Err(Coded(
                        "cannot_start",
                        format!("it runs as soon as it can, but {}", outcome.message),
                    )))
                }),
            }
        });
        let run = showing.until(ending, &spinner, |ended| matches!(ended, Ok(Ok(_)))).await??;
        if run.phase != Phase::Succeeded {
            bail!(Coded(
                "task_failed",
                format!("run {} of {} has failed: {}", run.number, self.name, run.message)
            ));
        }
        drop(spinner);
        remark(format_args!("Run {} of {} has succeeded", run.number, self.name));
        Ok(json!(run))
    }
}
