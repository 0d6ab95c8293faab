//! Finds the container of a Pod that a call is for, and relays requests to its daemon.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hearth_client::guest::Guest;
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::pod::container_id;
use hearth_types::kubernetes::pod_status::ContainerStatus;
use http::StatusCode;
use http::request::Parts;
use kube::ResourceExt;

use super::guest::{self, refuse};
use super::locate::{self, Located};
use crate::api::Api;
use crate::auth::Identity;
use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::request::Call;

pub struct Container {
    pub pod_uid: String,
    pub id: String,
    pub status: ContainerStatus,
    pub spec: hearth_types::kubernetes::container::Container,
}

/// `None` if the call is for a Machine, under either of its names. With no `name`, the Pod's first container is meant.
pub async fn find(api: &Api, call: &Call, name: Option<&str>) -> Result<Option<Container>> {
    if !call.resource.is::<Pod>() {
        return Ok(None);
    }
    api.cache.catch_up().await?;
    let found = api.cache.read().get(&call.resource, &call.key());
    let Some(pod) = found.filter(|found| !found.is_listed_twice) else { return Ok(None) };
    let pod: Pod = pod.typed()?;
    let name = name.or(pod.spec.containers.first().map(|first| first.name.as_str())).unwrap_or_default();
    let Some(spec) = pod.spec.all_containers().find(|container| container.name == name).cloned() else {
        return Err(ApiError::bad_request(format_args!(
            "container {name} is not valid for pod {}",
            call.name
        )));
    };
    let pod_uid = pod.uid().unwrap_or_default();
    let unreported = || ContainerStatus { name: name.into(), ..Default::default() };
    let status = pod.status.of_container(name).cloned().unwrap_or_else(unreported);
    Ok(Some(Container { id: container_id(&pod_uid, name), pod_uid, status, spec }))
}

/// The way to the daemon of that container or Machine, with the server's own rights. Gives the container too.
pub async fn daemon(
    api: &Arc<Api>,
    call: &Call,
    query: &Query,
    patience: Duration,
) -> Result<(Guest, Option<Container>)> {
    let client = api.client(Identity::Part("pod-exec")).with_patience(patience);
    let container = find(api, call, query.text("container")).await?;
    let guest = match &container {
        Some(container) => client.container(&call.namespace, &call.name, &container.spec.name),
        None => {
            locate::container(call, query)?;
            locate::machine(api, call).await?;
            client.guest(&call.namespace, &call.name)
        }
    };
    Ok((guest, container))
}

impl Container {
    /// `None` if its Pod has not been placed.
    pub fn agent(&self, api: &Api, call: &Call) -> Result<Option<Located>> {
        let located = locate::agent_of(api, &call.key(), &self.pod_uid)?;
        Ok(located.map(|located| Located { uid: self.id.clone(), ..located }))
    }

    pub fn not_running(&self, call: &Call) -> String {
        let name = &self.status.name;
        match (&self.status.state.terminated, &self.status.state.waiting) {
            (Some(_), _) => format!("container {name:?} in pod {:?} has ended", call.name),
            (None, Some(waiting)) => {
                format!("container {name:?} in pod {:?} is waiting to start: {}", call.name, waiting.reason)
            }
            (None, None) => format!("container {name:?} in pod {:?} is waiting to start", call.name),
        }
    }
}

/// The tail of the path is the container's name, and then `wake`, or `guest` and a route of its daemon.
pub async fn relay(api: &Api, call: &Call, head: &Parts, body: &mut Body) -> Result<Response> {
    let (name, route) = call.tail.split_once('/').ok_or_else(ApiError::no_route)?;
    let container =
        find(api, call, Some(name)).await?.ok_or_else(|| ApiError::not_found(&call.resource, &call.name))?;
    let state = &container.status.state;
    // One that has only just started may not have been reported yet.
    let is_stuck = state.waiting.as_ref().is_some_and(|waiting| !waiting.message.is_empty());
    let located = container.agent(api, call)?.filter(|_| state.terminated.is_none() && !is_stuck);
    let Some(located) = located else {
        return Ok(refuse(StatusCode::CONFLICT, "finished", container.not_running(call)).into_response());
    };
    if route == "wake" {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let route = route.strip_prefix("guest/").ok_or_else(ApiError::no_route)?;
    let passing =
        |status: tonic::Status| refuse(StatusCode::SERVICE_UNAVAILABLE, "starting", status.message().into());
    Ok(guest::pass_on(located, route, head, body).await.map_err(passing).into_response())
}
