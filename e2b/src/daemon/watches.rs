//! The calls of the service `filesystem.Filesystem` that watch a folder, as a stream or by polling.

use axum::body::Body;
use axum::response::Response;
use axum::{Extension, Json};
use futures::{StreamExt, TryStreamExt, future, stream};
use hearth_client::guest::{Change, ChangeKind, Changes, Guest};
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{self, Answer, CallError, Unary};
use super::entries::{as_caller, describe};
use super::{Sandbox, path_or_home};
use crate::failure::Failure;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Call {
    path: String,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

impl Call {
    async fn open(&self, guest: &Guest) -> Answer<u64> {
        Ok(guest.watch(path_or_home(&self.path), self.recursive, self.include_entry).await?)
    }

    fn id(&self) -> Answer<u64> {
        Ok(self.watcher_id.parse().map_err(|_| Failure::not_found("there is no such watcher"))?)
    }
}

fn events(changes: &Changes) -> Answer<Vec<Value>> {
    if changes.has_lost_some {
        return Err(Failure::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "there were too many changes, and some are lost",
        )
        .into());
    }
    Ok(changes.changes.iter().map(event).collect())
}

fn event(change: &Change) -> Value {
    let kind = match change.kind {
        ChangeKind::Create => "EVENT_TYPE_CREATE",
        ChangeKind::Write => "EVENT_TYPE_WRITE",
        ChangeKind::Remove => "EVENT_TYPE_REMOVE",
        ChangeKind::Rename => "EVENT_TYPE_RENAME",
        ChangeKind::Chmod => "EVENT_TYPE_CHMOD",
    };
    let mut event = json!({"name": change.name, "type": kind});
    if let Some(entry) = &change.entry {
        event["entry"] = describe(entry);
    }
    event
}

pub async fn create(
    Extension(sandbox): Extension<Sandbox>,
    headers: HeaderMap,
    Unary(call): Unary<Call>,
) -> Answer {
    let id = call.open(&as_caller(&sandbox, &headers)).await?;
    Ok(Json(json!({"watcherId": id.to_string()})))
}

pub async fn read(Extension(sandbox): Extension<Sandbox>, Unary(call): Unary<Call>) -> Answer {
    Ok(Json(json!({"events": events(&sandbox.guest.take_changes(call.id()?).await?)?})))
}

pub async fn remove(Extension(sandbox): Extension<Sandbox>, Unary(call): Unary<Call>) -> Answer {
    sandbox.guest.end_watch(call.id()?).await?;
    Ok(Json(json!({})))
}

/// A watch that ends with its stream.
struct Followed {
    guest: Guest,
    id: u64,
    offset: u64,
}

impl Drop for Followed {
    fn drop(&mut self) {
        let guest = self.guest.clone();
        let id = self.id;
        tokio::spawn(async move { guest.end_watch(id).await });
    }
}

pub async fn stream(Extension(sandbox): Extension<Sandbox>, headers: HeaderMap, body: Body) -> Response {
    let opened = async {
        let call: Call = connect::only_message(body).await?;
        let guest = as_caller(&sandbox, &headers);
        let followed = Followed { id: call.open(&guest).await?, guest, offset: 0 };
        let batches = stream::try_unfold(followed, async |mut followed| {
            let changes = followed.guest.next_changes(followed.id, followed.offset).await?;
            followed.offset = changes.offset;
            let messages = events(&changes)?.into_iter().map(|event| Ok(json!({"filesystem": event})));
            Ok::<_, CallError>(Some((stream::iter(messages), followed)))
        });
        let messages = stream::once(future::ok(json!({"start": {}}))).chain(batches.try_flatten());
        Ok(connect::kept_alive(messages.boxed(), &headers, json!({"keepalive": {}})))
    };
    connect::respond(opened.await)
}
