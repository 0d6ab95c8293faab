//! `hearth rollout`.

use anyhow::Result;
use hearth_client::write;
use hearth_types::app::Revision;
use hearth_types::{App, Reason, duration, labels};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{app_name, completion, undo};
use crate::images;
use crate::objects::Connection;
use crate::output::{self, say, table};

const SHORT_COMMIT: usize = 12;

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

impl Rollout {
    pub async fn run(self) -> Result<Value> {
        if self.to_revision.is_some() && self.action != Action::Undo {
            return Err(output::usage("--to-revision goes with undo"));
        }
        let cluster = self.connection.open().await?;
        let api = cluster.hearth.api::<App>(&cluster.namespace);
        let app = loop {
            let _waiting = output::notice("The controllers have not looked at the App yet");
            let app = cluster.hearth.until_app(&api.get(&self.name).await?, |_| true).await?;
            let written = match self.action {
                Action::History => return list(app.history()),
                Action::Status => break app,
                Action::Undo => {
                    let revision = undo::destination(&app, self.to_revision)?;
                    undo::ensure_not_synced(&cluster, &app).await?;
                    go_back(&api, &app, revision).await
                }
                Action::Restart => {
                    let annotations = json!({labels::RESTARTED_AT: Timestamp::now().to_string()});
                    write::merge(
                        &api,
                        &app.metadata,
                        json!({"spec": {"template": {"annotations": annotations}}}),
                    )
                    .await
                }
            };
            match written {
                Err(error) if write::is_conflict(&error) => {}
                written => break written?,
            }
        };

        let spinner = output::spinner(format_args!("Rolling out {}", self.name));
        let found = completion::until_complete(
            &cluster,
            &app,
            output::waiting(&spinner, "Rolling out", |reason| {
                [Reason::Proving, Reason::Releasing, Reason::Canary].contains(reason)
            }),
        )
        .await?;
        drop(spinner);
        if self.action != Action::Status {
            completion::ensure_not_overtaken(&app, &found)?;
        }
        let number = found.history().last().map_or(0, |current| current.number);
        if found.spec.replicas() == 0 {
            say(format_args!("{} is at revision {number}, and is scaled to 0", self.name))?;
        } else {
            say(format_args!("{} is rolled out at revision {number}", self.name))?;
        }
        Ok(json!(found))
    }
}

/// With a patch, so that the rest of the spec stays as it is, also where this release does not know it.
async fn go_back(api: &Api<App>, app: &App, revision: &Revision) -> kube::Result<App> {
    // These two were about the revision that is left.
    let mut annotations = app.annotations().clone();
    annotations.retain(|key, _| key != labels::COMMIT && key != labels::CHANGE_CAUSE);
    let operations = json!([
        {"op": "add", "path": "/metadata/resourceVersion", "value": app.resource_version()},
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec/template", "value": revision.declared()},
        {"op": "add", "path": "/spec/suspendAfterIdle", "value": revision.suspend_after_idle},
    ]);
    let patch = Patch::Json::<()>(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);
    api.patch(&app.name_any(), &PatchParams::default(), &patch).await
}

fn list(history: &[Revision]) -> Result<Value> {
    let row = |revision: &Revision| {
        let spec = &revision.template.spec;
        let age = duration::age(Timestamp::now().duration_since(revision.started_at.0));
        let source = spec
            .image
            .clone()
            .or(spec.image_ref.as_deref().map(images::abbreviated))
            .or(spec.snapshot_ref.clone())
            .unwrap_or_default();
        let completed = if revision.completed { "yes" } else { "no" };
        let commit = revision.commit.iter().flat_map(|commit| commit.chars().take(SHORT_COMMIT)).collect();
        let cause = revision.cause.clone().unwrap_or_default();
        vec![revision.number.to_string(), age, completed.into(), revision.hash.clone(), source, commit, cause]
    };
    table(
        std::iter::once(
            ["REVISION", "AGE", "COMPLETED", "TEMPLATE", "IMAGE", "COMMIT", "CAUSE"].map(String::from).into(),
        )
        .chain(history.iter().map(row)),
    )?;
    Ok(json!({"revisions": history}))
}
