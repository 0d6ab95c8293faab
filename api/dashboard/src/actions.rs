//! The paths under `/dashboard/`: the work that takes more than one request to the cluster.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hearth_types::{manifest, name};
use http::{Request, StatusCode};
use serde::Deserialize;
use serde_json::{from_slice, json};

use crate::{Session, draft, fork};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    namespace: String,
}

pub async fn answer(session: Arc<Session>, request: Request<Bytes>) -> Response {
    act(&session, request).await.unwrap_or_else(|error| {
        (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"message": explain(&error)}))).into_response()
    })
}

async fn act(session: &Session, request: Request<Bytes>) -> Result<Response> {
    let (head, body) = request.into_parts();
    let Query(Parameters { namespace }) = Query::try_from_uri(&head.uri)?;
    let namespace = if namespace.is_empty() { &session.namespace } else { &namespace };
    name::dns_label(namespace).map_err(|rule| anyhow!("the namespace {rule}"))?;
    let kube = session.client.kube();
    Ok(match (head.method.as_str(), head.uri.path().trim_start_matches("/dashboard/")) {
        ("GET", "session") => {
            let version = env!("CARGO_PKG_VERSION");
            Json(json!({"namespace": namespace, "server": session.server, "version": version}))
                .into_response()
        }
        ("POST", "yaml") => manifest::to_yaml(&from_slice(&body)?).into_response(),
        ("POST", "diff") => Json(draft::diff(&kube, namespace, &from_slice(&body)?).await?).into_response(),
        ("POST", "apply") => Json(draft::apply(&kube, namespace, &from_slice(&body)?).await?).into_response(),
        ("POST", "fork") => fork::start(&session.client, namespace, from_slice(&body)?).await?,
        _ => bail!("there is no such action"),
    })
}

/// A refusal by the server is given in the server's words.
pub fn explain(error: &anyhow::Error) -> String {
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
