//! Reads the ConfigMaps and the Secrets of a Pod.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use futures::stream::BoxStream;
use hearth_client::inputs::{Data, Kind, Source};
use hearth_client::watch::{Change, changes};
use hearth_client::write;
use hearth_types::kubernetes::pod_volume::ROOT_CERTIFICATE;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::runtime::watcher::Config;

use super::context::Context;

/// `None` for one that does not exist.
pub type Known = BTreeMap<Source, Option<Data>>;

fn of_config_map(map: ConfigMap) -> Data {
    let texts = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
    texts.chain(map.binary_data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))).collect()
}

fn of_secret(secret: Secret) -> Data {
    secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()
}

/// In the words that Kubernetes has for it.
pub fn missing((kind, name): &Source) -> anyhow::Error {
    anyhow!("{} {name:?} not found", if *kind == Kind::Secret { "secret" } else { "configmap" })
}

fn built_in(context: &Context, (kind, name): &Source) -> Option<Data> {
    let is_root = *kind == Kind::ConfigMap && name == ROOT_CERTIFICATE;
    is_root.then(|| [("ca.crt".into(), (context.node.credentials)().authority.into_bytes())].into())
}

pub async fn fetch(context: &Context, source: &Source) -> Result<Option<Data>> {
    if let Some(data) = built_in(context, source) {
        return Ok(Some(data));
    }
    let client = &context.node.client;
    let fetched = match source {
        (Kind::Secret, name) => {
            client.api(&context.namespace).get_opt(name).await.map(|found| found.map(of_secret))
        }
        (Kind::ConfigMap, name) => {
            client.api(&context.namespace).get_opt(name).await.map(|found| found.map(of_config_map))
        }
    };
    fetched.map_err(|error| anyhow!("cannot read {}: {}", source.1, write::explain(&error)))
}

/// Its data, at first and after each change.
pub fn follow(context: &Context, source: Source) -> BoxStream<'static, (Source, Option<Data>)> {
    fn latest<K>(change: Change<K>) -> Option<K> {
        match change {
            Change::Reset(all) => all.into_iter().next(),
            Change::Put(object) => Some(object),
            Change::Gone(_) => None,
        }
    }
    let client = context.node.client.kube();
    let named = Config::default().fields(&format!("metadata.name={}", source.1));
    let versions = match (built_in(context, &source), source.0) {
        (Some(data), _) => futures::stream::iter([Some(data)]).boxed(),
        (None, Kind::Secret) => changes(Api::namespaced(client, &context.namespace), named)
            .map(|change| latest(change).map(of_secret))
            .boxed(),
        (None, Kind::ConfigMap) => changes(Api::namespaced(client, &context.namespace), named)
            .map(|change| latest(change).map(of_config_map))
            .boxed(),
    };
    versions.map(move |data| (source.clone(), data)).boxed()
}
