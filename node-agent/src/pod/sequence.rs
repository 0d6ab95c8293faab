//! The order in which the containers of a Pod start and stop.
//!
//! Init containers run one after the other, and a sidecar among them has only to start. Then all the others run. The sidecars are
//! stopped last, in reverse. After a restart of the agent the same steps are taken again, and each finds its work done.

use futures::FutureExt;
use futures::future::join_all;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::container::Runner;
use super::context::Context;

/// Returns when no container runs or will run. `stopping` brings that about.
pub async fn run(context: &Context, mut runners: Vec<Runner>, stopping: &CancellationToken) {
    let mains = runners.split_off(context.spec.init_containers.len());
    let ending = stopping.child_token();
    let have_mains_run = mains.iter().any(Runner::has_ever_run);
    if mains.iter().all(Runner::has_finished) {
        ending.cancel();
    }

    let mut sidecars = Vec::new();
    for runner in runners {
        if !runner.spec.is_sidecar() {
            let runner = runner.run(ending.clone(), ending.clone()).await;
            runner.publish_end();
            if !runner.has_succeeded() {
                ending.cancel();
            }
            continue;
        }
        let name = runner.spec.name.clone();
        let stop = CancellationToken::new();
        sidecars.push((stop.clone(), AbortOnDropHandle::new(tokio::spawn(runner.run(ending.clone(), stop)))));
        if !have_mains_run {
            let has_started =
                context.until(|observed| observed.containers.get(&name).is_some_and(|status| status.started));
            ending.run_until_cancelled(has_started).await;
        }
    }

    let running = mains
        .into_iter()
        .map(|runner| runner.run(ending.clone(), ending.clone()).map(|ended| ended.publish_end()).boxed());
    join_all(running).await;
    ending.cancel();
    for (stop, sidecar) in sidecars.into_iter().rev() {
        stop.cancel();
        match sidecar.await {
            Ok(runner) => runner.publish_end(),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => {}
        }
    }
}
