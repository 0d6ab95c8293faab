//! What a machine needs of its host, whichever runtime it has.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hearth_client::inputs::Inputs;
use hearth_types::machine::Isolation;
use hearth_types::{Outcome, Placement};
use kube::ResourceExt;

use super::Runtime;
use crate::authority::Authority;
use crate::handle::MachineHandle;
use crate::image::{self, Image};
use crate::network::{Policy, Slot};
use crate::uid::Uid;
use crate::{Node, directory};

/// What a worker needs of the host's kernel and its images, whichever runtime it has.
#[async_trait]
pub trait HostResources: Send + Sync {
    fn runtime(
        self: Arc<Self>,
        isolation: Isolation,
        uid: Uid,
        handle: Arc<MachineHandle>,
    ) -> Box<dyn Runtime>;

    /// It may be cancelled.
    async fn image(self: Arc<Self>, placement: &Placement, inputs: &Inputs) -> Result<Image, Outcome>;

    /// Notes that it has been in use until now.
    fn touch_image(&self, image: &Image);

    /// In memory only. The next agent learns of it from the record.
    fn reserve_address(&self, placement: &Placement) -> Result<Slot>;

    /// Puts a machine's firewall rules in force.
    async fn admit(&self, slot: Slot, policy: &Policy) -> Result<()>;

    /// Tells the edge of a machine.
    fn publish(&self, slot: Slot, placement: &Placement) -> Result<()>;

    /// The certificate of the authority with which the edge adds headers to requests.
    fn authority(&self) -> Result<String>;

    /// Undoes `admit` and `publish`.
    async fn expel(&self, slot: Slot) -> Result<()>;

    fn free_address(&self, slot: Slot);

    /// For a machine that has no object to hold an Event.
    async fn warn(&self, reason: &str, message: String);
}

#[async_trait]
impl HostResources for Node {
    fn runtime(
        self: Arc<Self>,
        isolation: Isolation,
        uid: Uid,
        handle: Arc<MachineHandle>,
    ) -> Box<dyn Runtime> {
        super::of(self, isolation, uid, handle)
    }

    async fn image(self: Arc<Self>, placement: &Placement, inputs: &Inputs) -> Result<Image, Outcome> {
        image::for_machine::ensure(self, placement, inputs).await
    }

    fn touch_image(&self, image: &Image) {
        self.images.touch(image);
    }

    fn reserve_address(&self, placement: &Placement) -> Result<Slot> {
        self.network.reserve(&placement.namespace().unwrap_or_default(), placement.spec.zone)
    }

    async fn admit(&self, slot: Slot, policy: &Policy) -> Result<()> {
        self.network.admit(slot, policy).await
    }

    fn publish(&self, slot: Slot, placement: &Placement) -> Result<()> {
        self.directory.publish(slot.address, &directory::Entry::of(placement))
    }

    fn authority(&self) -> Result<String> {
        Ok(Authority::ensure(&self.folder)?.certificate)
    }

    async fn expel(&self, slot: Slot) -> Result<()> {
        self.network.expel(slot).await?;
        Ok(self.directory.withdraw(slot.address)?)
    }

    fn free_address(&self, slot: Slot) {
        self.network.free(slot);
    }

    async fn warn(&self, reason: &str, message: String) {
        self.warn_on_host(reason, message).await;
    }
}
