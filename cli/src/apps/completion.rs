//! When a command may say that a rollout is done: once the revision has completed, and is the one that it asked for.

use anyhow::{Result, ensure};
use hearth_types::condition::Standing;
use hearth_types::machine::Restart;
use hearth_types::{App, Outcome, Reason, labels};
use kube::ResourceExt;

use crate::objects::Cluster;
use crate::output::Coded;

fn is_complete(app: &App) -> bool {
    app.spec.replicas() == 0 || app.history().last().is_some_and(|current| current.completed)
}

/// Fails if the App is Stalled. `on_wait` hears each reason why it is not done yet.
pub async fn until_complete(cluster: &Cluster, app: &App, mut on_wait: impl FnMut(&Outcome)) -> Result<App> {
    loop {
        let ready = cluster.hearth.until_rolled_out(app, &mut on_wait).await?;
        if is_complete(&ready) {
            return Ok(ready);
        }
        // An App's first version is Ready before it has proved itself.
        let length = ready.spec.rollout.min_ready();
        on_wait(&Outcome::reconciling(
            Reason::Proving,
            format!("it has started, and has to keep running for {length}"),
        ));
        let has_news = |app: &App| {
            is_complete(app) || app.outcome().is_none_or(|outcome| outcome.standing != Standing::Ready)
        };
        cluster.hearth.until_app(app, has_news).await?;
    }
}

/// `asked` is the App as a command wrote it, and `found` as it was when a rollout had completed.
pub fn ensure_not_overtaken(asked: &App, found: &App) -> Result<()> {
    let is_ours = found.spec.suspend_after_idle == asked.spec.suspend_after_idle
        && found.spec.template.means_the_same_as(&asked.spec.template, Restart::Always);
    let culprit = match found.annotations().get(labels::GIT_SYNC) {
        Some(sync) => format!("; the GitSync {sync} keeps it as its repository has it"),
        None => String::new(),
    };
    let name = found.name_any();
    ensure!(
        is_ours,
        Coded("conflict", format!("{name} was given another template meanwhile, and runs that one{culprit}"))
    );
    Ok(())
}
