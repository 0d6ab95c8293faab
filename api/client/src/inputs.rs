//! Reads the Secrets and ConfigMaps that a Machine names. This is for Hearth's own parts, and may change.

use std::collections::BTreeMap;

use futures::{StreamExt, future};

use hearth_types::machine::{EnvFrom, EnvSource, Files, KeyRef};
use hearth_types::{Digest, MachineSpec, Outcome, Reason};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt, Result};
use serde_json::{Value, json};

use crate::watch::{Change, Watchable, changes};

const DOCKER_CONFIG_KEY: &str = ".dockerconfigjson";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Secret,
    ConfigMap,
}

/// A Secret or ConfigMap, by name.
pub type Source = (Kind, String);
pub type Data = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub struct Inputs {
    pub sources: BTreeMap<Source, Data>,
    /// The credentials for its registry.
    pub docker_config: Option<Vec<u8>>,
    /// `None` if it names no sources.
    pub fingerprints: Option<Fingerprints>,
}

/// Hashes of the sources' data. With a Secret's UID in one, those who can read the hash but not the Secret cannot test
/// guesses against it.
pub struct Fingerprints {
    /// Of the keys that the spec reads.
    pub read: Digest,
    /// Of all keys.
    pub whole: Digest,
    /// Of the keys that the spec reads, with no UIDs. It must never be stored or shown.
    pub unsalted: Digest,
}

type Found = BTreeMap<Source, Option<(ObjectMeta, Data)>>;

impl Fingerprints {
    fn of(found: &Found, needs: &[Need<'_>]) -> Self {
        let mut read = Vec::new();
        let mut whole = Vec::new();
        let mut unsalted = Vec::new();
        for (source, object) in found {
            let Some((meta, data)) = object else { continue };
            let (kind, name) = source;
            let salt = meta.uid.as_ref().filter(|_| *kind == Kind::Secret);
            let mut hashes =
                BTreeMap::from_iter(data.iter().map(|(key, value)| (key.as_str(), Digest::of(value))));
            whole.push(json!([name, salt, hashes]));
            hashes.retain(|key, _| {
                needs
                    .iter()
                    .any(|need| need.source == *source && need.key.is_none_or(|needed| needed == *key))
            });
            // A source that gives nothing is as good as one that is absent.
            if !hashes.is_empty() {
                read.push(json!([name, salt, hashes]));
                unsalted.push(json!([name, *kind == Kind::Secret, hashes]));
            }
        }
        let digest = |parts: Vec<Value>| Digest::of(Value::from(parts).to_string().as_bytes());
        Self { read: digest(read), whole: digest(whole), unsalted: digest(unsalted) }
    }
}

/// One place in a spec that names a source.
pub struct Need<'a> {
    pub source: Source,
    pub key: Option<&'a str>,
    is_optional: bool,
}

impl<'a> Need<'a> {
    /// All that its variables and files need.
    pub fn all(spec: &'a MachineSpec) -> impl Iterator<Item = Self> {
        (spec.env.iter().filter_map(|variable| Self::of_variable(variable.value_from.as_ref()?)))
            .chain(spec.env_from.iter().filter_map(Self::of_variables))
            .chain(spec.files.iter().filter_map(Self::of_files))
    }

    /// The Secrets that its host reads for it, and that never enter it.
    pub fn of_headers(spec: &'a MachineSpec) -> impl Iterator<Item = Self> {
        spec.network.headers().iter().map(|header| {
            let KeyRef { name, key, optional } = &header.secret_key_ref;
            Self { source: (Kind::Secret, name.clone()), key: Some(key), is_optional: *optional }
        })
    }

    pub fn of_variable(source: &'a EnvSource) -> Option<Self> {
        let (kind, KeyRef { name, key, optional }) =
            either(&source.secret_key_ref, &source.config_map_key_ref)?;
        Some(Self { source: (kind, name.clone()), key: Some(key), is_optional: *optional })
    }

    pub fn of_variables(from: &EnvFrom) -> Option<Self> {
        let (kind, source) = either(&from.secret_ref, &from.config_map_ref)?;
        Some(Self { source: (kind, source.name.clone()), key: None, is_optional: source.optional })
    }

