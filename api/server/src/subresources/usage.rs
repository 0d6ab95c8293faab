//! Answers Kubernetes' metrics API, with one question to each host that it concerns.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use hearth_proto::{Rate, RatesRequest};
use hearth_types::kubernetes::Pod;
use hearth_types::kubernetes::pod::container_id;
use hearth_types::kubernetes::usage::{Amounts, ContainerUsage};
use hearth_types::machine::POD_CONTAINER;
use hearth_types::{Host, Machine, Quantity};
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::locate;
use crate::api::Api;
use crate::cache::Object;
use crate::error::{ApiError, Result};
use crate::names::Names;
use crate::query::Query;
use crate::request::Call;
use crate::selector::Selector;
use crate::wire::json_response;

/// A host that takes longer is left out.
const HOST_DEADLINE: Duration = Duration::from_secs(5);

/// A Pod, a Machine or a Host.
struct Subject {
    metadata: Value,
    host: String,
    /// Each container's name, and what its host knows it by. A Host itself has the empty ID.
    parts: Vec<(String, String)>,
}

impl Subject {
    fn new(object: &impl ResourceExt, host: String, parts: Vec<(String, String)>) -> Self {
        let metadata =
            json!({"name": object.name_any(), "namespace": object.namespace(), "labels": object.labels()});
        Self { metadata, host, parts }
    }

    fn of_host(object: &Object) -> Option<Self> {
        let host: Host = object.typed().ok()?;
        Some(Self::new(&host, host.name_any(), vec![Default::default()]))
    }

    fn of_pod(object: &Object) -> Option<Self> {
        if object.is_listed_twice {
            let machine: Machine = object.typed().ok()?;
            let host = machine.status.as_ref()?.host.clone()?;
            return Some(Self::new(&machine, host, vec![(POD_CONTAINER.into(), machine.uid()?)]));
        }
        let pod = object.parsed::<Pod>().filter(|pod| !pod.is_finished())?;
        let uid = pod.uid()?;
        let parts = pod.spec.all_containers().map(|each| (each.name.clone(), container_id(&uid, &each.name)));
        Some(Self::new(pod, pod.spec.node_name.clone()?, parts.collect()))
    }
}

pub async fn answer(api: &Arc<Api>, call: &Call, query: &Query) -> Result<Response> {
    let resource = &call.resource;
    let selector = Selector::parse(call, query)?;
    let source = if resource.namespaced { Names::of::<Pod>() } else { Names::of::<Host>() };
    let is_wanted = |object: &&Arc<Object>| {
        selector.matches(object) && (call.name.is_empty() || object.key.name() == call.name)
    };
    api.cache.catch_up().await?;
    let objects = Vec::from_iter(api.cache.read().table(&source).objects().filter(is_wanted).cloned());
    let read = if resource.namespaced { Subject::of_pod } else { Subject::of_host };
    let subjects = Vec::from_iter(objects.iter().filter_map(|object| read(object)));

    let mut questions: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for subject in &subjects {
        questions.entry(&subject.host).or_default().extend(subject.parts.iter().map(|(_, id)| id.clone()));
    }
    let asking = Vec::from_iter(questions.into_iter().map(|(host, ids)| ask(api, host, ids)));
    let answers: HashMap<&str, HashMap<String, Rate>> =
        futures::future::join_all(asking).await.into_iter().flatten().collect();
    let mut items =
        subjects.iter().filter_map(|subject| item(call, subject, answers.get(subject.host.as_str())?));
    let body = if call.name.is_empty() {
        json!({"apiVersion": resource.api_version(), "kind": resource.list_kind, "metadata": {}, "items": Vec::from_iter(items)})
    } else {
        items.next().ok_or_else(|| ApiError::not_found(resource, &call.name))?
    };
    Ok(json_response(StatusCode::OK, body.to_string()))
}

async fn ask<'a>(api: &Api, host: &'a str, ids: Vec<String>) -> Option<(&'a str, HashMap<String, Rate>)> {
    let mut agent = locate::agent_on(api, host).ok()?;
    let answer = tokio::time::timeout(HOST_DEADLINE, agent.rates(RatesRequest { ids })).await.ok()?.ok()?;
    Some((host, answer.into_inner().rates))
}

/// `None` if nothing of it runs.
fn item(call: &Call, subject: &Subject, rates: &HashMap<String, Rate>) -> Option<Value> {
    let mut window_ms = 0;
    let mut measured = Vec::new();
    for (name, id) in &subject.parts {
        let Some(rate) = rates.get(id) else { continue };
        window_ms = rate.window_ms.max(window_ms);
        let usage = Amounts {
            cpu: Quantity::from_millis(rate.cpu_millis),
            memory: Quantity::from_bytes(rate.memory_bytes),
        };
        measured.push(ContainerUsage { name: name.clone(), usage });
    }
    let mut item = json!({
        "apiVersion": call.resource.api_version(),
        "kind": call.resource.kind,
        "metadata": subject.metadata,
        "timestamp": Timestamp::now().strftime("%FT%TZ").to_string(),
        "window": format!("{window_ms}ms"),
    });
    let first = measured.first()?;
    if call.resource.namespaced {
        item["containers"] = json!(measured);
    } else {
        item["usage"] = json!(first.usage);
    }
    Some(item)
}
