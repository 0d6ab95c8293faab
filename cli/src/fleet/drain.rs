//! `hearth drain`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use hearth_client::watch::{Change, changes, mirror};
use hearth_client::write;
use hearth_types::kubernetes::{Pod, controller_of};
use hearth_types::transfer::{Request, Source};
use hearth_types::{Host, Machine, Placement, Reason, Snapshot, Volume, labels};
use kube::api::{ListParams, ObjectMeta, Patch};
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::flags::{dns_name, length};
use crate::objects::volume::transfer;
use crate::objects::{Cluster, Connection};
use crate::output::{self, Coded, say};

/// How soon an eviction is asked for again, once a PodDisruptionBudget has refused it.
const EVICTION_RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Drain {
    #[arg(value_parser = dns_name)]
    host: String,
    /// Let Machines be placed on it again
    #[arg(long)]
    undo: bool,
    /// Move its Volumes to other hosts too. What uses one is stopped until that has been copied
    #[arg(long, conflicts_with = "undo")]
    move_volumes: bool,
    /// How long to wait for its Volumes and the replicas of its Apps and workloads to move, and its Snapshots to be stored
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = length)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

fn full_name<K: Resource>(object: &K) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

impl Drain {
    pub async fn run(self) -> Result<Value> {
        let cluster = self.connection.open().await?;
        let cordon = Patch::Merge(json!({"spec": {"unschedulable": !self.undo}}));
        Api::<Host>::all(cluster.client.clone()).patch(&self.host, &Default::default(), &cordon).await?;
        let on_host = format!("spec.host={}", self.host);
        if self.undo {
            for placement in Api::<Placement>::all(cluster.client.clone())
                .list(&ListParams::default().fields(&on_host))
                .await?
            {
                if !placement.spec.pod {
                    mark(&cluster, &placement, None).await?;
                }
            }
            say(format_args!("Machines are placed on {} again.", self.host))?;
            return Ok(json!({"host": self.host}));
        }

        let mut state = State::default();
        let is_late = match tokio::time::timeout(self.timeout, self.empty(&cluster, &mut state)).await {
            Ok(emptied) => emptied.map(|()| false)?,
            Err(_) => true,
        };
        let staying = state.staying();
        for (name, why) in &staying {
            say(format_args!("{name} stays: {why}"))?;
        }
        let volumes_left = Vec::from_iter(self.volumes(&cluster).await?.iter().map(full_name));
        if !self.move_volumes && !volumes_left.is_empty() {
            say(format_args!(
                "These Volumes stay: {}. `hearth drain {} --move-volumes` moves them, and stops what uses each meanwhile.",
                volumes_left.join(", "),
                self.host
            ))?;
        }
        if is_late {
            let advice = "`hearth get apps,snapshots,volumes -A -o wide` says why";
            bail!(Coded(
                "timeout",
                format!("{} is not drained: {}; {advice}", self.host, state.what_is_left())
            ));
        }
        if !state.unmoved.is_empty() {
            bail!("{} is not drained: {}", self.host, state.unmoved.join("; "));
        }
        say(format_args!(
            "{0} is drained: {1} moved, and {2} stay. `hearth drain {0} --undo` takes that back.",
            self.host,
            state.evicted.len(),
            staying.len()
        ))?;
        Ok(
            json!({"host": self.host, "moved": Vec::from_iter(state.evicted.values()), "staying": staying, "volumes": volumes_left}),
        )
    }

    /// Those that have data on the host.
    async fn volumes(&self, cluster: &Cluster) -> Result<Vec<Volume>> {
        let on_host = ListParams::default().fields(&format!("status.host={}", self.host));
        let mut volumes = Api::<Volume>::all(cluster.client.clone()).list(&on_host).await?.items;
        volumes.retain(|volume| volume.was_made() && volume.metadata.deletion_timestamp.is_none());
        Ok(volumes)
    }

