//! Keeps the values of `--env-file` in a Secret.
//!
//! Other values get a new Secret. So they come with the new version in one rollout, the old version keeps its own, and
//! `hearth rollout undo` brings those back.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hearth_client::write;
use hearth_types::machine::{EnvFrom, SourceRef};
use hearth_types::{App, MachineSpec, labels, limits};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use crate::images::folder::{listed, note};
use crate::objects::Cluster;
use crate::output::Coded;

pub type Values = BTreeMap<String, String>;

/// A later file wins.
pub fn read(paths: &[PathBuf]) -> Result<Values> {
    let mut values = Values::new();
    let as_text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
    let outside = Values::from_iter(std::env::vars_os().filter_map(as_text));
    for path in paths {
        let shown = path.display();
        let mut bytes = Vec::new();
        let read = File::open(path)
            .and_then(|file| file.take(limits::DATA_BYTES as u64 + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {shown}"))?;
        if bytes.len() > limits::DATA_BYTES {
            bail!(Coded("too_large", format!("{shown} is larger than the limit of 1 MiB")));
        }
        let text = hearth_types::text::decode(&bytes)
            .whole()
            .map_err(|error| Coded("invalid", format!("{shown}, {error}")))?;
        let parsed = hearth_compose::parse_env_file(&shown.to_string(), &text, &[&outside, &values]);
        values.extend(parsed.map_err(|error| Coded("invalid", error.to_string()))?);
    }
    Ok(values)
}

fn prefix(app: &str) -> String {
    format!("{app}.env-")
}

fn secret_of(from: &EnvFrom) -> Option<&str> {
    from.secret_ref.as_ref().map(|secret| secret.name.as_str())
}

fn api(cluster: &Cluster) -> Api<Secret> {
    Api::namespaced(cluster.client.clone(), &cluster.namespace)
}

/// Puts `secret` in the place of the last deploy's. It comes first, so that any other Secret wins.
pub fn attach(spec: &mut MachineSpec, app: &str, secret: Option<&str>) {
    spec.env_from.retain(|from| secret_of(from).is_none_or(|name| !name.starts_with(&prefix(app))));
    if let Some(name) = secret {
        let secret_ref = Some(SourceRef { name: name.into(), optional: false });
        spec.env_from.insert(0, EnvFrom { secret_ref, ..Default::default() });
    }
}

/// Gives the name of a Secret with these values, which is the App's own if that has them.
pub async fn store(
    cluster: &Cluster,
    app: &str,
    stored: Option<&App>,
    values: &Values,
    is_dry: bool,
) -> Result<String> {
    let data = values.iter().map(|(name, value)| (name.clone(), ByteString(value.clone().into()))).collect();
    let mut sources = stored.iter().flat_map(|app| &app.spec.template.spec.env_from).filter_map(secret_of);
    if let Some(name) = sources.find(|name| name.starts_with(&prefix(app)))
        && api(cluster).get_opt(name).await?.is_some_and(|secret| secret.data.unwrap_or_default() == data)
    {
        return Ok(name.into());
    }
    // A hash in its name would let those who can read the App test guesses at the values.
    let name = format!("{}{:08x}", prefix(app), fastrand::u32(..));
    let labels = Some([(labels::ENV_FILE_OF.into(), app.into())].into());
    let metadata = ObjectMeta { name: Some(name.clone()), labels, ..Default::default() };
    let secret = Secret { metadata, data: Some(data), ..Default::default() };
    api(cluster).create(&PostParams { dry_run: is_dry, ..Default::default() }, &secret).await?;
    Ok(name)
}

/// Has the App own `secret`, and deletes those of earlier deploys that neither it nor its history names.
pub async fn settle(cluster: &Cluster, app: &App, secret: &str) -> Result<()> {
    let own = ObjectMeta { name: Some(secret.into()), ..Default::default() };
    write::merge(&api(cluster), &own, json!({"metadata": {"ownerReferences": [app.owner_ref(&())]}})).await?;
    // In this order: a Secret gets its owner after the App names it, so one of a deploy beside ours is never deleted.
    let selector = format!("{}={}", labels::ENV_FILE_OF, app.name_any());
    let all = api(cluster).list_metadata(&ListParams::default().labels(&selector)).await?;
    let app = cluster.hearth.api::<App>(&cluster.namespace).get(&app.name_any()).await?;
    let templates = app.history().iter().map(|revision| &revision.template).chain([&app.spec.template]);
    let named = Vec::from_iter(templates.flat_map(|template| &template.spec.env_from).filter_map(secret_of));
    for old in
        all.iter().filter(|old| !old.owner_references().is_empty() && !named.contains(&&*old.name_any()))
    {
        write::delete(&api(cluster), &old.metadata).await?;
    }
    Ok(())
}

/// A variable of the App's own wins over one from a Secret.
pub fn note_hidden(app: &App, values: &Values) {
    let names = app.spec.template.spec.env.iter().map(|variable| variable.name.clone());
    let hidden = Vec::from_iter(names.filter(|name| values.contains_key(name)));
    if !hidden.is_empty() {
        note(format_args!(
            "the App's own value wins over the env file's for {}; `--env NAME-` removes one, and --port sets PORT",
            listed(&hidden)
        ));
    }
}
