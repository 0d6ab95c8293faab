//! `hearth sync`.

use anyhow::{Result, bail, ensure};
use hearth_types::condition::Standing;
use hearth_types::{GitSync, Reason, labels, name};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::objects::Connection;
use crate::output::{self, Coded, printable, remark, say};

#[derive(clap::Args)]
pub struct Sync {
    /// The GitSync
    #[arg(value_parser = |text: &str| { let name = text.strip_prefix("gitsync/").unwrap_or(text); name::dns_label(name).map(|()| name.to_owned()) })]
    name: String,
    /// Ask for the fetch, and do not wait for it
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Sync {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let request = Timestamp::now().to_string();
        let patch = Patch::Merge(json!({"metadata": {"annotations": {labels::SYNC_REQUEST: request}}}));
        let sync = cluster
            .hearth
            .api::<GitSync>(&cluster.namespace)
            .patch(&self.name, &PatchParams::default(), &patch)
            .await?;
        ensure!(
            !sync.spec.suspend,
            Coded("sync_failed", format!("the GitSync {} has `suspend` set", self.name))
        );
        ensure!(
            sync.metadata.deletion_timestamp.is_none(),
            Coded("sync_failed", format!("the GitSync {} is being deleted", self.name))
        );
        if self.detach {
            remark(format_args!(
                "A fetch has been asked for; `hearth get gitsync {}` shows how it goes",
                self.name
            ));
            return Ok(json!({"request": request}));
        }
        let spinner = output::spinner(format_args!("Fetching the repository of {}", self.name));
        let mut on_wait = output::waiting(&spinner, "Syncing", |reason| {
            matches!(reason, Reason::DependencyNotReady | Reason::Retrying)
        });
        let ending = cluster.hearth.until(&sync, |found| {
            let Some(found) = found.filter(|found| found.metadata.deletion_timestamp.is_none()) else {
                return Some(Ok(None));
            };
            let outcome = found.outcome()?;
            let status = found.status.as_ref()?;
            // A later request's fetch does for ours too.
            let is_handled = status.handled_request.as_ref() == Some(&request)
                || status.handled_request.as_ref() == found.request();
            if is_handled {
                on_wait(&outcome);
            }
            let is_over = outcome.standing == Standing::Resting
                || (is_handled && outcome.standing != Standing::Reconciling);
            is_over.then(|| Ok(Some((outcome, status.clone()))))
        });
        let Some((outcome, status)) = ending.await? else {
            bail!(Coded("not_found", "the GitSync was deleted".into()))
        };
        spinner.finish_and_clear();
        if outcome.standing != Standing::Ready {
            status.failures.iter().filter(|_| status.failures.len() > 1).for_each(remark);
            bail!(Coded("sync_failed", outcome.message));
        }
        say(printable(&outcome.message))?;
        Ok(json!({"revision": status.revision, "commit": status.commit, "objects": status.inventory.len()}))
    }
}