    /// One that cannot move does not keep the others from it.
    async fn move_volumes(&self, cluster: &Cluster, state: &mut State) -> Result<()> {
        let request = Request { source: Source::Move, ..Default::default() };
        let mut started = Vec::new();
        for volume in self.volumes(cluster).await? {
            state.moving.insert(full_name(&volume));
            // An earlier drain may have begun it.
            if volume.transfer().is_some_and(|transfer| transfer.request.source == Source::Move) {
                started.push((full_name(&volume), Ok(volume)));
                continue;
            }
            let data = cluster.hearth.volume(&volume.namespace().unwrap_or_default(), &volume.name_any());
            started.push((full_name(&volume), data.transfer(&request).await));
        }
        for (name, volume) in started {
            match async { transfer::finish(cluster, &volume?).await }.await {
                Ok(moved) => {
                    say(format_args!("The Volume {name} is on {}.", moved.host().unwrap_or_default()))?
                }
                Err(error) => state.unmoved.push(format!("{name} has not moved: {error:#}")),
            }
            state.moving.remove(&name);
        }
        Ok(())
    }

    /// Returns when the host has no replica that can move, and no Snapshot that only it has.
    async fn empty(&self, cluster: &Cluster, state: &mut State) -> Result<()> {
        if self.move_volumes {
            self.move_volumes(cluster, state).await?;
        }
        let on_host = |field: &str| Config::default().fields(&format!("{field}={}", self.host));
        let mut placements = changes::<Placement>(Api::all(cluster.client.clone()), on_host("spec.host"));
        let mut snapshots = changes::<Snapshot>(Api::all(cluster.client.clone()), on_host("status.host"));
        let mut pods = changes::<Pod>(Api::all(cluster.client.clone()), on_host("spec.nodeName"));
        let spinner = output::spinner(format_args!("Draining {}", self.host));
        loop {
            tokio::select! {
                Some(change) = placements.next() => note(&mut state.placements, change),
                Some(change) = snapshots.next() => note(&mut state.snapshots, change),
                Some(change) = pods.next() => note(&mut state.pods, change),
                () = tokio::time::sleep(EVICTION_RETRY) => {}
            }
            if !state.is_known() {
                continue;
            }
            if state.movable().is_empty() && state.unstored().is_empty() {
                return Ok(());
            }
            spinner.set_message(format!("Draining {}: {}", self.host, state.what_is_left()));
            for placement in state.due() {
                if !placement.spec.pod {
                    mark(cluster, &placement, Some("true")).await?;
                } else if !evict(cluster, &placement).await? {
                    continue;
                }
                state.evicted.insert(placement.spec.machine_uid.clone(), full_name(&placement));
            }
        }
    }
}

/// Objects by their full names. `None` until they have been listed.
type Listed<K> = Option<BTreeMap<String, K>>;

fn note<K: Resource>(listed: &mut Listed<K>, change: Change<K>) {
    mirror(listed, change, |object| (full_name(&object), object));
}

/// What is on the host.
#[derive(Default)]
struct State {
    placements: Listed<Placement>,
    snapshots: Listed<Snapshot>,
    pods: Listed<Pod>,
    /// The full names of the Machines that have been told to move, by their UIDs.
    evicted: BTreeMap<String, String>,
    /// The full names of the Volumes that are being moved.
    moving: BTreeSet<String>,
    /// Why each that could not be moved was not.
    unmoved: Vec<String>,
}

impl State {
    fn is_known(&self) -> bool {
        self.placements.is_some() && self.snapshots.is_some() && self.pods.is_some()
    }

    fn pod_of(&self, placement: &Placement) -> Option<&Pod> {
        self.pods.as_ref()?.get(&full_name(placement))
    }

    /// `None` for a replica that its owner can replace on another host.
    fn why_it_stays(&self, placement: &Placement) -> Option<String> {
        if let Some(mount) = placement.spec.machine.volumes.first() {
            return Some(format!("its Volume {} is on this host", mount.name));
        }
        if !placement.spec.pod {
            let is_replica = placement.labels().contains_key(labels::APP);
            return (!is_replica)
                .then(|| "it is no App's, so nothing replaces it; let it end, or snapshot it".into());
        }
        let owner = self.pod_of(placement).and_then(|pod| controller_of(&pod.metadata));
        match owner.map(|owner| owner.kind.as_str()) {
            None => Some("nothing replaces it; let it end, or delete it".into()),
            Some("DaemonSet") => Some("its DaemonSet runs on every host".into()),
            Some("Job") => Some("its Job would start its work again; let it end, or delete it".into()),
            Some(_) => None,
        }
    }

