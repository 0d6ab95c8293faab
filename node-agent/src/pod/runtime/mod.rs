//! What differs between a Pod whose containers are on the host, and one whose containers are in a microVM.

pub mod host;
mod microvm;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hearth_guest::container::{Sharing, Source};
use hearth_guest::pod_folder::Projection;
use hearth_types::kubernetes::PodSpec;
use hearth_types::kubernetes::container::Container;
use hearth_types::machine::Isolation;

use crate::disk::Opened;
use crate::image::Image;
use crate::ledger::Record;
use crate::pod::context::Context;
use crate::uid::Uid;

/// By the name of the container.
pub type Images = BTreeMap<String, Image>;

/// A volume that is not in memory.
pub enum OnDisk<'a> {
    Claim { volume: &'a Uid, bytes: u64 },
    EmptyDir { name: &'a str, bytes: u64 },
}

/// Where the launcher finds such a volume.
pub struct Found {
    pub source: Source,
    pub name: String,
    /// It must stay open until the container has its own hold on it.
    pub opened: Option<Opened>,
}

/// `record` is the Pod's, except where a container is named.
#[async_trait]
pub trait Runtime: Sync {
    /// False after a boot, and after a start that was cut short.
    async fn is_up(&self, context: &Context, record: &Record) -> Result<bool>;

    /// Gets a claim's Volume ready. It `is_new` until the cluster knows that it has been made.
    async fn provide_volume(&self, context: &Context, volume: &Uid, bytes: u64, is_new: bool) -> Result<()>;

    /// The images that the sandbox itself needs. It may be cancelled.
    async fn fetch_images(&self, context: &Arc<Context>) -> Result<Images>;

    /// Adds all else that the sandbox will take of the host.
    async fn reserve(&self, context: &Context, record: &mut Record, images: &Images) -> Result<()>;

    /// Makes what must be there before any container can get ready.
    async fn create(&self, context: &Context, record: &Record) -> Result<()>;

    /// Makes the rest, unless the sandbox is up. It must not be cancelled.
    async fn complete(&self, context: &Context, record: &Record) -> Result<()>;

    /// Returns when the sandbox has ended by itself, and says why.
    async fn until_lost(&self, context: &Context, record: &Record) -> Result<String>;

    /// Where the launcher finds the folder in memory.
    fn shared_folder(&self, context: &Context) -> PathBuf;

    /// `name` is in that folder.
    async fn project(&self, context: &Context, name: &str, projection: &Projection) -> Result<()>;

    /// Up to `most` bytes of a file in that folder.
    async fn read_shared(&self, context: &Context, name: &str, most: usize) -> Result<Vec<u8>>;

    async fn open_volume(&self, context: &Context, volume: OnDisk<'_>) -> Result<Found>;

    /// Adds to a container's record what its next run takes. That has its image.
    async fn reserve_container(&self, context: &Context, uid: &Uid, record: &mut Record) -> Result<()>;

    /// Starts a container's daemon, on a new disk.
    async fn launch(
        &self,
        context: &Context,
        container: &Container,
        uid: &Uid,
        record: &Record,
        sharing: Sharing,
    ) -> Result<()>;
}

pub fn of(spec: &PodSpec) -> &'static dyn Runtime {
    match spec.isolation() {
        Isolation::Container => &host::OnHost,
        Isolation::MicroVM => &microvm::InMicroVm,
    }
}
