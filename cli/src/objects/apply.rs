//! `hearth apply`. It keeps its record in kubectl's annotation, so the two can take turns on one object.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use http::{Method, Request, header};
use serde_json::{Map, Value, json};

use super::connection::{Cluster, Connection};
use super::files::{self, Declared, Files};
use super::kinds::Kinds;
use crate::output::say;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// What `get -o yaml` prints but the server owns. A stale copy of it must not make an apply fail.
const SERVER_FIELDS: [&str; 5] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"];

/// The kinds that others need, or roll on.
const FIRST: [&str; 6] = ["Namespace", "ClusterRole", "Role", "Secret", "ConfigMap", "Image"];

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    files: Files,
    /// Have the server check everything, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Apply {
    pub async fn run(self) -> Result<Value> {
        let documents = self.files.read()?;
        let cluster = self.connection.open().await?;
        let kinds = Kinds::discover(&cluster.client).await?;
        let mut objects = files::resolve(documents, &self.connection, &cluster, &kinds)?;
        let rehearsed = rehearse(&cluster, &mut objects).await?;
        let mut applied = Vec::new();
        for (declared, mut change) in objects.iter().zip(rehearsed) {
            if !self.dry_run {
                change = send(&cluster, declared, false).await.with_context(|| declared.origin.clone())?;
            }
            let (label, verdict) = (declared.kind.label(&declared.name), change.verdict());
            say(format_args!("{label} {verdict}{}", if self.dry_run { " (dry run)" } else { "" }))?;
            applied
                .push(json!({"kind": declared.kind.resource.kind, "name": declared.name, "result": verdict}));
        }
        Ok(json!({"objects": applied, "dry_run": self.dry_run}))
    }
}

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
pub async fn rehearse(cluster: &Cluster, objects: &mut [Declared<'_>]) -> Result<Vec<Change>> {
    objects.sort_by_key(|declared| {
        FIRST.iter().position(|kind| *kind == declared.kind.resource.kind).unwrap_or(FIRST.len())
    });
    let (mut changes, mut seen, mut new) = (Vec::new(), HashSet::new(), HashSet::new());
    for declared in &*objects {
        let (label, role) = (declared.kind.label(&declared.name), &declared.object["roleRef"]);
        ensure!(
            seen.insert((label.clone(), &declared.namespace)),
            "{}: {label} is declared twice",
            declared.origin
        );
        let is_new = |kind: Option<&str>, name: Option<&str>| {
            new.contains(&(kind.unwrap_or_default().to_owned(), name.unwrap_or_default().to_owned()))
        };
        let change = match send(cluster, declared, true).await {
            // The server looks for the namespace and the role only after it has found the object itself valid.
            Err(kube::Error::Api(status))
                if (status.is_not_found() && is_new(Some("Namespace"), Some(&declared.namespace)))
                    || (status.message.ends_with("create that first")
                        && is_new(role["kind"].as_str(), role["name"].as_str())) =>
            {
                Change { before: None, after: declarable(&declared.object) }
            }
            change => change.with_context(|| declared.origin.clone())?,
        };
        if change.before.is_none() {
            new.insert((declared.kind.resource.kind.clone(), declared.name.clone()));
        }
        changes.push(change);
    }
    Ok(changes)
}

/// Creates or patches one object.
async fn send(cluster: &Cluster, declared: &Declared<'_>, is_dry: bool) -> kube::Result<Change> {
    let api = declared.kind.api(&cluster.client, Some(&declared.namespace));
    let write = async |method: Method, path: String, media_type: &str, body: Value| {
        let url = format!(
            "{}{path}?fieldValidation=Strict&fieldManager=kubectl-client-side-apply{}",
            api.resource_url(),
            if is_dry { "&dryRun=All" } else { "" }
        );
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, media_type);
        cluster
            .client
            .request::<Value>(request.body(body.to_string().into_bytes()).map_err(kube::Error::HttpError)?)
            .await
    };
    let wanted = recorded(&declared.object);
    let Some(live) = api.get_opt(&declared.name).await?.map(|live| json!(live)) else {
        let created = write(Method::POST, String::new(), "application/json", wanted).await?;
        return Ok(Change { before: None, after: declarable(&created) });
    };
    let last = live["metadata"]["annotations"][LAST_APPLIED]
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok());
    let patch = patch(&last.unwrap_or_default(), &wanted, &live);
    let result =
        write(Method::PATCH, format!("/{}", declared.name), "application/merge-patch+json", patch).await?;
    Ok(Change { before: Some(declarable(&live)), after: declarable(&result) })
}

/// An object without what the server owns, and without our record.
fn declarable(object: &Value) -> Value {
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
        annotations.as_object_mut().map(|annotations| annotations.remove(LAST_APPLIED));
    }
    object
}

/// An object with a copy of itself in an annotation, from which the next apply learns what was removed.
fn recorded(object: &Value) -> Value {
    let mut object = declarable(object);
    let record = format!("{object}\n");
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
        let (last, wanted) =
            (json!({"stringData": {"old": "1", "kept": "2"}}), json!({"stringData": {"kept": "2"}}));
        assert_eq!(patch(&last, &wanted, &json!({"data": {"old": "MQ=="}}))["data"], json!({"old": null}));
    }
}
