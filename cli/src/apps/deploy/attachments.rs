//! The Secrets and Volumes that a deploy gives its App.

use std::str::FromStr;

use anyhow::{Result, bail};
use hearth_types::machine::{EnvFrom, Files, Mount, SourceRef};
use hearth_types::{MachineSpec, Quantity, Volume, VolumeSpec};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::images;
use crate::objects::Cluster;
use crate::output::Coded;

const DEFAULT_VOLUME_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub enum SecretFlag {
    Variables(String),
    Files(Files),
    Removal(String),
}

impl FromStr for SecretFlag {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let Some((source, path)) = text.split_once(':') else {
            return match text.strip_suffix('-') {
                _ if text.contains(['/', '=']) => {
                    Err("must be a Secret's NAME, NAME:/FOLDER, NAME/KEY:/FILE, or NAME- to remove it")
                }
                Some(name) => Ok(Self::Removal(name.into())),
                None => Ok(Self::Variables(text.into())),
            };
        };
        let (name, key) =
            source.split_once('/').map_or((source, None), |(name, key)| (name, Some(key.into())));
        Ok(Self::Files(Files { path: path.into(), secret: Some(name.into()), key, ..Default::default() }))
    }
}

impl SecretFlag {
    /// One that is there keeps its place, so that giving it again changes nothing.
    pub fn apply(&self, spec: &mut MachineSpec) {
        let reads =
            |from: &EnvFrom, name: &str| from.secret_ref.as_ref().is_some_and(|secret| secret.name == name);
        match self {
            Self::Variables(name) if spec.env_from.iter().any(|from| reads(from, name)) => {}
            Self::Variables(name) => {
                let secret_ref = Some(SourceRef { name: name.clone(), optional: false });
                spec.env_from.push(EnvFrom { secret_ref, ..Default::default() });
            }
            Self::Files(new) => match spec.files.iter_mut().find(|old| old.path == new.path) {
                Some(old) => *old = Files { mode: old.mode, ..new.clone() },
                None => spec.files.push(new.clone()),
            },
            Self::Removal(name) => {
                spec.env_from.retain(|from| !reads(from, name));
                spec.files.retain(|files| files.secret.as_ref() != Some(name));
            }
        }
    }

    /// Someone who may not read Secrets learns it from the rollout.
    pub async fn check(&self, cluster: &Cluster) -> Result<()> {
        let (name, key) = match self {
            Self::Variables(name) | Self::Files(Files { secret: Some(name), key: None, .. }) => (name, None),
            Self::Files(Files { secret: Some(name), key, .. }) => (name, key.as_ref()),
            Self::Files(_) | Self::Removal(_) => return Ok(()),
        };
        match (Api::<Secret>::namespaced(cluster.client.clone(), &cluster.namespace).get_opt(name).await, key)
        {
            (Ok(None), _) => bail!(Coded("not_found", format!("the Secret {name} does not exist"))),
            (Ok(Some(secret)), Some(key))
                if secret.data.as_ref().is_none_or(|data| !data.contains_key(key)) =>
            {
                bail!(Coded("not_found", format!("the Secret {name} has no key {key}")))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone)]
pub struct VolumeFlag {
    name: String,
    /// With none, the App gives it up.
    path: Option<String>,
    size: Option<Quantity>,
}

impl FromStr for VolumeFlag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, path, size) = match Vec::from_iter(text.split(':'))[..] {
            [name] if let Some(name) = name.strip_suffix('-') => (name, None, None),
            [name, path] => (name, Some(path), None),
            [name, path, size] => (name, Some(path), Some(size)),
            _ => return Err("must be NAME:/FOLDER, NAME:/FOLDER:SIZE, or NAME- to take it away".into()),
        };
        hearth_types::name::dns_label(name).map_err(|rule| format!("a Volume's name {rule}"))?;
        let size =
            size.map(str::parse).transpose().map_err(|error| format!("its size is not valid: {error}"))?;
        Ok(Self { name: name.into(), path: path.map(String::from), size })
    }
}

impl VolumeFlag {
    pub fn apply(&self, spec: &mut MachineSpec) {
        let Some(path) = self.path.clone() else {
            return spec.volumes.retain(|mount| mount.name != self.name);
        };
        match spec.volumes.iter_mut().find(|mount| mount.name == self.name) {
            Some(mount) => mount.path = path,
            None => spec.volumes.push(Mount { name: self.name.clone(), path, ..Default::default() }),
        }
    }

    /// The Volume as it is to be, unless it is being taken away. It has no owner, so its data outlasts the App.
    pub fn volume(&self, stored: Option<Volume>) -> Volume {
        let new = || {
            Volume::new(
                &self.name,
                VolumeSpec { size: Quantity::from_bytes(DEFAULT_VOLUME_BYTES), backup: None },
            )
        };
        let mut volume = stored.unwrap_or_else(new);
        if let Some(size) = &self.size {
            volume.spec.size = size.clone();
        }
        volume
    }

    pub fn is_removal(&self) -> bool {
        self.path.is_none()
    }

    pub async fn save(&self, cluster: &Cluster, is_dry: bool) -> Result<()> {
        if !self.is_removal() {
            images::save(cluster, &self.name, is_dry, |stored| self.volume(stored)).await?;
        }
        Ok(())
    }
}
