//! The volumes of a Pod.

use serde::Deserialize;

use super::container::{FieldRef, ResourceRef};
use crate::Quantity;

/// The ConfigMap with the cluster's CA certificate. A Pod can mount it in every namespace, though it is not stored.
pub const ROOT_CERTIFICATE: &str = "kube-root-ca.crt";
pub const DEFAULT_MODE: u32 = 0o644;
const API_TOKEN_SECONDS: u32 = 3607;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodVolume {
    pub name: String,
    pub empty_dir: Option<EmptyDir>,
    pub persistent_volume_claim: Option<ClaimRef>,
    pub config_map: Option<Keys>,
    pub secret: Option<Keys>,
    #[serde(rename = "downwardAPI")]
    pub downward_api: Option<Downward>,
    pub projected: Option<Projected>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EmptyDir {
    pub medium: Option<Medium>,
    pub size_limit: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Medium {
    Memory,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimRef {
    pub claim_name: String,
    pub read_only: bool,
}

/// The keys of a ConfigMap or a Secret, as files.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Keys {
    #[serde(alias = "secretName")]
    pub name: String,
    /// With none, every key is a file of its name.
    pub items: Vec<KeyToPath>,
    pub optional: bool,
    pub default_mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KeyToPath {
    pub key: String,
    pub path: String,
    pub mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Downward {
    pub items: Vec<DownwardFile>,
    pub default_mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DownwardFile {
    pub path: String,
    pub field_ref: Option<FieldRef>,
    pub resource_field_ref: Option<ResourceRef>,
    pub mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projected {
    pub sources: Vec<Projection>,
    pub default_mode: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Projection {
    pub config_map: Option<Keys>,
    pub secret: Option<Keys>,
    #[serde(rename = "downwardAPI")]
    pub downward_api: Option<Downward>,
    pub service_account_token: Option<Token>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Token {
    pub path: String,
    pub audience: Option<String>,
    pub expiration_seconds: u32,
}

impl PodVolume {
    /// If it is made of files from the API: any such volume is a projected one with one source.
    pub fn projection(&self) -> Option<Projected> {
        if self.projected.is_some() {
            return self.projected.clone();
        }
        let source = Projection {
            config_map: self.config_map.clone(),
            secret: self.secret.clone(),
            downward_api: self.downward_api.clone(),
            service_account_token: None,
        };
        let keys = self.config_map.as_ref().or(self.secret.as_ref());
        let default_mode = match (keys, &self.downward_api) {
            (Some(keys), _) => keys.default_mode,
            (None, Some(downward)) => downward.default_mode,
            (None, None) => return None,
        };
        Some(Projected { sources: vec![source], default_mode })
    }

    /// The files with which clients in a Pod find and call the API.
    pub fn api_access(name: &str) -> Self {
        let token = Token { path: "token".into(), audience: None, expiration_seconds: API_TOKEN_SECONDS };
        let namespace = DownwardFile {
            path: "namespace".into(),
            field_ref: Some(FieldRef { field_path: "metadata.namespace".into(), ..Default::default() }),
            ..Default::default()
        };
        let source = Projection {
            service_account_token: Some(token),
            config_map: Some(Keys { name: ROOT_CERTIFICATE.into(), ..Default::default() }),
            downward_api: Some(Downward { items: vec![namespace], default_mode: None }),
            secret: None,
        };
        let projected = Projected { sources: vec![source], default_mode: None };
        Self { name: name.into(), projected: Some(projected), ..Default::default() }
    }
}
