//! Takes each restore, move and reset of a Volume through its steps: pick a host, fill, stop the replicas that have it, commit.
//!
//! Their owners make those replicas again at once, and the scheduler holds the new ones back until the commit.

mod destination;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_client::{Client, write};
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::claim::volume_name;
use hearth_types::labels::HAS_VOLUMES;
use hearth_types::transfer::{self, Source, Transfer};
use hearth_types::{App, Host, Machine, MachineSpec, Placement, Volume};
use kube::{Resource, ResourceExt};

use self::destination::{Surroundings, User};
use self::plan::{Holder, Step};
use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};

/// For what no watch tells us of, such as a server that has no turn free.
const RECHECK: Duration = Duration::from_secs(2);

struct Transfers {
    volumes: Collection<Volume>,
    machines: Collection<Machine>,
    pods: Collection<Pod>,
    apps: Arc<Index<App>>,
    hosts: Arc<Index<Host>>,
    placements: Arc<Index<Placement>>,
    client: Client,
    events: Recorder,
    /// Each choice of a host must see the one before.
    picking: tokio::sync::Mutex<()>,
}

pub fn add(manager: &mut Manager) {
    let transfers = Transfers {
        volumes: manager.collection("transfer"),
        machines: manager.collection("transfer"),
        pods: manager.collection("transfer"),
        apps: manager.index(),
        hosts: manager.index(),
        placements: manager.index(),
        client: manager.client("transfer"),
        events: manager.events(),
        picking: Default::default(),
    };
    manager
        .add("transfer", transfers)
        .on::<Volume>(|_, volume| Vec::from_iter(volume.transfer().map(|_| Key::of(&volume.metadata))))
        .on::<Placement>(|_, placement| {
            let namespace = placement.namespace().unwrap_or_default();
            placement.spec.machine.volumes.iter().map(|mount| Key::new(&namespace, &mount.name)).collect()
        });
}

impl Controller for Transfers {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let Some(volume) = self.volumes.get_lasting(&key) else { return Ok(Next::OnChange) };
        let Some(transfer) = volume.transfer() else { return Ok(Next::OnChange) };
        let step = plan::next_step(transfer, self.holders(&volume));
        if let Some(progress) = step.progress(transfer).filter(|progress| *progress != transfer.progress) {
            return self.note(&volume, Transfer { progress, ..transfer.clone() }).await;
        }
        match step {
            Step::Pick => return self.pick(&volume, transfer).await,
            Step::Commit => return self.commit(&volume, transfer).await,
            Step::Stop(holders) => self.stop(&key, transfer, holders).await?,
            Step::Wait(_) => {}
            Step::Fill => match self.client.volume(&key.namespace, &key.name).fill().await {
                Ok(filled) => self.volumes.reach(&filled.metadata).await,
                Err(error) => tracing::debug!("the Volume {key:?} is not filled yet: {error}"),
            },
        }
        Ok(Next::After(RECHECK))
    }
}

impl Transfers {
    fn holders(&self, volume: &Volume) -> Vec<Holder> {
        let uid = volume.uid().unwrap_or_default();
        let in_namespace = Key::new(&volume.namespace().unwrap_or_default(), "true");
        let mut holders = Vec::new();
        for placement in self.placements.with_label(HAS_VOLUMES, &in_namespace) {
            if !placement.spec.volumes.contains(&uid) {
                continue;
            }
            let key = Key::of(&placement.metadata);
            let meta = if placement.spec.pod {
                self.pods.get_lasting(&key).map(|pod| pod.metadata.clone())
            } else {
                self.machines.get_lasting(&key).map(|machine| machine.metadata.clone())
            };
            let meta = meta.filter(|meta| meta.uid.as_ref() == Some(&placement.spec.machine_uid));
            let host = self.hosts.get(&Key::new("", &placement.spec.host));
            holders.push(Holder {
                name: key.name,
                is_pod: placement.spec.pod,
                is_replica: meta.as_ref().is_some_and(transfer::is_replica),
                meta,
                silent_host: host.filter(|host| host.is_unreachable()).map(|host| host.name_any()),
            });
        }
        holders.sort_by(|one, other| one.name.cmp(&other.name));
        holders
    }

