//! Applies as kubectl does by default. The record is kept in kubectl's annotation, so the two can take turns on one object.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use hearth_types::limits;
use http::{Method, Request, header};
use kube::Client;
use serde_json::{Map, Value, json};

use crate::{DEFINITION, Declared, Upcoming, stage};

/// The owner of the fields that are set here.
pub const MANAGER: &str = "kubectl-client-side-apply";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What `get -o yaml` prints but the server owns. A stale copy of it must not make an apply fail.
const SERVER_FIELDS: [&str; 5] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];

/// An object before and after an apply, as far as a manifest can declare it.
pub struct Change {
    pub before: Option<Value>,
    pub after: Value,
}

impl Change {
    pub fn verdict(&self) -> &'static str {
        match &self.before {
            None => "created",
            Some(before) if *before == self.after => "unchanged",
            Some(_) => "configured",
        }
    }
}

/// Puts objects in the order in which they are applied, and has the server try each without storing it. So one bad
/// document stores none.
pub async fn rehearse(client: &Client, objects: &mut [Declared]) -> Result<Vec<Change>> {
    objects.sort_by_key(|declared| stage(&declared.kind.name()));
    let mut changes = Vec::new();
    let mut seen = HashSet::new();
    let mut upcoming = Upcoming::default();
    for declared in &*objects {
        let Declared { origin, namespace, object, .. } = declared;
        ensure!(
            seen.insert((declared.label(), namespace)),
            "{origin}: {} is declared twice",
            declared.label()
        );
        let change = match send(client, declared, true).await {
            Err(error) if upcoming.excuses(declared, &error) => {
                Change { before: None, after: declarable(object) }
            }
            change => change.with_context(|| origin.clone())?,
        };
        if change.before.is_none() || (declared.kind_name() == DEFINITION && change.verdict() != "unchanged")
        {
            upcoming.add(declared);
        }
        changes.push(change);
    }
    Ok(changes)
}

/// Creates or patches one object.
pub async fn apply(client: &Client, declared: &Declared) -> Result<Change> {
    send(client, declared, false).await.with_context(|| declared.origin.clone())
}

/// Creates or patches one object, or only has the server try that.
pub async fn send(client: &Client, declared: &Declared, is_dry: bool) -> kube::Result<Change> {
    let live = declared.kind.api(client, Some(&declared.namespace)).get_opt(&declared.name).await?;
    send_over(client, declared, live.map(|live| json!(live)), None, is_dry).await
}

/// Creates or patches one object. It is refused with 409 unless that is still at the version of `live`, or still absent.
pub async fn apply_over(client: &Client, declared: &Declared, live: Option<Value>) -> kube::Result<Change> {
    let version = live.as_ref().map(|live| live["metadata"]["resourceVersion"].clone());
    send_over(client, declared, live, version, false).await
}

async fn send_over(
    client: &Client,
    declared: &Declared,
    live: Option<Value>,
    version: Option<Value>,
    is_dry: bool,
) -> kube::Result<Change> {
    let api = declared.kind.api(client, Some(&declared.namespace));
    let write = async |method: Method, path: String, media_type: &str, body: Value| {
        let url = format!(
            "{}{path}?fieldValidation=Strict&fieldManager={MANAGER}{}",
            api.resource_url(),
            if is_dry { "&dryRun=All" } else { "" }
        );
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, media_type);
        client
            .request::<Value>(request.body(body.to_string().into_bytes()).map_err(kube::Error::HttpError)?)
            .await
    };
    let wanted = recorded(&declared.object);
    let Some(live) = live else {
        let created = write(Method::POST, String::new(), "application/json", wanted).await?;
        return Ok(Change { before: None, after: declarable(&created) });
    };
    let last = live["metadata"]["annotations"][LAST_APPLIED]
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok());
    let mut patch = patch(&last.unwrap_or_default(), &wanted, &live);
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = version;
    }
    let result =
        write(Method::PATCH, format!("/{}", declared.name), "application/merge-patch+json", patch).await?;
    Ok(Change { before: Some(declarable(&live)), after: declarable(&result) })
}

/// An object without what the server owns, and without our record.
pub fn declarable(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| !SERVER_FIELDS.contains(&field.as_str()));
        let annotations = metadata.entry("annotations").or_insert(Value::Null);
        if annotations.is_null() {
            *annotations = json!({});
        }
        if let Some(annotations) = annotations.as_object_mut() {
            annotations.remove(LAST_APPLIED);
        }
    }
    object
}

/// An object with a copy of itself in an annotation, from which the next apply learns what was removed.
fn recorded(object: &Value) -> Value {
    let mut object = declarable(object);
    let mut record = format!("{object}\n");
    // An annotation has less room than an object's data. No key can be removed from data that is immutable.
    if record.len() > limits::ANNOTATION_BYTES / 2 && object["immutable"] == true {
        let mut without_data = object.clone();
        if let Some(fields) = without_data.as_object_mut() {
            fields.remove("data");
        }
        record = format!("{without_data}\n");
    }
    if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
        annotations.insert(LAST_APPLIED.into(), record.into());
    }
    object
}

/// A merge patch that sets all that is `wanted`, and removes what the `last` manifest had and this one has not.
/// What neither mentions stays as it is.
fn patch(last: &Value, wanted: &Value, live: &Value) -> Value {
    let mut patch = with_removals(last, wanted);
    // The server has folded a Secret's stringData into its data, so that is where a dropped key must go from.
    let dropped = last["stringData"].as_object().into_iter().flat_map(Map::keys);
    for key in
        dropped.filter(|key| wanted["stringData"].get(key).is_none() && wanted["data"].get(key).is_none())
    {
        if live["data"].get(key).is_some() && (patch["data"].is_object() || patch.get("data").is_none()) {
            patch["data"][key] = Value::Null;
        }
    }
    patch
}

fn with_removals(last: &Value, wanted: &Value) -> Value {
    let (Some(last), Some(wanted)) = (last.as_object(), wanted.as_object()) else { return wanted.clone() };
    let removal = |(key, value): (&String, &Value)| match key.as_str() {
        // Others add labels too, so only ours go.
        "labels" => (key.clone(), with_removals(value, &json!({}))),
        _ => (key.clone(), Value::Null),
    };
    let removed =
        last.iter().filter(|(key, _)| !wanted.contains_key(*key) && *key != "namespace").map(removal);
    let set = wanted
        .iter()
        .map(|(key, value)| (key.clone(), with_removals(last.get(key).unwrap_or(&Value::Null), value)));
    removed.chain(set).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_last_manifest_had_is_removed() {
        let last = json!({"metadata": {"labels": {"ours": "1"}}, "spec": {"expose": {}, "template": {"args": ["a"], "port": 1}}});
        let wanted = json!({"metadata": {}, "spec": {"template": {"port": 2}}});
        assert_eq!(
            patch(&last, &wanted, &json!({})),
            json!({"metadata": {"labels": {"ours": null}}, "spec": {"expose": null, "template": {"args": null, "port": 2}}})
        );
    }

    #[test]
    fn a_key_dropped_from_string_data_leaves_the_secret() {
        let last = json!({"stringData": {"old": "1", "kept": "2"}});
        let wanted = json!({"stringData": {"kept": "2"}});
        assert_eq!(patch(&last, &wanted, &json!({"data": {"old": "MQ=="}}))["data"], json!({"old": null}));
    }
}
