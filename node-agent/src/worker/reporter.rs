//! Writes a machine's latest report to its Machine, without holding up the work on it.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::retry::Backoff;
use hearth_client::write;
use hearth_types::condition::Standing;
use hearth_types::machine::Phase;
use hearth_types::{Machine, MachineStatus, Outcome, Placement, Reason, labels};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Resource, ResourceExt, Result};
use tokio::sync::watch;

use super::plan::Order;
use super::report::Report;
use super::shared::Shared;

/// A start that takes less than this is reported once, when it is over.
const QUIET_START: Duration = Duration::from_secs(1);

/// `is_adopted` says that an earlier agent may have reported on this machine. Runs without end.
pub async fn run(
    shared: Arc<Shared>,
    orders: watch::Receiver<Order>,
    mut reports: watch::Receiver<Option<(Arc<Placement>, Report)>>,
    is_adopted: bool,
) {
    let mut returned = shared.returned.subscribe();
    let mut starting_since = (!is_adopted).then(std::time::Instant::now);
    if !is_adopted {
        let is_over = |report: &Option<(_, Report)>| {
            report.as_ref().is_some_and(|(_, report)| report.phase != Phase::Starting)
        };
        let _ = tokio::time::timeout(QUIET_START, async { reports.wait_for(is_over).await.is_ok() }).await;
    }
    let mut written = (!is_adopted).then(MachineStatus::default);
    let mut backoff = Backoff::default();
    loop {
        let order = orders.borrow().clone();
        let report = reports.borrow_and_update().clone();
        if let Some(since) = starting_since.take_if(|_| {
            report.as_ref().is_some_and(|(_, report)| report.outcome.standing == Standing::Ready)
        }) {
            crate::usage::START_SECONDS.observe(since.elapsed().as_secs_f64());
        }
        if let (Order::Run(_), Some((placement, report))) = (order, report)
            && let Err(error) = send(&shared, &placement, &report, &mut written).await
        {
            if backoff.is_reset() {
                tracing::warn!(
                    "cannot report on {}: {}; trying until it works",
                    placement.name_any(),
                    write::explain(&error)
                );
            }
            // The write may have gone through all the same.
            written = None;
            backoff.wait().await;
            continue;
        }
        backoff.reset();
        tokio::select! {
            changed = reports.changed() => if changed.is_err() { return },
            // The Machine has been marked as lost meanwhile.
            _ = returned.changed() => written = None,
        }
    }
}

fn machines(shared: &Shared, placement: &Placement) -> Api<Machine> {
    Api::namespaced(shared.client.kube(), &placement.namespace().unwrap_or_default())
}

/// `written` is the status that the Machine has, if we know.
async fn send(
    shared: &Shared,
    placement: &Placement,
    report: &Report,
    written: &mut Option<MachineStatus>,
) -> Result<()> {
    let api = machines(shared, placement);
    let name = placement.name_any();
    let previous = match written.take() {
        Some(status) => status,
        None => api.get_opt(&name).await?.and_then(|machine| machine.status).unwrap_or_default(),
    };
    let status = report.status(&placement.spec, &previous);
    if status != previous {
        let meta = ObjectMeta {
            name: Some(name),
            uid: Some(placement.spec.machine_uid.clone()),
            ..Default::default()
        };
        match write::status(&api, &meta, &status).await {
            Ok(machine) if Outcome::of(&previous.conditions).as_ref() != Some(&report.outcome) => {
                announce(shared, &machine, report)
            }
            Ok(_) => {}
            // The name is another Machine's by now.
            Err(error) if write::is_conflict(&error) => {}
            Err(error) => write::unless_gone::<()>(Err(error))?,
        }
    }
    *written = Some(status);
    Ok(())
}

/// The Machine of a Placement, for an Event.
pub fn about(placement: &Placement) -> ObjectReference {
    ObjectReference {
        kind: Some(Machine::kind(&()).into()),
        uid: Some(placement.spec.machine_uid.clone()),
        ..placement.object_ref(&())
    }
}

fn announce(shared: &Shared, machine: &Machine, report: &Report) {
    let about = machine.object_ref(&());
    let Outcome { standing, reason, message } = &report.outcome;
    if report.is_failed_start() {
        shared.events.warning(about, "FailedToStart", message);
    } else if matches!(standing, Standing::Ready | Standing::Resting)
        || matches!(report.phase, Phase::Starting | Phase::Suspending)
    {
        shared.events.normal(about, reason.as_str(), message);
    } else {
        shared.events.warning(about, reason.as_str(), message);
    }
}

/// Marks a Machine as failed if only its Placement was deleted, and not the Machine itself.
pub async fn note_withdrawal(shared: &Shared, placement: &Placement) -> Result<()> {
    let machine = machines(shared, placement).get_opt(&placement.name_any()).await?;
    let is_bereft = |machine: &Machine| {
        machine.uid().as_ref() == Some(&placement.spec.machine_uid)
            && machine.metadata.deletion_timestamp.is_none()
            && !machine.phase().is_finished()
            && !is_handed_back(placement, machine)
    };
    let Some(status) = machine.filter(is_bereft).map(|machine| machine.status.unwrap_or_default()) else {
        return Ok(());
    };
    send(shared, placement, &Report::withdrawn(status.restarts), &mut Some(status)).await
}

fn is_handed_back(placement: &Placement, machine: &Machine) -> bool {
    placement.annotations().contains_key(labels::RECALLED)
        && machine.waits_for_host()
        && machine.metadata.deletion_timestamp.is_none()
}

/// Says in a Machine's status what could not be removed.
pub async fn note_leftovers(shared: &Shared, placement: &Placement, left: &str) -> Result<()> {
    let machine = machines(shared, placement).get_opt(&placement.name_any()).await?;
    let report = if machine.as_ref().is_some_and(|machine| is_handed_back(placement, machine)) {
        Report::handed_back(format!("it goes to another host once {} has removed {left}", shared.name))
    } else {
        Report::leftovers(Outcome::stalled(
            Reason::TeardownFailed,
            format!("its host keeps trying to remove {left}"),
        ))
    };
    send(shared, placement, &report, &mut machine.map(|machine| machine.status.unwrap_or_default())).await
}
