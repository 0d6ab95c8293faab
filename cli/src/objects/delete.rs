//! `hearth delete`.

use anyhow::{Result, ensure};
use futures::StreamExt;
use hearth_client::watch::{Change, changes};
use hearth_manifests::{Kind, Kinds};
use hearth_types::Reason;
use hearth_types::labels::PLACEMENT_FINALIZER;
use indicatif::ProgressBar;
use kube::api::{DeleteParams, DynamicObject, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::connection::{Cluster, Connection};
use super::files::{self, Files};
use super::selection::{Selection, Target, report_nothing};
use crate::output::{self, Coded, Failure, say};

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    files: Files,
    /// Delete every object of the kind in the namespace
    #[arg(long)]
    all: bool,
    /// With -f, delete the Volumes and claims in the manifests too
    #[arg(long, requires = "paths")]
    volumes: bool,
    /// Count an object that does not exist as deleted
    #[arg(long)]
    ignore_not_found: bool,
    /// Wait until the objects, and the Machines that they own, are gone
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    wait: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Delete {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?;
        let targets = self.targets(&cluster, &kinds)?;
        // All are looked up first, so that a misspelt name deletes nothing.
        let mut to_delete = Vec::new();
        for target in &targets {
            match target.fetch(&cluster).await {
                Err(kube::Error::Api(status)) if status.is_not_found() && self.ignore_not_found => {}
                found => to_delete.extend(found?.into_iter().map(|object| (target.kind.clone(), object))),
            }
        }
        if to_delete.is_empty() && !self.ignore_not_found {
            report_nothing(&targets);
        }
        // A Volume is not deleted while something uses it, and that may be among these.
        to_delete.sort_by_key(|(kind, _)| kind.holds_data());
        // One that fails does not stop the others, so each is either reported as deleted or named in the error.
        let mut failures = Vec::new();
        let mut marked = Vec::new();
        for (kind, object) in &to_delete {
            match mark(&cluster, kind, object).await {
                Ok(()) => marked.push((kind, object)),
                Err(error) => failures.push(error),
            }
        }
        let spinner = output::spinner("Deleting");
        for (kind, object) in marked {
            let label = kind.label(&object.name_any());
            if !self.wait {
                spinner.suspend(|| say(format_args!("{label} marked as deleted")))?;
                continue;
            }
            match until_gone(&cluster, kind, object, &spinner).await {
                Ok(()) => spinner.suspend(|| say(format_args!("{label} deleted")))?,
                Err(error) => failures.push(error),
            }
        }
        drop(spinner);
        if let Some(last) = failures.pop() {
            if failures.is_empty() {
                return Err(last);
            }
            let others = Vec::from_iter(failures.into_iter().map(|error| Failure::of(error).message));
            return Err(last.context(format!("{}; also", others.join("; "))));
        }
        Ok(
            json!({"objects": to_delete.iter().map(|(kind, object)| json!({"kind": kind.resource.kind, "name": object.name_any()})).collect::<Vec<_>>()}),
        )
    }

    /// One target for each name, so that each can be missing by itself.
    fn targets(&self, cluster: &Cluster, kinds: &Kinds) -> Result<Vec<Target>> {
        let one =
            |kind, namespace, name| Target { kind, namespace, names: vec![name], selector: String::new() };
        if !self.files.paths.is_empty() {
            ensure!(
                self.selection.words.is_empty() && self.selection.selector.is_none(),
                "give either -f, or a kind"
            );
            let mut declared = files::resolve(self.files.read()?, &self.connection, cluster, kinds)?;
            for kept in declared.extract_if(.., |declared| declared.kind.holds_data() && !self.volumes) {
                say(format_args!("{} kept; --volumes deletes it", kept.kind.label(&kept.name)))?;
            }
            return Ok(declared
                .into_iter()
                .map(|declared| one(declared.kind, Some(declared.namespace), declared.name))
                .collect());
        }
        let mut targets = Vec::new();
        for target in self.selection.targets(cluster, kinds)? {
            if target.names.is_empty() {
                ensure!(
                    self.all || !target.selector.trim_matches([' ', ',']).is_empty(),
                    "say which {} to delete: by name, with -l, or with --all",
                    target.kind.resource.plural
                );
                targets.push(target);
            } else {
                targets.extend(
                    target
                        .names
                        .into_iter()
                        .map(|name| one(target.kind.clone(), target.namespace.clone(), name)),
                );
            }
        }
        Ok(targets)
    }
}

async fn mark(cluster: &Cluster, kind: &Kind, object: &DynamicObject) -> Result<()> {
    // In the foreground an App stays until its Machines have gone, so waiting for it waits for them.
    let params = if ["App", "Task"].contains(&&*kind.name()) {
        DeleteParams::foreground()
    } else {
        DeleteParams::default()
    };
    let params = params.preconditions(Preconditions { uid: object.uid(), resource_version: None });
    let api = kind.api(&cluster.client, object.metadata.namespace.as_deref());
    Ok(hearth_client::write::unless_gone(api.delete(&object.name_any(), &params).await)?)
}

/// Why an object that is marked deleted is still there.
fn what_holds(object: &DynamicObject) -> String {
    let conditions = object.data["status"]["conditions"].as_array().map(Vec::as_slice).unwrap_or_default();
    let is_about_deletion = |condition: &&Value| {
        let reason = Reason::from(condition["reason"].as_str().unwrap_or_default());
        let is_listed =
            matches!(reason, Reason::SomeResourcesRemain | Reason::Terminating | Reason::HostLost);
        condition["status"] == "True" && is_listed
    };
    if let Some(message) =
        conditions.iter().find(is_about_deletion).and_then(|found| found["message"].as_str())
    {
        return message.into();
    }
    let meaning = |finalizer: &String| match finalizer.as_str() {
        "foregroundDeletion" => "its Machines have to stop first".into(),
        PLACEMENT_FINALIZER => "its host has to stop it and erase its disk".into(),
        other => format!("the finalizer {other} holds it"),
    };
    Vec::from_iter(object.finalizers().iter().map(meaning)).join(", and ")
}

async fn until_gone(
    cluster: &Cluster,
    kind: &Kind,
    object: &DynamicObject,
    spinner: &ProgressBar,
) -> Result<()> {
    let label = kind.label(&object.name_any());
    spinner.set_message(format!("Deleting {label}"));
    let api = match object.namespace() {
        Some(namespace) => Api::namespaced_with(cluster.client.clone(), &namespace, &kind.resource),
        None => Api::all_with(cluster.client.clone(), &kind.resource),
    };
    let mut changes = changes::<DynamicObject>(
        api,
        Config::default().fields(&format!("metadata.name={}", object.name_any())),
    );
    loop {
        let left = match changes.next().await {
            Some(Change::Reset(listed)) => listed.into_iter().next(),
            Some(Change::Put(left)) => Some(left),
            Some(Change::Gone(_)) | None => None,
        };
        let Some(left) = left.filter(|left| left.uid() == object.uid()) else { return Ok(()) };
        spinner.set_message(format!("Deleting {label}: {}", what_holds(&left)));
        let mut whole = json!(left);
        // The items of a list need not say their kind.
        whole["kind"] = json!(kind.resource.kind);
        if let Some(outcome) = hearth_client::lifecycle::teardown_failure(&whole) {
            let message = format!("{label} is marked as deleted, but cannot go yet: {}", outcome.message);
            return Err(Coded("teardown_failed", message).into());
        }
    }
}
