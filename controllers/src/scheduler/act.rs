//! Carries out one step, through the API.

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_types::clock;
use hearth_types::labels::{MACHINE_FINALIZER, PLACEMENT_FINALIZER};
use hearth_types::machine::Phase;
use hearth_types::{
    Host, Image, Machine, MachineSpec, Outcome, Placement, PlacementSpec, Reason, Site, Snapshot, Volume,
    labels,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::PostParams;
use kube::{Api, Client, Resource, ResourceExt, Result};
use serde_json::json;

use super::plan::{self, Step};
use super::resolve::Resolved;
use crate::framework::Key;

/// The labels of a Machine that its host goes by.
const PASSED_ON: [&str; 3] = [labels::APP, labels::IMAGE, labels::SAVES];

pub struct Actor {
    pub client: Client,
    pub events: Recorder,
    pub site: Site,
}

impl Actor {
    pub async fn place(&self, machine: &Machine, mut placement: Placement) -> Result<Placement> {
        let placements = Api::namespaced(self.client.clone(), &machine.namespace().unwrap_or_default());
        placement.spec.urls = self.site.preview_urls(machine);
        let placement: Placement = placements.create(&PostParams::default(), &placement).await?;
        self.note_request(machine, &placement.spec.machine);
        self.events.normal(machine.object_ref(&()), "Placed", format!("on the host {}", placement.spec.host));
        Ok(placement)
    }

    pub async fn take(&self, key: &Key, step: Step) -> Result<()> {
        let machines: Api<Machine> = Api::namespaced(self.client.clone(), &key.namespace);
        let placements: Api<Placement> = Api::namespaced(self.client.clone(), &key.namespace);
        match step {
            Step::Rest | Step::Place { .. } => Ok(()),
            Step::Explain { machine, outcome } if self.has_what_is_missed(&machine, &outcome).await? => {
                // It was created just before the Machine, and the watch is about to show it.
                Ok(())
            }
            Step::Explain { machine, outcome } => {
                match report(&machines, &machine, Phase::Pending, &outcome).await {
                    // The watch will bring the Machine as it is now. Until then, each new try would fail likewise.
                    Err(error) if write::is_conflict(&error) => return Ok(()),
                    reported => reported?,
                }
                self.note_request(&machine, &machine.spec);
                if outcome.reason != Reason::WaitingForVolume && outcome.reason != Reason::ImageBuilding {
                    self.events.warning(machine.object_ref(&()), outcome.reason.as_str(), outcome.message);
                }
                Ok(())
            }
            Step::PassOn(machine) => {
                let Some(mut placement) = placements.get_opt(&key.name).await? else { return Ok(()) };
                if plan::pass_on(&machine, &mut placement.spec, self.site.preview_urls(&machine)) {
                    write::unless_gone(
                        placements.replace(&key.name, &PostParams::default(), &placement).await,
                    )?;
                }
                Ok(())
            }
            Step::LowerClaim(placement) => {
                let lowered = json!({"spec": {"claim": {"cpu": "0", "memory": "0"}, "volumes": null}});
                write::unless_gone(write::merge(&placements, &placement, lowered).await)
            }
            Step::Withdraw(placement) => write::delete(&placements, &placement).await,
            Step::WithdrawIfOrphaned { placement, machine_uid } => {
                match machines.get_metadata_opt(&key.name).await? {
                    Some(machine) if write::may_have_uid(&machine.metadata, &machine_uid) => Ok(()),
                    _ => write::delete(&placements, &placement).await,
                }
            }
            Step::WithdrawIfHandedBack(placement) => match machines.get_opt(&key.name).await? {
                Some(machine) if machine.waits_for_host() => write::delete(&placements, &placement).await,
                _ => Ok(()),
            },
            Step::Recall { machine, placement, failed_on } => {
                let note = |name: &str, value: String| json!({"metadata": {"annotations": {name: value}}});
                // First, because it fails unless the Machine is still as we saw it.
                write::merge(&machines, &machine.metadata, note(labels::FAILED_ON, failed_on.join(",")))
                    .await?;
                write::unless_gone(
                    write::merge(&placements, &placement, note(labels::RECALLED, "true".into())).await,
                )
            }
            Step::ReleaseMachine(machine) => match placements.get_opt(&key.name).await? {
                // Another scheduler placed it just before it was deleted. The watch will show that.
                Some(placement) if Some(&placement.spec.machine_uid) == machine.uid.as_ref() => Ok(()),
                _ => write::release(&machines, &machine, MACHINE_FINALIZER).await,
            },
            Step::Abandon { host } => self.abandon(&machines, &placements, key, &host).await,
        }
    }

    async fn has_what_is_missed(&self, machine: &Machine, outcome: &Outcome) -> Result<bool> {
        let client = self.client.clone();
        let namespace = machine.namespace().unwrap_or_default();
        Ok(match (&outcome.reason, &machine.spec.snapshot_ref, &machine.spec.image_ref) {
            (Reason::SnapshotNotFound, Some(name), _) => {
                Api::<Snapshot>::namespaced(client, &namespace).get_metadata_opt(name).await?.is_some()
            }
            (Reason::ImageNotFound, _, Some(name)) => {
                Api::<Image>::namespaced(client, &namespace).get_metadata_opt(name).await?.is_some()
            }
            (Reason::VolumeNotFound, ..) => {
                let volumes =
                    Api::<Volume>::namespaced(client, &namespace).list_metadata(&Default::default()).await?;
                let exists = |name: &str| {
                    volumes.iter().any(|volume| {
                        volume.name_any() == name && volume.metadata.deletion_timestamp.is_none()
                    })
                };
                machine.spec.volumes.iter().all(|mount| exists(&mount.name))
            }
            _ => false,
        })
    }

    /// Nobody is left to tear the machine down, so the Placement goes without a report.
    async fn abandon(
        &self,
        machines: &Api<Machine>,
        placements: &Api<Placement>,
        key: &Key,
        host: &str,
    ) -> Result<()> {
        let placement = placements.get_opt(&key.name).await?.filter(|placement| placement.spec.host == host);
        let Some(placement) = placement else { return Ok(()) };
        let live = Api::<Host>::all(self.client.clone()).get_metadata_opt(host).await?;
        if live.is_some_and(|live| write::may_have_uid(&live.metadata, &placement.spec.host_uid)) {
            return Ok(());
        }
        // First: a Machine that still looked new would be placed a second time.
        let machine = machines.get_opt(&key.name).await?;
        let machine = machine.filter(|machine| machine.uid().as_ref() == Some(&placement.spec.machine_uid));
        let is_wanted = machine.as_ref().is_some_and(|machine| machine.metadata.deletion_timestamp.is_none());
        if let Some(machine) = machine
            && !machine.phase().is_finished()
        {
            let outcome = Outcome::stalled(
                Reason::HostDeleted,
                format!("its Host {host} was deleted; create the Machine again"),
            );
            report(machines, &machine, Phase::Failed, &outcome).await?;
            self.events.warning(machine.object_ref(&()), outcome.reason.as_str(), outcome.message);
        }
        if is_wanted {
            let note = json!({"metadata": {"annotations": {labels::ABANDONED: "true"}}});
            write::unless_gone(write::merge(placements, &placement.metadata, note).await)?;
        }
        write::delete(placements, &placement.metadata).await?;
        match placements.get_metadata_opt(&key.name).await?.filter(|left| left.uid() == placement.uid()) {
            Some(left) => write::release(placements, &left.metadata, PLACEMENT_FINALIZER).await,
            None => Ok(()),
        }
    }

    /// Only the scheduler whose write came first gets here with a Machine that nobody has reported on.
    fn note_request(&self, machine: &Machine, spec: &MachineSpec) {
        if machine.status.as_ref().is_none_or(|status| status.observed_generation == 0) {
            let resources = &spec.resources;
            let message = format!(
                "{} CPU, {} memory and {} disk",
                resources.cpu(),
                resources.memory(),
                resources.disk()
            );
            self.events.normal(machine.object_ref(&()), "Requested", message);
        }
    }
}

pub fn placement(
    machine: &Machine,
    Resolved { spec, origin, volumes, .. }: Resolved,
    host: &Host,
) -> Placement {
    let passed_on = machine.labels().clone().into_iter().filter(|(label, _)| PASSED_ON.contains(&&**label));
    let has_volumes = (!volumes.uids.is_empty()).then(|| (labels::HAS_VOLUMES.into(), "true".into()));
    Placement {
        metadata: ObjectMeta {
            name: machine.metadata.name.clone(),
            namespace: machine.namespace(),
            labels: Some(passed_on.chain(has_volumes).collect()),
            ..Default::default()
        },
        spec: PlacementSpec {
            host: host.name_any(),
            host_uid: host.uid().unwrap_or_default(),
            machine_uid: machine.uid().unwrap_or_default(),
            machine_generation: machine.metadata.generation.unwrap_or_default(),
            pod: false,
            allowed: Default::default(),
            zone: 0,
            claim: (&spec.resources).into(),
            policy: Default::default(),
            machine: spec,
            origin,
            volumes: volumes.uids,
            urls: Vec::new(),
            relay_key_digest: None,
        },
    }
}

/// Fails if the Machine has changed, so that a stale view cannot overwrite what its host reported.
async fn report(machines: &Api<Machine>, machine: &Machine, phase: Phase, outcome: &Outcome) -> Result<()> {
    let mut status = machine.status.clone().unwrap_or_default();
    status.phase = phase;
    status.address = None;
    status.observed_generation = machine.metadata.generation.unwrap_or_default();
    status.conditions = outcome.conditions(&status.conditions, status.observed_generation, clock::now());
    write::unless_gone(write::status(machines, &machine.metadata, &status).await)
}
