//! Empties a deleted Namespace, says what is left in it, and then lets it go.

use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use futures::{StreamExt, future};
use hearth_client::{watch, write};
use hearth_types::labels::NAMESPACE_FINALIZER;
use k8s_openapi::api::core::v1::{Namespace, NamespaceCondition, NamespaceStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DeleteParams, ListParams};
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher::Config;
use kube::runtime::{Controller, WatchStreamExt, reflector};
use kube::{Api, Client, Error, ResourceExt, Result};

use crate::kinds::Kind;

const RETRY: Duration = Duration::from_millis(500);
/// In case a departure was missed while a watch was being renewed.
const REPAIR: Duration = Duration::from_secs(30);
const NAMES_SHOWN: usize = 3;

/// `departures` gives the namespace of each object that has gone.
pub async fn run(client: Client, kinds: Arc<[Kind]>, departures: mpsc::Receiver<String>) {
    let (namespaces, writer) = reflector::store();
    let changes = watch::events::<Namespace>(Api::all(client.clone()), Config::default()).map(Ok);
    let retry = |namespace: Arc<Namespace>, error: &Error, _| {
        if !write::is_conflict(error) {
            tracing::warn!("Namespace {}: {}; trying again", namespace.name_any(), write::explain(error));
        }
        Action::requeue(RETRY)
    };
    Controller::for_stream(reflector(writer, changes).applied_objects(), namespaces)
        .reconcile_on(departures.map(|name| ObjectRef::new(&name)))
        .run(reconcile, retry, Arc::new((client, kinds)))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile(seen: Arc<Namespace>, context: Arc<(Client, Arc<[Kind]>)>) -> Result<Action> {
    let (client, kinds) = &*context;
    if seen.metadata.deletion_timestamp.is_none() {
        return Ok(Action::await_change());
    }
    // The one that we saw may have gone since, and its name be in use again.
    let (api, name) = (Api::<Namespace>::all(client.clone()), seen.name_any());
    let namespace = api.get_opt(&name).await?.filter(|live| live.uid() == seen.uid());
    let Some(namespace) =
        namespace.filter(|live| live.finalizers().iter().any(|held| held == NAMESPACE_FINALIZER))
    else {
        return Ok(Action::await_change());
    };

    // The server creates nothing in a deleted namespace, so once these lists are empty they stay so.
    let mut remains = Vec::new();
    // The data of its Volumes outlasts it.
    for kind in kinds.iter().filter(|kind| kind.is_namespaced && kind.resource.kind != "DeletedVolume") {
        let mut objects = kind.list(client, Some(&name)).await?;
        if objects.iter().any(|object| object.deletion_timestamp.is_none()) {
            kind.api(client, Some(&name))
                .delete_collection(&DeleteParams::default(), &ListParams::default())
                .await?;
            objects = kind.list(client, Some(&name)).await?;
        }
        remains.extend(describe(kind, &objects));
    }
    if remains.is_empty() {
        write::release(&api, &namespace.metadata, NAMESPACE_FINALIZER).await?;
        return Ok(Action::await_change());
    }

    let condition = NamespaceCondition {
        type_: "NamespaceContentRemaining".into(),
        status: "True".into(),
        reason: Some("SomeResourcesRemain".into()),
        message: Some(format!(
            "waiting for {}. A Machine goes when its host has stopped it; if that host will not return, delete its Host",
            remains.join(" and ")
        )),
        last_transition_time: namespace.metadata.deletion_timestamp.clone(),
    };
    let status =
        NamespaceStatus { conditions: Some(vec![condition]), ..namespace.status.clone().unwrap_or_default() };
    write::unless_gone(write::status(&api, &namespace.metadata, &status).await)?;
    Ok(Action::requeue(REPAIR))
}

fn describe(kind: &Kind, objects: &[ObjectMeta]) -> Option<String> {
    let finalizers = objects.first()?.finalizers.as_deref().unwrap_or_default().join(", ");
    let names: Vec<&str> =
        objects.iter().filter_map(|object| object.name.as_deref()).take(NAMES_SHOWN).collect();
    let more = if objects.len() > NAMES_SHOWN { " and more" } else { "" };
    Some(format!("{} {}{more} (held by {finalizers})", kind.resource.plural, names.join(", ")))
}
