//! Environment variables and files, and the Secrets and ConfigMaps that they come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::validate::{exactly_one, no_nul};
use crate::is_default;
use crate::name;
use crate::validation::Problems;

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

/// A folder in memory with one file for each key, or with `key` one file alone. Set exactly one of `secret` and `configMap`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Files {
    /// The absolute path of the folder, or with `key` of the file. It hides whatever the image has there.
    pub path: String,
    /// The name of a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The name of a ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<String>,
    /// The one key to put at `path`. The image's other files in that folder stay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The files' permissions. The default is 0644. They belong to the Machine's user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
}

impl Files {
    pub fn mode(&self) -> u32 {
        self.mode.unwrap_or(0o644)
    }

    /// Where a key of its Secret or ConfigMap goes, if anywhere.
    pub fn path_of(&self, key: &str) -> Option<String> {
        match &self.key {
            Some(own) => (own == key).then(|| self.path.clone()),
            None => Some(format!("{}/{key}", self.path)),
        }
    }
}

impl EnvVar {
    pub(crate) fn validate(&self, problems: &mut Problems) {
        problems.name("name", &self.name, variable_name);
        no_nul("value", self.value.as_deref().unwrap_or_default(), problems);
        let Some(source) = &self.value_from else { return };
        if self.value.as_ref().is_some_and(|value| !value.is_empty()) {
            problems.forbidden("valueFrom", "cannot be used together with `value`");
        }
        problems.within("valueFrom", |problems| {
            let keys =
                [("secretKeyRef", &source.secret_key_ref), ("configMapKeyRef", &source.config_map_key_ref)];
            let set = [keys[0].1.is_some(), keys[1].1.is_some(), source.field_ref.is_some()];
            exactly_one("secretKeyRef, configMapKeyRef and fieldRef", &set, problems);
            for (field, key) in keys {
                let Some(key) = key else { continue };
                problems.name(format_args!("{field}.name"), &key.name, name::dns_subdomain);
                problems.name(format_args!("{field}.key"), &key.key, name::data_key);
            }
            if let Some(FieldRef { field_path }) = &source.field_ref
                && !FieldRef::PATHS.contains(&field_path.as_str())
            {
                let known = FieldRef::PATHS.join(", ");
                problems.invalid("fieldRef.fieldPath", field_path, format_args!("must be one of {known}"));
            }
        });
    }
}

impl EnvFrom {
    pub(super) fn validate(&self, problems: &mut Problems) {
        exactly_one(
            "secretRef and configMapRef",
            &[self.secret_ref.is_some(), self.config_map_ref.is_some()],
            problems,
        );
        for (field, source) in
            [("secretRef.name", &self.secret_ref), ("configMapRef.name", &self.config_map_ref)]
        {
            if let Some(source) = source {
                problems.name(field, &source.name, name::dns_subdomain);
            }
        }
        if let Some(prefix) = self.prefix.as_deref().filter(|prefix| !prefix.is_empty()) {
            problems.name("prefix", prefix, variable_name);
        }
    }
}

impl Files {
    pub(super) fn validate(&self, problems: &mut Problems) {
        exactly_one("secret and configMap", &[self.secret.is_some(), self.config_map.is_some()], problems);
        for (field, source) in [("secret", &self.secret), ("configMap", &self.config_map)] {
            if let Some(source) = source {
                problems.name(field, source, name::dns_subdomain);
            }
        }
        if let Some(key) = &self.key {
            problems.name("key", key, name::data_key);
            if self.path.ends_with('/') {
                problems.invalid("path", &self.path, "must end in the file's name, since there is a `key`");
            }
        }
        if self.mode() > 0o777 {
            problems.invalid("mode", self.mode(), "must be from 0 to 0777; write it with the leading 0");
        }
    }
}

fn variable_name(name: &str) -> name::Verdict {
    let allowed = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'=';
    if !name.is_empty() && name.bytes().all(allowed) {
        Ok(())
    } else {
        Err("must be printable ASCII without '='")
    }
}
