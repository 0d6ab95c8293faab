//! Environment variables and files, and the Secrets and ConfigMaps that they come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// One environment variable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    /// The variable's name.
    pub name: String,
    /// Its value. `$(NAME)` expands to an earlier variable, and `$$` to `$`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Where its value comes from, in place of `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from: Option<EnvSource>,
}

/// The source of one variable. Set exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvSource {
    /// A key of a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    /// A key of a ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<KeyRef>,
    /// A fact about the Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_ref: Option<FieldRef>,
}

/// One key of a Secret or ConfigMap in the Machine's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    pub name: String,
    /// The key in it.
    pub key: String,
    /// Start without the variable if the object or key is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

/// A fact about the Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldRef {
    /// `metadata.name`, `metadata.namespace`, `metadata.uid`, `status.host` or `status.address`.
    /// A Pod's `spec.nodeName` and `status.podIP` work too.
    pub field_path: String,
}

impl FieldRef {
    pub const PATHS: [&str; 7] = [
        "metadata.name",
        "metadata.namespace",
        "metadata.uid",
        "status.host",
        "status.address",
        "spec.nodeName",
        "status.podIP",
    ];
}

/// A Secret or ConfigMap whose every key becomes a variable. Set exactly one reference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvFrom {
    /// Text to put before each name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// A Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SourceRef>,
    /// A ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<SourceRef>,
}

/// A Secret or ConfigMap in the Machine's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceRef {
    /// The object's name.
    pub name: String,
    /// Start without its variables if it is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

/// A folder in memory with one file for each key. Set exactly one of `secret` and `configMap`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// The folder's absolute path. It hides whatever the image has there.
    pub path: String,
    /// The name of a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The name of a ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<String>,
    /// The files' permissions. The default is 0644. They belong to the Machine's user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
}

impl Files {
    pub fn mode(&self) -> u32 {
        self.mode.unwrap_or(0o644)
    }
}
