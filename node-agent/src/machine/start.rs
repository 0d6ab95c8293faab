//! Starts a machine's container: gathers what it needs, makes it, and bootstraps its daemon.

use anyhow::{Context, Result, anyhow};
use hearth_types::machine::HOST_IMAGE;
use hearth_types::{Outcome, Placement};
use kube::ResourceExt;
use ring::rand::{SecureRandom, SystemRandom};

use super::bootstrap::{self, Identity};
use super::inputs::{self, Inputs};
use super::worker::Worker;
use crate::container::{BRIEF_LINGER, Container};
use crate::image::{Image, Login};
use crate::ledger::Life;
use crate::network::{self, Namespace};

impl Worker {
    /// One attempt. If something is missing, it reports that, waits for a change, and returns.
    pub(super) async fn start(&mut self, placement: &Placement) -> Result<()> {
        (self.record.namespace, self.record.name) =
            (placement.namespace().unwrap_or_default(), placement.name_any());
        self.halt(BRIEF_LINGER).await?;
        let inputs =
            match inputs::fetch(&self.node.client, &self.record.namespace, &placement.spec.machine).await? {
                Ok(inputs) => inputs,
                Err(missing) => {
                    self.report_waiting(missing.outcome.clone());
                    self.unless_reordered(missing.until_changed(&self.node.client)).await;
                    return Ok(());
                }
            };
        match self.unless_reordered(self.image(placement, &inputs)).await {
            Some(Ok(image)) => self.launch(placement, &inputs, image).await,
            Some(Err(outcome)) => {
                self.report_waiting(outcome);
                self.pause().await;
                Ok(())
            }
            None => Ok(()),
        }
    }

    async fn image(&self, placement: &Placement, inputs: &Inputs) -> Result<Image, Outcome> {
        let reference = placement.spec.machine.image.as_deref().unwrap_or_default();
        if let Some(image) = self.record.image.clone().filter(|_| reference != HOST_IMAGE) {
            return Ok(image);
        }
        // A retry keeps showing why the last attempt failed.
        if !self.has_reported() {
            self.report_waiting(Outcome::reconciling("Starting", format!("getting the image {reference}")));
        }
        let login =
            inputs.docker_config.as_deref().map(|config| Login { namespace: &self.record.namespace, config });
        self.node.images.ensure(reference, login).await.map_err(|error| error.outcome(reference))
    }

    async fn launch(&mut self, placement: &Placement, inputs: &Inputs, image: Image) -> Result<()> {
        let (node, spec) = (self.node.clone(), &placement.spec.machine);
        let (uid, name) = (&self.uid.clone(), &placement.name_any());
        let Some(_turn) = self.unless_reordered(node.runtime.take_turn()).await else { return Ok(()) };
        // Kept in memory even if the write fails, so that it is used again or freed.
        let slot = match self.record.slot {
            Some(slot) => slot,
            None => *self.record.slot.insert(node.network.reserve(&self.record.namespace)?),
        };
        let (cgroup, token) = (node.runtime.cgroup_for(uid), new_token()?);
        self.update(|record| {
            (record.cgroup, record.image, record.token) = (Some(cgroup.clone()), Some(image.clone()), token);
            (record.grace_seconds, record.disowned_at) = (spec.grace_period().as_secs(), None);
        })
        .await?;

        let (folder, namespace) = (node.ledger.folder(uid), Namespace::create().await?);
        let container = Container { uid, name, folder: &folder, spec, image: &image, cgroup: &cgroup };
        let (launched, connected) = tokio::join!(
            node.runtime.launch(&container, &namespace),
            node.network.connect(uid, slot, &namespace)
        );
        launched.context("cannot start its container")?;
        connected.context("cannot connect it to the network")?;

        let identity = Identity { placement, host: &node.name, address: slot.address };
        let message = bootstrap::compose(&identity, &self.record, &image, inputs, network::resolv_conf());
        self.update(|record| record.life = Life::Started).await?;
        self.guest()
            .bootstrap(&message)
            .await
            .with_context(|| format!("cannot bootstrap it{}", container.last_words()))
    }
}

fn new_token() -> Result<String> {
    let mut bytes = [0; 24];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(hex::encode(bytes))
}
