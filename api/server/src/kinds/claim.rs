//! A PersistentVolumeClaim, and a StorageClass.

use hearth_store::Txn;
use hearth_types::Quantity;
use hearth_types::backup::{BEFORE_ANNOTATION, BackupPolicy};
use hearth_types::kubernetes::claim::{PROTECTION_FINALIZER, volume_name};
use hearth_types::kubernetes::{Claim, Pod, StorageClass};
use hearth_types::validation::Problems;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::defaults;
use crate::admission::native::{self, Native};
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::volumes;
use crate::layout;
use crate::names::Names;
use crate::registry::{Change, Column, Resource, Rights, Strategy, Write};
use crate::verb::Subresource;

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["pvc".into()],
        columns: vec![
            Column::name(),
            Column::computed("Status", "string", |claim| {
                if claim["metadata"]["deletionTimestamp"].is_null() {
                    claim["status"]["phase"].clone()
                } else {
                    "Terminating".into()
                }
            }),
            Column::path("Volume", "string", ".spec.volumeName"),
            Column::path("Capacity", "string", ".status.capacity.storage"),
            Column::path("Access Modes", "string", ".spec.accessModes[0]"),
            Column::path("StorageClass", "string", ".spec.storageClassName"),
            Column::age(),
        ],
        subresources: vec![Subresource::Status],
        returns_deleted: true,
        rights: Rights {
            view: &[(READ, "persistentvolumeclaims"), ("get", "persistentvolumeclaims/status")],
            edit: &[(WRITE, "persistentvolumeclaims")],
            admin: &[],
        },
        strategy: Box::new(ClaimStrategy),
        ..Resource::native::<Claim>("Asks for a Volume that Pods can mount.")
    }
}

pub fn classes() -> Resource {
    Resource {
        short_names: vec!["sc".into()],
        columns: vec![
            Column::name(),
            Column::path("Provisioner", "string", ".provisioner"),
            Column::path("ReclaimPolicy", "string", ".reclaimPolicy"),
            Column::age(),
        ],
        returns_deleted: true,
        ..Resource::native::<StorageClass>(
            "Says whether the Volume of a claim goes with it. Every class gives a Volume.",
        )
    }
}

impl Native for Claim {
    fn complete(object: &mut Value, stored: Option<&Value>) {
        let volume = volume_name(object["metadata"]["name"].as_str().unwrap_or_default());
        if let Some(stored) = stored {
            defaults::set(
                &mut object["spec"]["storageClassName"],
                stored["spec"]["storageClassName"].clone(),
            );
        }
        defaults::fill_claim(&mut object["spec"], volume);
    }

    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        problems.within("spec", |problems| self.spec.validate(problems));
        BackupPolicy::of_annotations(self.annotations(), problems);
        if let Some(named) =
            self.spec.volume_name.as_ref().filter(|named| **named != volume_name(&self.name_any()))
        {
            problems.invalid(
                "spec.volumeName",
                named,
                "Hearth has no PersistentVolumes; without this field, the claim gets a Volume",
            );
        }
        native::only_these_change(object, stored, &["resources"], problems);
        let size = &self.spec.resources.requests.storage;
        let earlier = stored.and_then(|stored| {
            Quantity::deserialize(&stored["spec"]["resources"]["requests"]["storage"]).ok()
        });
        if let Some(earlier) = earlier.filter(|earlier| earlier.bytes() > size.bytes()) {
            problems.invalid(
                "spec.resources.requests.storage",
                size,
                format_args!("cannot shrink from {earlier}"),
            );
        }
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({"phase": "Pending"}));
        if object["metadata"]["deletionTimestamp"].is_null() {
            native::hold(object, PROTECTION_FINALIZER);
        }
    }
}

struct ClaimStrategy;

impl Strategy for ClaimStrategy {
    fn authorise_write(&self, state: &State, write: &Write<'_>) -> Result<(), String> {
        let pointer = format!("/metadata/annotations/{}", BEFORE_ANNOTATION.replace('/', "~1"));
        volumes::may_set_command(state, write, &pointer, &Names::of::<Pod>())
    }

    /// A new claim takes over the Volume of an earlier one of its name, so a deletion of that must see it.
    fn guard(&self, txn: Txn, _: &State, change: &mut Change<'_>) -> Result<Txn> {
        Ok(if change.stored.is_none() {
            txn.put(layout::volume_guard(change.key.namespace()), "")
        } else {
            txn
        })
    }
}

impl Native for StorageClass {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        if self.provisioner.is_empty() {
            problems.required("provisioner", "such as hearth.dev/volume");
        }
    }
}
