//! Hearth's kinds, and everything that can be said about them without I/O.
//!
//! The kinds are ordinary [`kube`] resources. Later releases add fields, so end struct literals with
//! `..Default::default()`.

#[doc(hidden)]
pub mod acme;
pub mod app;
pub mod backup;
pub mod clock;
pub mod condition;
pub mod deleted_volume;
pub mod digest;
pub mod duration;
#[doc(hidden)]
pub mod fleet;
pub mod git_sync;
pub mod host;
pub mod image;
#[doc(hidden)]
pub mod kubernetes;
pub mod labels;
pub mod limits;
pub mod machine;
pub mod manifest;
pub mod name;
pub mod namespace_policy;
pub mod placement;
pub mod platform;
pub mod preview;
pub mod quantity;
mod reason;
pub mod restored;
pub mod revocation;
pub mod sandbox_options;
pub mod service_name;
pub mod site;
pub mod snapshot;
pub mod task;
pub mod text;
pub mod traffic;
pub mod transfer;
pub mod validation;
pub mod volume;
mod written;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use app::{App, AppSpec, AppStatus};
pub use condition::Outcome;
pub use deleted_volume::{DeletedVolume, DeletedVolumeSpec};
pub use digest::Digest;
pub use duration::Duration;
pub use git_sync::{GitSync, GitSyncSpec, GitSyncStatus};
pub use host::{Host, HostSpec, HostStatus};
pub use image::{Image, ImageSpec, ImageStatus};
pub use machine::{Machine, MachineSpec, MachineStatus};
pub use namespace_policy::{NamespacePolicy, NamespacePolicySpec};
pub use placement::{Placement, PlacementSpec};
pub use quantity::Quantity;
pub use reason::Reason;
pub use revocation::{Revocation, RevocationSpec};
pub use service_name::{ServiceName, ServiceNameSpec};
pub use site::Site;
pub use snapshot::{Snapshot, SnapshotSpec, SnapshotStatus};
pub use task::{Task, TaskSpec, TaskStatus};
pub use volume::{Volume, VolumeSpec, VolumeStatus};

/// The API group of Hearth's own kinds.
pub const GROUP: &str = "hearth.dev";

/// The definition of each of Hearth's own kinds.
pub fn definitions() -> Vec<CustomResourceDefinition> {
    vec![
        App::crd(),
        DeletedVolume::crd(),
        GitSync::crd(),
        Host::crd(),
        Image::crd(),
        Machine::crd(),
        NamespacePolicy::crd(),
        Placement::crd(),
        Revocation::crd(),
        ServiceName::crd(),
        Snapshot::crd(),
        Task::crd(),
        Volume::crd(),
    ]
}

/// Whether a field can be left out of JSON, because a reader would assume the same value.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
