//! Gathers what a machine needs to start, and starts it if it is a container.

use anyhow::{Context, Result};

use hearth_client::inputs::{self, Inputs};
use hearth_guest::protocol::Bootstrap;
use hearth_types::{Outcome, Placement};
use kube::ResourceExt;

use super::bootstrap::{self, Identity};
use super::worker::Worker;
use super::{BRIEF_LINGER, microvm};
use crate::container::Container;
use crate::image::Image;
use crate::ledger::Life;
use crate::network::{Namespace, Slot};
use crate::snapshot::{self, Fetched};
use crate::{dns, random};

impl Worker {
    /// One attempt. If something is missing, it reports that, waits for a change, and returns.
    pub(super) async fn start(&mut self, placement: &Placement) -> Result<()> {
        self.halt(BRIEF_LINGER).await?;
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
            Some(Ok(image)) => return Ok(Some((inputs, image))),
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
            Fetched::Archive(file) => snapshot::restore(&self.folder(), file).await,
            Fetched::Shelved(generation) => microvm::inherit(self.folder(), generation).await,
        };
        restored.context("cannot unpack its Snapshot")?;
        self.update(|record| record.is_restored = true).await.map(|()| true)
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

    async fn launch(&mut self, placement: &Placement, inputs: &Inputs, image: Image) -> Result<()> {
        let (node, spec) = (self.node.clone(), &placement.spec.machine);
        let (uid, name) = (&self.uid.clone(), &placement.name_any());
        let Some(_turn) = self.unless_reordered(node.starts.acquire()).await else { return Ok(()) };
        let presence = self.presence.clone();
        let _alone = presence.turn.lock().await;
        let (slot, folder) = (self.reserve_slot(placement)?, self.folder());
        let (cgroup, token) = (node.cgroups.of(&uid.to_string(), &folder), random::token()?);
        let recording = self.update(|record| {
            (record.cgroup, record.image, record.token) = (Some(cgroup.clone()), Some(image.clone()), token);
            (record.grace_seconds, record.disowned_at) = (spec.grace_period().as_secs(), None);
        });
        // The namespace goes with this process, so it need not wait for the record.
        let (recorded, namespace) = tokio::join!(recording, Namespace::create());
        let namespace = recorded.and(namespace)?;

        let container = Container {
            uid,
            name,
            folder: &folder,
            spec,
            image: &image,
            cgroup: &cgroup,
            volumes: &self.volume_paths(spec),
        };
        let (launched, connected) = tokio::join!(
            node.containers.launch(&container, &namespace),
            node.network.connect(uid, slot, &self.record.policy, &namespace)
        );
        launched.context("cannot start its container")?;
        connected.context("cannot connect it to the network")?;

        let message = self.bootstrap_message(placement, slot, &image, inputs)?;
        self.update(|record| record.life = Life::Started).await?;
        self.guest()
            .bootstrap(&message)
            .await
            .with_context(|| format!("cannot bootstrap it{}", container.last_words()))
    }
}
