//! Snapshots of sandboxes, and forks.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use futures::future::join_all;
use hearth_client::write;
use hearth_types::{Duration, Machine, MachineSpec, Snapshot, labels};
use http::StatusCode;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::caller::{Asked, Caller, Sent, id_of};
use super::catalog::{NAME_LABEL, split_name};
use super::create::{self, Unfinished};
use super::network;
use super::page::{self, Page};
use super::sandbox::{self, KIND_LABEL, RECORD, SANDBOX, USUAL_TIMEOUT_SECONDS};
use crate::failure::{Failure, Result};

const KIND: &str = "snapshot";
const MOST_FORKS: u16 = 100;
/// If a fork is cut off, its Snapshot goes by itself after this long.
const FORK_SNAPSHOT_SECONDS: u64 = 3600;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    name: Option<String>,
    pub taken_micros: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    name: Option<String>,
    memory: Option<bool>,
    timeout: Option<u32>,
    count: Option<u16>,
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
}

fn describe(snapshot: &Snapshot) -> Value {
    let record: Record = sandbox::record_of(snapshot);
    json!({"snapshotID": snapshot.name_any(), "names": Vec::from_iter(record.name)})
}

fn snapshot_name() -> String {
    format!("snapshot-{}", uuid::Uuid::new_v4().simple())
}

pub async fn create(
    caller: Caller,
    Path(id): Path<String>,
    Sent(wanted): Sent<Wanted>,
) -> Result<(StatusCode, Json<Value>)> {
    let machine = caller.sandbox(&id).await?;
    let taken = caller.client.snapshot(&machine, Some(snapshot_name()), None).await?;
    let stored = async {
        if wanted.memory == Some(false)
            && taken.status.as_ref().is_some_and(|status| status.platform.is_some())
        {
            return Err(Failure::invalid("a microVM's snapshot has its memory; pause it without that first"));
        }
        let record = Record { name: wanted.name.clone(), taken_micros: Timestamp::now().as_microsecond() };
        let name = wanted.name.as_deref().map(|name| id_of(split_name(name).0));
        let marks = json!({"metadata": {"labels": {KIND_LABEL: KIND, NAME_LABEL: name}, "annotations": {RECORD: json!(record).to_string()}}});
        caller.client.until_stored(&taken).await?;
        let any_version = kube::api::ObjectMeta { resource_version: None, ..taken.metadata.clone() };
        Ok(write::merge(&caller.api::<Snapshot>(), &any_version, marks).await?)
    };
    match stored.await {
        Ok(snapshot) => Ok((StatusCode::CREATED, Json(describe(&snapshot)))),
        Err(failure) => {
            write::delete(&caller.api::<Snapshot>(), &taken.metadata).await?;
            Err(failure)
        }
    }
}

pub async fn list(
    caller: Caller,
    Asked(page): Asked<Page>,
    Asked(wanted): Asked<Wanted>,
) -> Result<Response> {
    let name = wanted.name.as_deref().map(|name| id_of(split_name(name).0));
    let mut items = Vec::new();
    for snapshot in sandbox::all_marked::<Snapshot>(&caller, KIND).await? {
        let has_name =
            |name: &String| snapshot.labels().get(NAME_LABEL) == Some(name) || snapshot.name_any() == *name;
        if wanted.sandbox.as_ref().is_none_or(|id| snapshot.spec.machine == *id)
            && name.as_ref().is_none_or(has_name)
        {
            let taken = Timestamp::from_microsecond(sandbox::record_of::<Record>(&snapshot).taken_micros)
                .unwrap_or_default();
            items.push((page::key(taken, &snapshot.name_any()), describe(&snapshot)));
        }
    }
    page.of(items)
}

/// Each fork succeeds or fails by itself.
pub async fn fork(
    caller: Caller,
    Path(id): Path<String>,
    Sent(wanted): Sent<Wanted>,
) -> Result<(StatusCode, Json<Vec<Value>>)> {
    let count = wanted.count.unwrap_or(1);
    if !(1..=MOST_FORKS).contains(&count) {
        return Err(Failure::invalid(format_args!("count must be from 1 to {MOST_FORKS}")));
    }
    let parent = caller.sandbox(&id).await?;
    let has_values = parent
        .spec
        .network
        .headers()
        .iter()
        .any(|header| header.secret_key_ref.name == network::secret_name(&id));
    let values = if has_values { caller.find::<Secret>(&network::secret_name(&id)).await? } else { None };
    let keep_for = Some(Duration::from_secs(FORK_SNAPSHOT_SECONDS));
    let snapshot = caller.client.snapshot(&parent, Some(snapshot_name()), keep_for).await?;
    let timeout = wanted.timeout.unwrap_or(USUAL_TIMEOUT_SECONDS);
    let one = async || {
        let child = copy_of(&parent, &snapshot, timeout);
        let mut unfinished = Unfinished { caller: caller.clone(), id: child.metadata.name.clone() };
        let started = async {
            let child = caller.api::<Machine>().create(&PostParams::default(), &child).await?;
            if let Some(values) = values.clone() {
                network::store(&caller, &child, values).await?;
            }
            create::start(&caller, &child, timeout).await?;
            caller.hand_over(&child).await
        };
        match started.await {
            Ok(answer) => (json!({"sandbox": answer}), unfinished),
            Err(failure) => {
                unfinished.remove().await;
                (json!({"error": failure.to_json()}), unfinished)
            }
        }
    };
    let mut forks = join_all((0..count).map(|_| one())).await;
    // It would go by itself.
    let _ = write::delete(&caller.api::<Snapshot>(), &snapshot.metadata).await;
    for (_, unfinished) in &mut forks {
        unfinished.id = None;
    }
    Ok((StatusCode::CREATED, Json(forks.into_iter().map(|(answer, _)| answer).collect())))
}

fn copy_of(parent: &Machine, snapshot: &Snapshot, timeout: u32) -> Machine {
    let id = create::new_id(&parent.namespace().unwrap_or_default());
    let record =
        sandbox::Record { started_micros: Timestamp::now().as_microsecond(), ..sandbox::record_of(parent) };
    let mut spec = MachineSpec {
        snapshot_ref: snapshot.metadata.name.clone(),
        expose: parent.spec.expose.clone(),
        lifetime: parent.spec.lifetime.clone(),
        network: parent.spec.network.clone(),
        ..Default::default()
    };
    for header in spec.network.headers.iter_mut().flatten() {
        if header.secret_key_ref.name == network::secret_name(&parent.name_any()) {
            header.secret_key_ref.name = network::secret_name(&id);
        }
    }
    sandbox::set_timeout(&mut spec.lifetime, timeout);
    create::set_identity(&mut spec, &id, &record.template_id);
    let mut child = Machine::new(&id, spec);
    *child.labels_mut() = parent.labels().clone();
    child.labels_mut().insert(labels::FORKED_FROM.into(), parent.name_any());
    sandbox::mark(&mut child, SANDBOX, &record);
    child
}