    pub fn of_files(files: &'a Files) -> Option<Self> {
        let (kind, name) = either(&files.secret, &files.config_map)?;
        Some(Self { source: (kind, name.clone()), key: files.key.as_deref(), is_optional: false })
    }
}

fn either<'a, T>(secret: &'a Option<T>, config_map: &'a Option<T>) -> Option<(Kind, &'a T)> {
    secret
        .as_ref()
        .map(|secret| (Kind::Secret, secret))
        .or(config_map.as_ref().map(|map| (Kind::ConfigMap, map)))
}

/// A source that is absent or lacks a key.
pub struct Missing {
    pub outcome: Outcome,
    namespace: String,
    source: Source,
    /// The version that was read, if it exists.
    version: Option<String>,
}

pub async fn fetch(client: &Client, namespace: &str, spec: &MachineSpec) -> Result<Result<Inputs, Missing>> {
    let pull_secret = spec.image_pull_secret.clone().map(|name| (Kind::Secret, name));
    let keys =
        pull_secret.clone().map(|source| Need { source, key: Some(DOCKER_CONFIG_KEY), is_optional: false });
    let needs = Vec::from_iter(Need::all(spec).chain(keys));
    let mut found = Found::new();
    for Need { source, key, is_optional } in &needs {
        if !found.contains_key(source) {
            found.insert(source.clone(), read(client, namespace, source).await?);
        }
        let (kind, name) = source;
        let (version, message) = match (&found[source], *key) {
            _ if *is_optional => continue,
            (None, _) => {
                (None, format!("the {kind:?} {name} does not exist; it starts as soon as that is created"))
            }
            (Some((meta, data)), Some(key)) if !data.contains_key(key) => (
                meta.resource_version.clone(),
                format!("the {kind:?} {name} has no key {key}; it starts as soon as that is added"),
            ),
            (Some(_), _) => continue,
        };
        let reason = match kind {
            Kind::Secret => Reason::SecretNotFound,
            Kind::ConfigMap => Reason::ConfigMapNotFound,
        };
        let outcome = Outcome::stalled(reason, message);
        return Ok(Err(Missing { outcome, namespace: namespace.into(), source: source.clone(), version }));
    }
    let fingerprints = (!found.is_empty()).then(|| Fingerprints::of(&found, &needs));
    let sources: BTreeMap<Source, Data> =
        found.into_iter().filter_map(|(source, found)| Some((source, found?.1))).collect();
    let docker_config = pull_secret.and_then(|source| sources.get(&source)?.get(DOCKER_CONFIG_KEY).cloned());
    Ok(Ok(Inputs { sources, docker_config, fingerprints }))
}

async fn read(client: &Client, namespace: &str, (kind, name): &Source) -> Result<Option<(ObjectMeta, Data)>> {
    Ok(match kind {
        Kind::Secret => {
            Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await?.map(|secret| {
                (
                    secret.metadata,
                    secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect(),
                )
            })
        }
        Kind::ConfigMap => {
            Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name).await?.map(|map| {
                let texts = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
                let binaries = map.binary_data.into_iter().flatten().map(|(key, value)| (key, value.0));
                (map.metadata, texts.chain(binaries).collect())
            })
        }
    })
}

impl Missing {
    /// Waits until the source is other than it was when it was read.
    pub async fn until_changed(&self, client: &Client) {
        match self.source.0 {
            Kind::Secret => self.watch::<PartialObjectMeta<Secret>>(client).await,
            Kind::ConfigMap => self.watch::<PartialObjectMeta<ConfigMap>>(client).await,
        }
    }

    async fn watch<K: Watchable + Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        client: &Client,
    ) {
        let named = Config::default().fields(&format!("metadata.name={}", self.source.1));
        let is_news = |change: Change<K>| match change {
            Change::Reset(listed) => {
                future::ready(listed.first().and_then(K::resource_version) != self.version)
            }
            Change::Put(_) | Change::Gone(_) => future::ready(true),
        };
        changes(Api::namespaced(client.clone(), &self.namespace), named).any(is_news).await;
    }
}
