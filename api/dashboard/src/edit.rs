//! An edit of one stored object. It changes and removes what the user touched, whoever had set that, and nothing else.
//!
//! It is no apply. It leaves kubectl's record of the last manifest alone, so that the next apply of that file does not
//! remove what the file never had. It never creates an object.

use anyhow::{Context, Result, ensure};
use hearth_manifests::{Change, Declared, declarable};
use kube::Client;
use kube::api::{Patch, PatchParams, ValidationDirective};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::merge::{self, Merged};

/// What the editor showed at first, with the object's UID.
#[derive(Deserialize)]
pub struct Edit(Value);

impl Edit {
    /// The text must still be this one object.
    pub fn check_text(&self, objects: &[Declared]) -> Result<()> {
        let is_it = |declared: &Declared| {
            self.0["kind"] == declared.kind_name()
                && self.0["metadata"]["name"] == declared.name
                && (!declared.kind.is_namespaced || self.0["metadata"]["namespace"] == declared.namespace)
        };
        ensure!(
            matches!(objects, [only] if is_it(only)),
            "an edit holds only {}, with that kind, name and namespace; Apply YAML makes other objects",
            self.title()
        );
        Ok(())
    }

    /// `live`, if that is the object that was opened.
    pub fn same_object<'a>(&self, live: Option<&'a Value>) -> Result<&'a Value> {
        let live = live.with_context(|| format!("{} has been deleted since you opened it", self.title()))?;
        ensure!(
            live["metadata"]["uid"] == self.0["metadata"]["uid"],
            "{} has been deleted since you opened it, and another has its name; start over to edit that",
            self.title()
        );
        Ok(live)
    }

    pub fn clashes(&self, declared: &Declared, live: &Value) -> Vec<String> {
        self.merged(declared, live).clashes
    }

    pub async fn rehearse(&self, client: &Client, declared: &Declared, live: &Value) -> kube::Result<Change> {
        let params = PatchParams { dry_run: true, ..Default::default() };
        send(client, declared, live, self.patch(declared, live), params).await
    }

    /// It is refused with 409 unless the object is still at the version of `live`.
    pub async fn write(&self, client: &Client, declared: &Declared, live: &Value) -> kube::Result<Change> {
        let mut patch = self.patch(declared, live);
        patch["metadata"]["uid"] = live["metadata"]["uid"].clone();
        patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        send(client, declared, live, patch, PatchParams::default()).await
    }

    fn patch(&self, declared: &Declared, live: &Value) -> Value {
        merge::patch(&comparable(live), &self.merged(declared, live).object)
    }

    fn merged(&self, declared: &Declared, live: &Value) -> Merged {
        merge::three_way(&comparable(&self.0), &comparable(&declared.object), &comparable(live))
    }

    fn title(&self) -> String {
        let kind = self.0["kind"].as_str().unwrap_or_default();
        let name = self.0["metadata"]["name"].as_str().unwrap_or_default();
        format!("the {kind} {name}")
    }
}

/// Without what an edit cannot change. It always has a map of labels and one of annotations, so that to take either
/// out of the text removes only the entries that the text had.
fn comparable(object: &Value) -> Value {
    let mut object = declarable(object);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("namespace");
        if metadata.get("labels").is_none_or(Value::is_null) {
            metadata.insert("labels".into(), json!({}));
        }
    }
    object
}

async fn send(
    client: &Client,
    declared: &Declared,
    live: &Value,
    patch: Value,
    params: PatchParams,
) -> kube::Result<Change> {
    let api = declared.kind.api(client, Some(&declared.namespace));
    let params = PatchParams { field_validation: Some(ValidationDirective::Strict), ..params };
    let result = api.patch(&declared.name, &params, &Patch::Merge(patch)).await?;
    Ok(Change { before: Some(declarable(live)), after: declarable(&json!(result)) })
}
