//! `hearth rollout`.

use anyhow::Result;
use hearth_types::app::Revision;
use hearth_types::machine::MachineTemplate;
use hearth_types::{App, Duration, duration, labels};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::app_name;
use crate::images;
use crate::objects::{Cluster, Connection};
use crate::output::{self, Coded, say, table};

#[derive(clap::Args)]
pub struct Rollout {
    action: Action,
    /// The App
    #[arg(value_parser = app_name)]
    name: String,
    /// For undo: the revision to go back to [default: the last one before this that completed]
    #[arg(long, value_name = "NUMBER")]
    to_revision: Option<u64>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Action {
    /// Wait until the rollout has completed, and fail if it is Stalled
    Status,
    /// List the App's revisions
    History,
    /// Go back to an earlier template, and wait
    Undo,
    /// Replace every Machine with a new one, and wait
    Restart,
}

/// What a revision was in the App's spec.
fn declared(revision: &Revision) -> (MachineTemplate, Option<Duration>) {
    let mut template = revision.template.clone();
    template.annotations.remove(labels::INPUTS);
    (template, revision.suspend_after_idle.clone())
}

impl Rollout {
    pub async fn run(self) -> Result<Value> {
        if self.to_revision.is_some() && self.action != Action::Undo {
            return Err(output::usage("--to-revision goes with undo"));
        }
        let cluster = self.connection.open().await?;
        let api = cluster.hearth.api::<App>(&cluster.namespace);
        let app = loop {
            let mut app = cluster.hearth.until_app(&api.get(&self.name).await?, |_| true).await?;
            match self.action {
                Action::History => return list(app.history()),
                Action::Status => break app,
                Action::Undo => {
                    (app.spec.template, app.spec.suspend_after_idle) = declared(self.earlier(app.history())?);
                }
                Action::Restart => drop(
                    app.spec
                        .template
                        .annotations
                        .insert(labels::RESTARTED_AT.into(), Timestamp::now().to_string()),
                ),
            }
            match api.replace(&self.name, &PostParams::default(), &app).await {
                Err(error) if hearth_client::write::is_conflict(&error) => {}
                replaced => break replaced?,
            }
        };
        wait(&cluster, &app).await
    }

    fn earlier<'a>(&self, history: &'a [Revision]) -> Result<&'a Revision> {
        let before = &history[..history.len().saturating_sub(1)];
        let found = match self.to_revision {
            Some(number) => history.iter().find(|revision| revision.number == number),
            // One that differs only in a Secret's or ConfigMap's data would give what the App has now.
            None => before.iter().rfind(|revision| {
                revision.completed && Some(declared(revision)) != history.last().map(declared)
            }),
        };
        let which = self
            .to_revision
            .map_or("earlier revision that completed".into(), |number| format!("revision {number}"));
        found.ok_or_else(|| {
            Coded("not_found", format!("{0} has no {which}; see `hearth rollout history {0}`", self.name))
                .into()
        })
    }
}

fn list(history: &[Revision]) -> Result<Value> {
    let row = |revision: &Revision| {
        let (spec, age) =
            (&revision.template.spec, duration::age(Timestamp::now().duration_since(revision.started_at.0)));
        let source = spec
            .image
            .clone()
            .or(spec.image_ref.as_deref().map(images::abbreviated))
            .or(spec.snapshot_ref.clone())
            .unwrap_or_default();
        let completed = if revision.completed { "yes" } else { "no" };
        vec![revision.number.to_string(), age, completed.into(), revision.hash.clone(), source]
    };
    table(
        std::iter::once(["REVISION", "AGE", "COMPLETED", "TEMPLATE", "IMAGE"].map(String::from).into())
            .chain(history.iter().map(row)),
    )?;
    Ok(json!({"revisions": history}))
}

async fn wait(cluster: &Cluster, app: &App) -> Result<Value> {
    let spinner = output::spinner(format_args!("Rolling out {}", app.name_any()));
    let app =
        cluster.hearth.until_rolled_out(app, |outcome| spinner.set_message(outcome.message.clone())).await?;
    drop(spinner);
    say(format_args!(
        "{} is rolled out at revision {}",
        app.name_any(),
        app.history().last().map_or(0, |current| current.number)
    ))?;
    Ok(json!(app))
}
