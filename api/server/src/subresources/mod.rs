//! The parts of objects that lead elsewhere: to a Machine, to the blob store, or to the server's keys.

mod container;
mod content;
mod data;
mod exec;
mod guest;
mod locate;
mod log;
mod port_forward;
mod spdy;
mod token;
mod usage;
mod volume;

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use http::StatusCode;
use http::request::Parts;
use serde_json::json;

use crate::api::Api;
use crate::error::Result;
use crate::query::Query;
use crate::registry::Nature;
use crate::request::Call;
use crate::verb::{Subresource, Verb};
use crate::verbs::delete::{self, Deletion};
use crate::wire::body::Payload;
use crate::wire::json_response;
use crate::{verbs, webhooks};

/// Answers any call that has been authorised. What is about the object itself goes to the verbs.
pub async fn dispatch(
    api: &Arc<Api>,
    call: &Call,
    query: &Query,
    head: &Parts,
    body: &mut Body,
) -> Result<Response> {
    verbs::require_served(call)?;
    let payload = async |body| Payload::read(&head.headers, body, api.limits.client_deadline).await;
    match call.subresource {
        None if matches!(call.resource.nature, Nature::Measured) => {
            Box::pin(usage::answer(api, call, query)).await
        }
        None | Some(Subresource::Status | Subresource::Scale) => {
            verbs::dispatch(api, call, query, head, body).await
        }
        Some(Subresource::Log) if call.verb == Verb::Update => {
            log::keep(api, call, query, payload(body).await?).await
        }
        Some(Subresource::Log) => log::stream(api, call, query).await,
        Some(Subresource::Logs) => log::of_replicas(api, call).await,
        Some(Subresource::Blobs) => content::transfer(api, call, head, body).await,
        Some(Subresource::Guest) => guest::relay(api, call, head, body).await,
        Some(Subresource::Containers) => {
            // It can do all that an exec can.
            let as_exec = Call { subresource: Some(Subresource::Exec), ..call.clone() };
            webhooks::allow_connection(api, &as_exec, &json!({"apiVersion": "v1", "kind": "PodExecOptions"}))
                .await?;
            container::relay(api, call, head, body).await
        }
        Some(Subresource::Eviction) => {
            let deletion = Deletion::of_eviction(query, &payload(body).await?.object()?)?;
            delete::one(api, call, &deletion).await?;
            let done = json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "code": 201});
            Ok(json_response(StatusCode::CREATED, done.to_string()))
        }
        Some(Subresource::Usage) => guest::usage(api, call, query).await,
        Some(Subresource::Wake) => guest::wake(api, call).await,
        Some(Subresource::Preview) => guest::preview(api, call, query).await,
        Some(Subresource::Data) if call.resource.is::<hearth_types::Snapshot>() => {
            data::transfer(api, call, query, body).await
        }
        Some(Subresource::Data | Subresource::Backups | Subresource::Transfer) => {
            Box::pin(volume::answer(api, call, query, head, body)).await
        }
        Some(Subresource::Token) => {
            token::issue(api, call, &payload(body).await?.object()?, query.dry_run()?).await
        }
        Some(stream @ (Subresource::Exec | Subresource::Attach)) => {
            let options = json!({
                "apiVersion": "v1",
                "kind": if stream == Subresource::Exec { "PodExecOptions" } else { "PodAttachOptions" },
                "container": query.text("container"),
                "command": query.all("command"),
                "stdin": query.flag("stdin"),
                "tty": query.flag("tty"),
            });
            webhooks::allow_connection(api, call, &options).await?;
            exec::start(api, call, query, head).await
        }
        Some(Subresource::PortForward) => {
            let options = json!({"apiVersion": "v1", "kind": "PodPortForwardOptions"});
            webhooks::allow_connection(api, call, &options).await?;
            port_forward::start(api, call, query, head).await
        }
    }
}