    async fn note(&self, volume: &Volume, transfer: Transfer) -> Pass {
        let mut status = volume.status.clone().unwrap_or_default();
        status.transfer = Some(transfer);
        write::unless_gone(self.volumes.set_status(&volume.metadata, &status).await)?;
        Ok(Next::OnChange)
    }

    async fn fail(&self, volume: &Volume, why: String) -> Pass {
        let mut status = volume.status.clone().unwrap_or_default();
        status.transfer = None;
        status.transfer_error = Some(why.clone());
        write::unless_gone(self.volumes.set_status(&volume.metadata, &status).await)?;
        self.events.warning(volume.object_ref(&()), "TransferFailed", format!("it stays as it was: {why}"));
        Ok(Next::OnChange)
    }

    async fn pick(&self, volume: &Volume, transfer: &Transfer) -> Pass {
        let _turn = self.picking.lock().await;
        let surroundings = Surroundings {
            hosts: self.hosts.all(),
            placements: self.placements.all(),
            volumes: self.volumes.all(),
            users: self.users(volume),
        };
        let mut next = transfer.clone();
        match destination::choose(volume, transfer, &surroundings) {
            Ok(host) => next.request.host = Some(host),
            // Its Machines are kept off it meanwhile.
            Err(why) if transfer.request.source == Source::Move => return self.fail(volume, why).await,
            Err(why) => next.progress = format!("it waits for a host: {why}"),
        }
        if next == *transfer { Ok(Next::After(RECHECK)) } else { self.note(volume, next).await }
    }

    /// Whatever has the Volume, or is going to.
    fn users(&self, volume: &Volume) -> Vec<User> {
        let namespace = volume.namespace().unwrap_or_default();
        let of_spec = |spec: &MachineSpec| {
            let selector = spec.host_selector.clone();
            User {
                volumes: spec.volumes.iter().map(|mount| mount.name.clone()).collect(),
                selects: Box::new(move |host| {
                    selector.iter().all(|(key, value)| host.labels().get(key) == Some(value))
                }),
            }
        };
        let mut users =
            Vec::from_iter(self.apps.within(&namespace).iter().map(|app| of_spec(&app.spec.template.spec)));
        // A replica may be of an earlier template.
        let mut machines = self.machines.within(&namespace);
        machines.retain(|machine| !machine.phase().is_finished() && !transfer::is_replica(&machine.metadata));
        users.extend(machines.iter().map(|machine| of_spec(&machine.spec)));
        for pod in self.pods.within(&namespace).into_iter().filter(|pod| !pod.is_finished()) {
            let volumes = pod.spec.claim_names().into_iter().map(|claim| volume_name(claim)).collect();
            let mut spec = pod.spec.clone();
            if !pod.waits_for_host() {
                spec.node_name = None;
            }
            users.push(User { volumes, selects: Box::new(move |host| spec.selects(host)) });
        }
        users.retain(|user| user.volumes.contains(&volume.name_any()));
        users
    }

    async fn stop(&self, key: &Key, transfer: &Transfer, holders: Vec<Holder>) -> kube::Result<()> {
        let live = self.volumes.fetch(key).await?;
        if live.as_ref().and_then(Volume::transfer).is_none_or(|live| live.id != transfer.id) {
            return Ok(());
        }
        for holder in holders {
            match &holder.meta {
                Some(meta) if holder.is_pod => self.pods.delete(meta).await?,
                Some(meta) => self.machines.delete(meta).await?,
                None => {}
            }
        }
        Ok(())
    }

    async fn commit(&self, volume: &Volume, transfer: &Transfer) -> Pass {
        let mut status = volume.status.clone().unwrap_or_default();
        status.transfer = Some(Transfer { commit: true, ..transfer.clone() });
        let committed = match self.volumes.set_status(&volume.metadata, &status).await {
            Err(kube::Error::Api(refusal)) if refusal.code == 422 => {
                return self.fail(volume, refusal.message).await;
            }
            committed => committed?,
        };
        let host = committed.host().unwrap_or_default();
        let (reason, message) = match transfer.request.source {
            Source::Move => ("Moved", format!("it is now on the host {host}")),
            Source::Empty => ("Reset", "it starts empty".into()),
            Source::Backup | Source::Deleted => {
                ("Restored", format!("from {}, on the host {host}", transfer.request.id))
            }
        };
        self.events.normal(committed.object_ref(&()), reason, message);
        Ok(Next::OnChange)
    }
}