    fn movable(&self) -> Vec<&Placement> {
        let all = self.placements.iter().flat_map(BTreeMap::values);
        all.filter(|placement| self.why_it_stays(placement).is_none()).collect()
    }

    fn unstored(&self) -> Vec<&Snapshot> {
        let is_hopeless = |snapshot: &Snapshot| {
            snapshot.outcome().is_some_and(|outcome| outcome.reason == Reason::MachineDeleted)
        };
        let all = self.snapshots.iter().flat_map(BTreeMap::values);
        all.filter(|snapshot| snapshot.needed_host().is_some() && !is_hopeless(snapshot)).collect()
    }

    /// Those that are to be told to move now. One that is still to be saved waits for that.
    fn due(&self) -> Vec<Placement> {
        let untaken = self.unstored().into_iter().filter(|snapshot| snapshot.source().is_none());
        let being_saved =
            Vec::from_iter(untaken.filter_map(|snapshot| snapshot.status.as_ref()?.machine_uid.as_ref()));
        let is_due = |uid: &String| !self.evicted.contains_key(uid) && !being_saved.contains(&uid);
        self.movable().into_iter().filter(|placement| is_due(&placement.spec.machine_uid)).cloned().collect()
    }

    fn staying(&self) -> BTreeMap<&String, String> {
        let is_running = |placement: &Placement| match self.pod_of(placement).filter(|_| placement.spec.pod) {
            Some(pod) => !pod.is_finished(),
            None => placement.spec.claim.memory.bytes() > 0 || placement.spec.machine.is_microvm(),
        };
        let running = self.placements.iter().flatten().filter(|(_, placement)| is_running(placement));
        running.filter_map(|(name, placement)| Some((name, self.why_it_stays(placement)?))).collect()
    }

    fn what_is_left(&self) -> String {
        if !self.moving.is_empty() {
            let names = Vec::from_iter(self.moving.iter().map(String::as_str));
            return format!("the moves of the Volumes {} go on", names.join(", "));
        }
        if !self.is_known() {
            return "the API server has not said what is on it".into();
        }
        let mut left = Vec::new();
        let machines = Vec::from_iter(self.movable().into_iter().map(full_name));
        if !machines.is_empty() {
            left.push(format!(
                "{} have not moved yet, and go as soon as they are replaced, or as their PodDisruptionBudgets allow",
                machines.join(", ")
            ));
        }
        for snapshot in self.unstored() {
            left.push(format!("the Snapshot {} is not in the blob store yet", full_name(snapshot)));
        }
        left.join("; ")
    }
}

async fn mark(cluster: &Cluster, placement: &Placement, eviction: Option<&str>) -> Result<()> {
    let machine = ObjectMeta {
        name: placement.metadata.name.clone(),
        uid: Some(placement.spec.machine_uid.clone()),
        ..Default::default()
    };
    let api = cluster.hearth.api::<Machine>(&placement.namespace().unwrap_or_default());
    Ok(write::unless_gone(
        write::merge(&api, &machine, json!({"metadata": {"annotations": {labels::EVICT: eviction}}})).await,
    )?)
}

/// False if a PodDisruptionBudget does not allow that yet.
async fn evict(cluster: &Cluster, placement: &Placement) -> Result<bool> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": placement.name_any()},
        "deleteOptions": {"preconditions": {"uid": placement.spec.machine_uid}},
    });
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &placement.namespace().unwrap_or_default());
    match api
        .create_subresource::<_, Value>("eviction", &placement.name_any(), &Default::default(), &eviction)
        .await
    {
        Err(kube::Error::Api(refusal)) if refusal.code == 429 => Ok(false),
        evicted => Ok(write::unless_gone(evicted).map(|()| true)?),
    }
}
