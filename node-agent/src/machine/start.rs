//! Gathers what a machine needs to start, and starts it if it is a container.

use std::future::pending;

use anyhow::{Context, Result};
use hearth_client::inputs::{self, Inputs};
use hearth_guest::protocol::Bootstrap;
use hearth_types::namespace_policy::FORBIDDEN;
use hearth_types::{Outcome, Placement};
use kube::ResourceExt;

use super::bootstrap::{self, Identity};
use super::worker::Worker;
use super::{BRIEF_LINGER, microvm, reporter};
use crate::container::Container;
use crate::disk::{Opened, Storage};
use crate::image::Image;
use crate::ledger::{Life, Record};
use crate::network::{Namespace, Slot};
use crate::snapshot::{self, Fetched};
use crate::{dns, random};

impl Worker {
    /// One attempt. If something is missing, it reports that, waits for a change, and returns.
    pub(super) async fn start(&mut self, placement: &Placement) -> Result<()> {
        self.halt(BRIEF_LINGER).await?;
        let isolation = placement.spec.machine.isolation.unwrap_or_default();
        if !self.obeys_policy(placement.spec.policy.check_isolation(&self.record.namespace, isolation)).await
        {
            return Ok(());
        }
        if placement.spec.machine.is_microvm() {
            return self.start_microvm(placement).await;
        }
        match self.gather(placement).await? {
            Some((inputs, image))
                if self.ensure_disk(placement).await? && self.take_volumes(placement, false).await? =>
            {
                self.launch(placement, &inputs, image).await
            }
            _ => Ok(()),
        }
    }

    /// If not, it has said why, and waited for a new order. A machine that has run is left to run again.
    async fn obeys_policy(&self, verdict: Result<(), String>) -> bool {
        let Some(why) = verdict.err().filter(|_| self.record.has_never_run()) else { return true };
        self.report_waiting(Outcome::stalled(FORBIDDEN, why));
        self.unless_reordered(pending::<()>()).await;
        false
    }

    /// `None` if it is to be looked at again.
    pub(super) async fn gather(&mut self, placement: &Placement) -> Result<Option<(Inputs, Image)>> {
        let inputs =
            match inputs::fetch(&self.node.client.kube(), &self.record.namespace, &placement.spec.machine)
                .await?
            {
                Ok(inputs) => inputs,
                Err(missing) => {
                    self.report_waiting(missing.outcome.clone());
                    self.unless_reordered(missing.until_changed(&self.node.client.kube())).await;
                    return Ok(None);
                }
            };
        match self.unless_reordered(self.image(placement, &inputs)).await {
            Some(Ok(image)) => {
                let policy = &placement.spec.policy;
                if image.host_folders.is_empty()
                    || self.obeys_policy(policy.check_host_image(&self.record.namespace)).await
                {
                    return Ok(Some((inputs, image)));
                }
            }
            Some(Err(outcome)) => {
                self.report_waiting(outcome);
                self.pause().await;
            }
            None => {}
        }
        Ok(None)
    }

    /// It is kept in memory even if the record cannot be written, so that it is used again or freed.
    pub(super) fn reserve_slot(&mut self, placement: &Placement) -> Result<Slot> {
        let slot = self
            .record
            .slot
            .map_or_else(|| self.node.network.reserve(&self.record.namespace, placement.spec.zone), Ok)?;
        Ok(*self.record.slot.insert(slot))
    }

    /// Makes its disk from its Snapshot, if that is still to do. False if it is to be looked at again.
    pub(super) async fn ensure_disk(&mut self, placement: &Placement) -> Result<bool> {
        let Some(origin) = placement.spec.origin.as_ref().filter(|_| !self.record.is_restored) else {
            return Ok(true);
        };
        let Some(data) = self
            .unless_reordered(snapshot::fetch(
                &self.node,
                &self.record.namespace,
                origin,
                placement.spec.machine.is_microvm(),
            ))
            .await
        else {
            return Ok(false);
        };
        let Some(data) = data.with_context(|| format!("cannot fetch the Snapshot {}", origin.name))? else {
            let message = format!(
                "the Snapshot {} was deleted before it could start; create the Machine again",
                origin.name
            );
            self.report_waiting(Outcome::stalled("SnapshotNotFound", message));
            self.pause().await;
            return Ok(false);
        };
        // So that its folder is known as its own, whenever this is cut short.
        self.update(|_| {}).await?;
        let restored = match data {
            Fetched::Archive(file) => {
                let size = placement.spec.machine.resources.disk().bytes();
                snapshot::restore(&self.node, &self.folder(), size, file).await
            }
            Fetched::Shelved(generation) => microvm::inherit(self.folder(), generation).await,
        };
        restored.context("cannot unpack its Snapshot")?;
        let note = |record: &mut Record| {
            record.is_restored = true;
            record.ids = None;
        };
        self.update(note).await.map(|()| true)
    }

