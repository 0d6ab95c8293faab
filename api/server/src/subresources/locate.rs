//! Finds the agent that has a Machine.

use hearth_proto::agent_client::AgentClient;
use hearth_types::{Host, Machine, Placement};
use kube::ResourceExt;
use tonic::transport::Channel;

use crate::api::Api;
use crate::error::{ApiError, Result};
use crate::names::{Key, Names};
use crate::query::Query;
use crate::request::Call;

pub struct Located {
    pub agent: AgentClient<Channel>,
    pub uid: String,
}

pub async fn machine(api: &Api, call: &Call) -> Result<Machine> {
    object(api, call).await
}

/// Refuses a request for a container that a Machine does not have.
pub fn container(call: &Call, query: &Query) -> Result<()> {
    match query.text("container").filter(|name| *name != hearth_types::machine::POD_CONTAINER) {
        Some(name) => Err(ApiError::bad_request(format_args!(
            "container {name} is not valid for pod {}, whose only one is main",
            call.name
        ))),
        None => Ok(()),
    }
}

/// The object that a call is for, as it is now.
pub async fn object<K: serde::de::DeserializeOwned>(api: &Api, call: &Call) -> Result<K> {
    api.cache.catch_up().await?;
    let object = api.cache.read().get(call.resource.source(), &call.key());
    object.ok_or_else(|| ApiError::not_found(&call.resource, &call.name))?.typed()
}

/// `None` if it has not been placed.
pub fn agent(api: &Api, machine: &Machine) -> Result<Option<Located>> {
    let key = Key::new(&machine.namespace().unwrap_or_default(), &machine.name_any());
    agent_of(api, &key, &machine.uid().unwrap_or_default())
}

/// The same for the Machine or the Pod with this key and UID.
pub fn agent_of(api: &Api, key: &Key, uid: &str) -> Result<Option<Located>> {
    let placement = api.cache.read().get(&Names::of::<Placement>(), key);
    let placement = placement
        .map(|placement| placement.typed::<Placement>())
        .transpose()?
        .map(|placement| placement.spec);
    let Some(placement) = placement.filter(|placement| placement.machine_uid == uid) else {
        return Ok(None);
    };
    Ok(Some(Located { agent: agent_on(api, &placement.host)?, uid: placement.machine_uid }))
}

pub fn agent_on(api: &Api, name: &str) -> Result<AgentClient<Channel>> {
    let unreachable = |why: &str| ApiError::unavailable(format_args!("cannot reach the Host {name}: {why}"));
    let host = api.cache.read().get(&Names::of::<Host>(), &Key::new("", name));
    let endpoint = host
        .ok_or_else(|| unreachable("it was deleted"))?
        .typed::<Host>()?
        .status
        .and_then(|status| status.endpoint);
    api.agents.client(name, endpoint.ok_or_else(|| unreachable("it has not reported an endpoint"))?)
}
