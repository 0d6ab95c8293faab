//! Deletes Machines, Snapshots and DeletedVolumes whose time is up.

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use hearth_client::events::Recorder;
use hearth_client::lifecycle::Namespaced;
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::{DeletedVolume, Machine, Snapshot};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};

const RETRY: Duration = Duration::from_secs(2);
/// A timer stands still while a laptop sleeps, and the deadlines are on the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub async fn run(client: Client, events: Recorder) {
    let machines = expire(&client, &events, |machine: &Machine| {
        machine.expiry().map(|(time, field)| (time, format!("lifetime.{field}")))
    });
    let snapshots = expire(&client, &events, |snapshot: &Snapshot| {
        snapshot.expiry().map(|time| (time, "keepFor".into()))
    });
    let deleted_volumes = expire(&client, &events, |deleted: &DeletedVolume| {
        deleted.spec.expires_at.as_ref().map(|time| (time.0, "expiresAt".into()))
    });
    tokio::join!(machines, snapshots, deleted_volumes);
}

struct Doom {
    time: Timestamp,
    field: String,
    object: ObjectReference,
    /// The version that the deadline was read from. A later one may have moved it.
    version: Option<String>,
}

async fn expire<K: Namespaced>(
    client: &Client,
    events: &Recorder,
    expiry: fn(&K) -> Option<(Timestamp, String)>,
) {
    let mut changes = changes::<K>(Api::all(client.clone()), Config::default());
    let mut dooms: HashMap<Option<String>, Doom> = HashMap::new();
    let doom = |object: &K| {
        let (time, field) = expiry(object).filter(|_| object.meta().deletion_timestamp.is_none())?;
        Some((
            object.uid(),
            Doom { time, field, object: object.object_ref(&()), version: object.resource_version() },
        ))
    };
    loop {
        let next = dooms.values().map(|doom| doom.time).min();
        let wait = next
            .and_then(|next| next.duration_since(Timestamp::now()).try_into().ok())
            .unwrap_or(Duration::ZERO);
        tokio::select! {
            biased;
            Some(change) = changes.next() => match change {
                Change::Reset(all) => dooms = all.iter().filter_map(doom).collect(),
                Change::Put(object) => {
                    dooms.remove(&object.uid());
                    dooms.extend(doom(&object));
                }
                Change::Gone(object) => drop(dooms.remove(&object.uid())),
            },
            () = tokio::time::sleep(wait.min(LONGEST_SLEEP)), if next.is_some() => {
                for doom in dooms.values_mut().filter(|doom| doom.time <= Timestamp::now()) {
                    match delete::<K>(client, doom).await {
                        Ok(()) => events.normal(doom.object.clone(), "Expired", format!("deleted, as its {} says", doom.field)),
                        Err(error) if write::is_conflict(&error) => {}
                        Err(error) => tracing::warn!("cannot delete what has expired: {}; trying again", write::explain(&error)),
                    }
                    doom.time = Timestamp::now() + RETRY;
                }
            }
        }
    }
}

async fn delete<K: Namespaced>(client: &Client, Doom { object, version, .. }: &Doom) -> kube::Result<()> {
    let api: Api<K> = Api::namespaced(client.clone(), object.namespace.as_deref().unwrap_or_default());
    let params = DeleteParams::default()
        .preconditions(Preconditions { uid: object.uid.clone(), resource_version: version.clone() });
    write::unless_gone(api.delete(object.name.as_deref().unwrap_or_default(), &params).await)
}