    pub(super) fn bootstrap_message(
        &self,
        placement: &Placement,
        slot: Slot,
        image: &Image,
        inputs: &Inputs,
    ) -> Result<Bootstrap> {
        let identity = Identity { placement, host: &self.node.name, slot };
        let mut message = bootstrap::compose(
            &identity,
            &self.record,
            image,
            inputs,
            dns::resolv_conf(slot, &self.record.namespace),
        )?;
        if let Some(vm) = &mut message.vm {
            vm.first_log_segment = hearth_guest::log::next_segment(&self.folder().state())?;
        }
        Ok(message)
    }

    /// Moves a plain folder into a filesystem of its size. If that fails, the folder serves as it is until the next start.
    async fn limit(&self, placement: &Placement, storage: &Storage, size: u64, what: &str) {
        if !self.node.disks.can_limit(storage) {
            return;
        }
        self.report_waiting(Outcome::reconciling(
            "Starting",
            format!("moving {what} to a filesystem of its own"),
        ));
        if let Err(error) = self.node.disks.limit(storage, size).await {
            let message = format!(
                "{what} could not be moved to a filesystem of its own, so the Machine is stopped if it writes too much: {error:#}"
            );
            self.node.events.warning(reporter::about(placement), "NotMoved", message);
        }
    }

    async fn launch(&mut self, placement: &Placement, inputs: &Inputs, image: Image) -> Result<()> {
        let node = self.node.clone();
        let spec = &placement.spec.machine;
        let uid = &self.uid.clone();
        let folder = self.folder();
        let disk_size = spec.resources.disk().bytes();
        let presence = self.presence.clone();
        let volumes: Vec<Storage> =
            self.record.volumes.iter().map(|volume| node.volumes.storage(volume)).collect();
        {
            // Before it takes a turn among the starts, since this can take minutes.
            let _alone = presence.turn.lock().await;
            self.limit(placement, &folder.storage(), disk_size, "its disk").await;
            for ((storage, size), mount) in volumes.iter().zip(&self.volume_sizes).zip(&spec.volumes) {
                self.limit(placement, storage, *size, &format!("the Volume {}", mount.name)).await;
            }
        }
        let Some(_turn) = self.unless_reordered(node.starts.acquire()).await else { return Ok(()) };
        let _alone = presence.turn.lock().await;
        let slot = self.reserve_slot(placement)?;
        let mut opened_volumes = Vec::new();
        for (storage, size) in volumes.iter().zip(&self.volume_sizes) {
            opened_volumes
                .push(node.disks.open_for_use(storage, *size).await.context("cannot open its Volume")?);
        }
        let ids = self.choose_ids(spec, &image).await?;
        let cgroup = node.cgroups.of(&uid.to_string(), &folder);
        let token = random::token()?;
        let recording = self.update(|record| {
            record.cgroup = Some(cgroup.clone());
            record.image = Some(image.clone());
            record.ids = ids.clone();
            record.token = token;
            record.grace_seconds = spec.grace_period().as_secs();
            record.disowned_at = None;
        });
        // The namespace goes with this process, so it need not wait for the record.
        let (recorded, namespace) = tokio::join!(recording, Namespace::create());
        let namespace = recorded.and(namespace)?;
        let disk =
            node.disks.open_for_use(&folder.storage(), disk_size).await.context("cannot open its disk")?;
        self.shift_files(&image).await?;

        let container = Container {
            uid,
            name: &placement.name_any(),
            folder: &folder,
            spec,
            image: &image,
            cgroup: &cgroup,
            ids: ids.as_ref(),
            disk: disk.source(),
            volumes: opened_volumes.iter().map(Opened::source).collect(),
        };
        let (launched, connected) = tokio::join!(
            node.containers.launch(&container, &namespace),
            node.network.connect(uid, slot, &self.record.policy, &namespace)
        );
        launched.context("cannot start its container")?;
        connected.context("cannot connect it to the network")?;

        let message = self.bootstrap_message(placement, slot, &image, inputs)?;
        self.update(|record| record.life = Life::Started).await?;
        let bootstrapped = self.guest().bootstrap(&message).await;
        node.disks.restock(disk_size);
        bootstrapped.with_context(|| format!("cannot bootstrap it{}", container.last_words()))
    }
}
