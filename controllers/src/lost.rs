//! Marks the Machines of an unreachable Host as lost. Their owners replace them, and the Host's agent takes the mark off if it returns.

use std::sync::Arc;

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::machine::Phase;
use hearth_types::{Host, Machine, MachineStatus, Outcome, Placement, Reason, clock};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;

use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

struct Lost {
    hosts: Arc<Index<Host>>,
    placements: Arc<Index<Placement>>,
    machines: Collection<Machine>,
    events: Recorder,
}

pub fn add(manager: &mut Manager) {
    let lost = Lost {
        hosts: manager.index(),
        placements: manager.index(),
        machines: manager.collection("lost"),
        events: manager.events(),
    };
    manager
        .add("lost", lost)
        .on::<Host>(Lost::machines_of)
        .on::<Placement>(|this, placement| this.if_stranded(&placement.metadata))
        .on::<Machine>(|this, machine| this.if_stranded(&machine.metadata));
}

impl Lost {
    fn machines_of(&self, host: &Host) -> Vec<Key> {
        if !host.is_unreachable() {
            return Vec::new();
        }
        self.placements
            .on_host(&Key::of(&host.metadata).name)
            .iter()
            .map(|placement| Key::of(&placement.metadata))
            .collect()
    }

    fn if_stranded(&self, meta: &ObjectMeta) -> Vec<Key> {
        let key = Key::of(meta);
        if self.stranded_placement(&key).is_some() { vec![key] } else { Vec::new() }
    }

    fn stranded_placement(&self, key: &Key) -> Option<Arc<Placement>> {
        let placement = self.placements.get(key)?;
        self.hosts.get(&Key::new("", &placement.spec.host))?.is_unreachable().then_some(placement)
    }
}

impl Controller for Lost {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(placement) = self.stranded_placement(&key) else { return Ok(Next::OnChange) };
        let Some(machine) = self.machines.get(&key) else { return Ok(Next::OnChange) };
        // The server takes this only while the Host is still unreachable.
        if let Some(status) = plan(&machine, &placement, clock::now()) {
            write::unless_gone(self.machines.set_status(&machine.metadata, &status).await)?;
            self.events.warning(
                machine.object_ref(&()),
                Reason::HostLost.as_str(),
                advice(&placement.spec.host),
            );
        }
        Ok(Next::OnChange)
    }
}

fn advice(host: &str) -> String {
    format!("its host {host} is unreachable; if that will not return, run `hearth delete host {host}`")
}

/// For a Placement whose Host is unreachable.
fn plan(machine: &Machine, placement: &Placement, now: Timestamp) -> Option<MachineStatus> {
    if machine.metadata.uid.as_ref() != Some(&placement.spec.machine_uid)
        || machine.is_lost()
        || machine.phase().is_finished()
    {
        return None;
    }
    let mut status = machine.status.clone().unwrap_or_default();
    status.phase = Phase::Lost;
    status.host = Some(placement.spec.host.clone());
    let outcome = Outcome::reconciling(Reason::HostLost, advice(&placement.spec.host));
    status.conditions = outcome.conditions(&status.conditions, status.observed_generation, now);
    Some(status)
}
