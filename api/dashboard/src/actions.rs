//! The paths under `/dashboard/`. Each does what the command of that name does.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hearth_manifests::{Declared, Kinds, Origin, apply, rehearse};
use hearth_types::{Machine, limits, manifest, name};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Session;

/// Stands for a file's name in messages.
const PASTED: &str = "manifest";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    namespace: String,
    name: String,
    count: Option<u16>,
}

pub async fn answer(session: Arc<Session>, request: Request<Full<Bytes>>) -> Response {
    act(&session, request).await.unwrap_or_else(|error| {
        (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"message": explain(&error)}))).into_response()
    })
}

async fn act(session: &Session, request: Request<Full<Bytes>>) -> Result<Response> {
    let (head, body) = request.into_parts();
    let Query(Parameters { namespace, name, count }) = Query::try_from_uri(&head.uri)?;
    let (client, body) = (&session.client, body.collect().await?.to_bytes());
    let namespace = if namespace.is_empty() { &session.namespace } else { &namespace };
    name::dns_label(namespace).map_err(|rule| anyhow!("the namespace {rule}"))?;
    let machine = || name::dns_label(&name).map(|()| &name).map_err(|rule| anyhow!("the name {rule}"));
    let answer = match (head.method.as_str(), head.uri.path().trim_start_matches("/dashboard/")) {
        ("GET", "session") => {
            json!({"namespace": namespace, "server": session.server, "version": env!("CARGO_PKG_VERSION")})
        }
        ("POST", "yaml") => return Ok(manifest::to_yaml(&serde_json::from_slice(&body)?).into_response()),
        ("POST", verb @ ("diff" | "apply")) => {
            send(&client.kube(), namespace, &body, verb == "apply").await?
        }
        ("POST", "suspend") => json!(client.suspend(namespace, machine()?).await?),
        ("POST", "resume") => json!(client.resume(namespace, machine()?, |_| {}).await?),
        ("POST", "fork") => {
            let count = count.unwrap_or(1);
            ensure!((1..=limits::FORKS).contains(&count), "a fork makes 1 to {} Machines", limits::FORKS);
            let parent: Machine = client.api(namespace).get(machine()?).await?;
            let children = client.fork(&parent, count, |_| {}, |_| {}).await?;
            json!({"machines": Vec::from_iter(children.iter().map(ResourceExt::name_any))})
        }
        _ => bail!("there is no such action"),
    };
    Ok(Json(answer).into_response())
}

async fn send(client: &kube::Client, namespace: &str, text: &[u8], is_real: bool) -> Result<Value> {
    let origin = |line| Origin { file: PASTED.into(), line };
    let documents =
        manifest::parse(text).map_err(|error| anyhow!("{}: {}", origin(error.line), error.cause))?;
    ensure!(!documents.is_empty(), "there are no objects in the manifest");
    let (kinds, mut objects) = (Kinds::discover(client).await?, Vec::new());
    for manifest::Document { line, object } in documents {
        objects.push(Declared::new(origin(line), object, namespace, &kinds).with_context(|| origin(line))?);
    }
    let (rehearsed, mut results) = (rehearse(client, &mut objects).await?, Vec::new());
    for (declared, rehearsal) in objects.iter().zip(rehearsed) {
        let change = if is_real { apply(client, declared).await? } else { rehearsal };
        results.push(json!({
            "kind": declared.kind_name(),
            "namespace": declared.kind.is_namespaced.then_some(&declared.namespace),
            "name": declared.name,
            "result": change.verdict(),
            "diff": (!is_real).then(|| change.into_diff(declared)),
        }));
    }
    Ok(json!({"objects": results}))
}

/// A refusal by the server is given in the server's words.
fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(refusal) = cause.downcast_ref() {
            parts.push(hearth_client::write::explain(refusal));
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}
