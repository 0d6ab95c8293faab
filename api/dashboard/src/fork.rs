//! Forks a Machine as `hearth fork` does, and names each copy at once, so that the page can show how it stands.
//!
//! The answer has a line `{"created": NAME}` for each copy. Its last is `{"isDone": true}` or `{"failure": MESSAGE}`.

use std::convert::Infallible;

use anyhow::{Result, anyhow, ensure};
use axum::body::Body;
use axum::response::Response;
use futures::StreamExt;
use hearth_client::Client;
use hearth_types::{Machine, limits, name};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
pub struct Asked {
    name: String,
    uid: String,
    count: u16,
}

pub async fn start(client: &Client, namespace: &str, asked: Asked) -> Result<Response> {
    let Asked { name, uid, count } = asked;
    name::dns_label(&name).map_err(|rule| anyhow!("the name {rule}"))?;
    ensure!((1..=limits::FORKS).contains(&count), "a fork makes 1 to {} Machines", limits::FORKS);
    let parent: Machine = client.api(namespace).get(&name).await?;
    ensure!(parent.uid() == Some(uid), "the Machine {name} has been deleted, and another has its name");

    // It never holds more than a line for each copy, and one.
    let (lines, receiver) = futures::channel::mpsc::unbounded();
    let client = client.clone();
    // It goes on though the tab is closed, since it has a Snapshot to delete.
    tokio::spawn(async move {
        let on_creation = |copy: &Machine| drop(lines.unbounded_send(json!({"created": copy.name_any()})));
        let last = match client.fork(&parent, count, on_creation, |_| {}).await {
            Ok(_) => json!({"isDone": true}),
            Err(error) => json!({"failure": error.to_string()}),
        };
        let _ = lines.unbounded_send(last);
    });
    Ok(Response::new(Body::from_stream(receiver.map(|line| Ok::<_, Infallible>(format!("{line}\n"))))))
}
