//! Deletes Machines, Snapshots and DeletedVolumes whose time is up, or suspends or stops a Machine that asks for that.

use std::sync::Arc;

use hearth_client::events::Recorder;
use hearth_client::lifecycle::Namespaced;
use hearth_client::write;
use hearth_types::{DeletedVolume, Machine, Snapshot, clock};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};

use crate::framework::{Collection, Controller, Indexed, Key, Manager, Next, Pass};

struct Expiry {
    time: Timestamp,
    /// The one that says so.
    field: String,
}

struct Lifetime<K> {
    objects: Collection<K>,
    events: Recorder,
    expiry: fn(&K) -> Option<Expiry>,
}

struct Pauses {
    machines: Collection<Machine>,
}

impl Controller for Pauses {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let machine = self.machines.get(&key).filter(|machine| machine.metadata.deletion_timestamp.is_none());
        let Some(machine) = machine else { return Ok(Next::OnChange) };
        let Some((time, state)) = machine.pause() else { return Ok(Next::OnChange) };
        if time > clock::now() {
            return Ok(Next::at(Some(time)));
        }
        let paused = serde_json::json!({"spec": {"state": state, "lifetime": {"expiresAt": null}}});
        let written = write::merge(&self.machines.api(&key.namespace), &machine.metadata, paused).await;
        self.machines.shown(written).await?;
        Ok(Next::OnChange)
    }
}

pub fn add(manager: &mut Manager) {
    let pauses = Pauses { machines: manager.collection("lifetime") };
    manager.add("machine-pause", pauses).on::<Machine>(|_, machine| {
        machine.pause().map(|_| Key::of(&machine.metadata)).into_iter().collect()
    });
    add_for(manager, "machine-lifetime", |machine: &Machine| {
        machine.expiry().map(|(time, field)| Expiry { time, field: format!("lifetime.{field}") })
    });
    add_for(manager, "snapshot-lifetime", |snapshot: &Snapshot| {
        snapshot.expiry().map(|time| Expiry { time, field: "keepFor".into() })
    });
    add_for(manager, "deleted-volume-lifetime", |deleted: &DeletedVolume| {
        deleted.spec.expires_at.as_ref().map(|time| Expiry { time: time.0, field: "expiresAt".into() })
    });
}

fn add_for<K: Indexed + Namespaced>(
    manager: &mut Manager,
    name: &'static str,
    expiry: fn(&K) -> Option<Expiry>,
) {
    let lifetime = Lifetime { objects: manager.collection("lifetime"), events: manager.events(), expiry };
    manager
        .add(name, lifetime)
        .on::<K>(|this, object| (this.expiry)(object).map(|_| Key::of(object.meta())).into_iter().collect());
}

impl<K: Indexed + Namespaced> Controller for Lifetime<K> {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let object = self.objects.get(&key).filter(|object| object.meta().deletion_timestamp.is_none());
        let Some(object) = object else { return Ok(Next::OnChange) };
        let Some(expiry) = (self.expiry)(&object) else { return Ok(Next::OnChange) };
        if expiry.time > clock::now() {
            return Ok(Next::at(Some(expiry.time)));
        }
        // At this version only, since a later one may have moved the time.
        let preconditions = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        let params = DeleteParams::default().preconditions(preconditions);
        write::unless_gone(self.objects.api(&key.namespace).delete(&key.name, &params).await)?;
        self.events.normal(
            object.object_ref(&()),
            "Expired",
            format!("deleted, as its {} says", expiry.field),
        );
        self.objects.see_deleted(object.meta()).await;
        Ok(Next::OnChange)
    }
}
