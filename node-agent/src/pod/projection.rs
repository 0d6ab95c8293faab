//! Writes the volumes that are made of ConfigMaps, Secrets, tokens and facts about the Pod, and keeps them current.
//! They are in memory only.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures::StreamExt;
use hearth_client::inputs::{Kind, Source};
use hearth_client::retry::Backoff;
use hearth_client::write;
use hearth_guest::pod_folder;
use hearth_types::kubernetes::pod_volume::{DEFAULT_MODE, Keys, Projected, Projection, Token};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

use super::context::Context;
use super::sources::{self, Known};
use super::{downward, runtime, shared};

/// A timer stands still while a laptop sleeps, and a token's life does not.
const TOKEN_CHECK: Duration = Duration::from_secs(60);

/// By path: the mode and the content.
type Files = BTreeMap<String, (u32, Vec<u8>)>;

struct Projector<'a> {
    context: &'a Context,
    volumes: Vec<(&'a str, Projected)>,
    known: Known,
    /// Each with the time at which it is replaced.
    tokens: BTreeMap<Token, (String, Timestamp)>,
    written: BTreeMap<&'a str, pod_folder::Projection>,
}

fn keys_of(projection: &Projection) -> impl Iterator<Item = (Source, &Keys)> {
    let config_map = projection.config_map.iter().map(|keys| ((Kind::ConfigMap, keys.name.clone()), keys));
    config_map.chain(projection.secret.iter().map(|keys| ((Kind::Secret, keys.name.clone()), keys)))
}

/// Runs without end.
pub async fn keep_current(context: &Context) {
    let spec = &context.spec;
    let is_mounted = |name: &str| {
        spec.all_containers().flat_map(|each| &each.volume_mounts).any(|mount| mount.name == name)
    };
    let mounted = spec.volumes.iter().filter(|volume| is_mounted(&volume.name));
    let volumes =
        Vec::from_iter(mounted.filter_map(|volume| Some((volume.name.as_str(), volume.projection()?))));
    let wanted: BTreeSet<Source> = volumes
        .iter()
        .flat_map(|(_, projected)| &projected.sources)
        .flat_map(keys_of)
        .map(|(source, _)| source)
        .collect();
    let mut updates =
        futures::stream::select_all(wanted.iter().map(|source| sources::follow(context, source.clone())));
    let mut pod_changes = context.latest.subscribe();
    let mut projector = Projector {
        context,
        volumes,
        known: Known::new(),
        tokens: BTreeMap::new(),
        written: BTreeMap::new(),
    };
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10));
    loop {
        let mut pause = TOKEN_CHECK;
        if projector.known.len() == wanted.len() {
            match projector.refresh().await {
                Ok(()) => {
                    backoff.reset();
                    context.observe(|observed| {
                        observed.has_files = true;
                        observed.obstacle = None;
                    });
                }
                Err(error) => {
                    pause = backoff.delay();
                    let message = format!("{error:#}");
                    context.node.events.warning(context.about(), "FailedMount", &message);
                    context.observe(|observed| {
                        observed.obstacle = Some(message).filter(|_| !observed.has_files)
                    });
                }
            }
        }
        tokio::select! {
            Some((source, data)) = updates.next() => drop(projector.known.insert(source, data)),
            _ = pod_changes.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

impl Projector<'_> {
    /// A volume that cannot be made keeps its files, and holds up no other.
    async fn refresh(&mut self) -> Result<()> {
        let mut result = self.renew_tokens().await;
        let group = self.context.spec.security_context.fs_group;
        let runtime = runtime::of(&self.context.spec);
        for (name, projected) in &self.volumes {
            let write = async {
                let projection = pod_folder::Projection { files: self.files_of(projected)?, group };
                if self.written.get(name) != Some(&projection) {
                    runtime.project(self.context, &shared::volume(name), &projection).await?;
                }
                anyhow::Ok(projection)
            };
            match write.await {
                Ok(projection) => drop(self.written.insert(name, projection)),
                Err(error) => {
                    result = result.and(Err(error.context(format!("cannot set up the volume {name:?}"))))
                }
            }
        }
        result
    }

    async fn renew_tokens(&mut self) -> Result<()> {
        let projections = self.volumes.iter().flat_map(|(_, projected)| &projected.sources);
        for wanted in Vec::from_iter(projections.filter_map(|each| each.service_account_token.clone())) {
            if self.tokens.get(&wanted).is_none_or(|(_, renewal)| *renewal <= Timestamp::now()) {
                let renewal = Timestamp::now() + Duration::from_secs((wanted.expiration_seconds / 2).into());
                let token = request_token(self.context, &wanted).await?;
                self.tokens.insert(wanted, (token, renewal));
            }
        }
        Ok(())
    }

    fn files_of(&self, projected: &Projected) -> Result<Files> {
        let mut files = Files::new();
        let mut add = |path: &str, mode: Option<u32>, content: Vec<u8>| {
            let path = path.trim_start_matches("./").to_owned();
            files.insert(path, (mode.or(projected.default_mode).unwrap_or(DEFAULT_MODE), content));
        };
        for projection in &projected.sources {
            for (source, keys) in keys_of(projection) {
                let data = match self.known.get(&source) {
                    Some(Some(data)) => data,
                    _ if keys.optional => continue,
                    _ => return Err(sources::missing(&source)),
                };
                if keys.items.is_empty() {
                    for (key, content) in data {
                        add(key, None, content.clone());
                    }
                }
                for item in &keys.items {
                    match data.get(&item.key) {
                        Some(content) => add(&item.path, item.mode, content.clone()),
                        None if keys.optional => {}
                        None => return Err(anyhow!("{} has no key {:?}", keys.name, item.key)),
                    }
                }
            }
            for item in projection.downward_api.iter().flat_map(|downward| &downward.items) {
                let of_field = item.field_ref.as_ref().map(|field| downward::field(self.context, field));
                let of_resource = || {
                    item.resource_field_ref
                        .as_ref()
                        .map(|resource| downward::resource(self.context, resource, ""))
                };
                add(&item.path, item.mode, of_field.or_else(of_resource).unwrap_or_default().into());
            }
            if let Some(wanted) = &projection.service_account_token {
                add(&wanted.path, None, self.tokens.get(wanted).context("it has no token")?.0.clone().into());
            }
        }
        Ok(files)
    }
}

async fn request_token(context: &Context, wanted: &Token) -> Result<String> {
    let account = &context.spec.service_account_name;
    let request: TokenRequest = serde_json::from_value(json!({"spec": {
        "audiences": Vec::from_iter(&wanted.audience),
        "expirationSeconds": wanted.expiration_seconds,
        "boundObjectRef": {"kind": "Pod", "name": context.pod().name_any(), "uid": context.uid},
    }}))?;
    let accounts = context.node.client.api::<ServiceAccount>(&context.namespace);
    let answer = accounts.create_token_request(account, &Default::default(), &request).await;
    let answer = answer.map_err(|error| {
        anyhow!("cannot get a token for the ServiceAccount {account}: {}", write::explain(&error))
    })?;
    Ok(answer.status.context("the server gave no token")?.token)
}
