//! Writes a machine's latest report to its Machine, without holding up the work on it.

use std::sync::Arc;
use std::time::Duration;

use hearth_client::retry::Backoff;
use hearth_client::write;
use hearth_types::condition::Standing;
use hearth_types::machine::{Phase, TEARDOWN_FAILED};
use hearth_types::{Machine, MachineStatus, Outcome, Placement, labels};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Resource, ResourceExt, Result};
use tokio::sync::watch;

use super::plan::Order;
use super::report::Report;
use crate::Node;

/// A start that takes less than this is reported once, when it is over.
const QUIET_START: Duration = Duration::from_secs(1);

/// `is_adopted` says that an earlier agent may have reported on this machine. Runs without end.
pub async fn run(
    node: Arc<Node>,
    orders: watch::Receiver<Order>,
    mut reports: watch::Receiver<Option<(Arc<Placement>, Report)>>,
    is_adopted: bool,
) {
    let (mut returned, mut starting_since) =
        (node.returned.subscribe(), (!is_adopted).then(std::time::Instant::now));
    if !is_adopted {
        let is_over = |report: &Option<(_, Report)>| {
            report.as_ref().is_some_and(|(_, report)| report.phase != Phase::Starting)
        };
        let _ = tokio::time::timeout(QUIET_START, async { reports.wait_for(is_over).await.is_ok() }).await;
    }
    let (mut written, mut backoff) = ((!is_adopted).then(MachineStatus::default), Backoff::default());
    loop {
        let (order, report) = (orders.borrow().clone(), reports.borrow_and_update().clone());
        if let Some(since) = starting_since.take_if(|_| {
            report.as_ref().is_some_and(|(_, report)| report.outcome.standing == Standing::Ready)
        }) {
            crate::usage::START_SECONDS.observe(since.elapsed().as_secs_f64());
        }
        if let (Order::Run(_), Some((placement, report))) = (order, report)
            && let Err(error) = send(&node, &placement, &report, &mut written).await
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

fn machines(node: &Node, placement: &Placement) -> Api<Machine> {
    Api::namespaced(node.client.kube(), &placement.namespace().unwrap_or_default())
}

/// `written` is the status that the Machine has, if we know.
async fn send(
    node: &Node,
    placement: &Placement,
    report: &Report,
    written: &mut Option<MachineStatus>,
) -> Result<()> {
    let (api, name) = (machines(node, placement), placement.name_any());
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
                announce(node, &machine, report)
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

fn announce(node: &Node, machine: &Machine, report: &Report) {
    let (about, Outcome { standing, reason, message }) = (machine.object_ref(&()), &report.outcome);
    if report.is_failed_start() {
        node.events.warning(about, "FailedToStart", message);
    } else if matches!(standing, Standing::Ready | Standing::Resting)
        || matches!(report.phase, Phase::Starting | Phase::Suspending)
    {
        node.events.normal(about, reason, message);
    } else {
        node.events.warning(about, reason, message);
    }
}

/// Marks a Machine as failed if only its Placement was deleted, and not the Machine itself.
pub async fn note_withdrawal(node: &Node, placement: &Placement) -> Result<()> {
    let machine = machines(node, placement).get_opt(&placement.name_any()).await?;
    let is_bereft = |machine: &Machine| {
        machine.uid().as_ref() == Some(&placement.spec.machine_uid)
            && machine.metadata.deletion_timestamp.is_none()
            && !machine.phase().is_finished()
            && !is_handed_back(placement, machine)
    };
    let Some(status) = machine.filter(is_bereft).map(|machine| machine.status.unwrap_or_default()) else {
        return Ok(());
    };
    send(node, placement, &Report::withdrawn(status.restarts), &mut Some(status)).await
}

fn is_handed_back(placement: &Placement, machine: &Machine) -> bool {
    placement.annotations().contains_key(labels::RECALLED)
        && machine.waits_for_host()
        && machine.metadata.deletion_timestamp.is_none()
}

/// Says in a Machine's status what could not be removed.
pub async fn note_leftovers(node: &Node, placement: &Placement, left: &str) -> Result<()> {
    let machine = machines(node, placement).get_opt(&placement.name_any()).await?;
    let report = if machine.as_ref().is_some_and(|machine| is_handed_back(placement, machine)) {
        Report::handed_back(format!("it goes to another host once {} has removed {left}", node.name))
    } else {
        Report::leftovers(Outcome::stalled(
            TEARDOWN_FAILED,
            format!("its host keeps trying to remove {left}"),
        ))
    };
    send(node, placement, &report, &mut machine.map(|machine| machine.status.unwrap_or_default())).await
}
