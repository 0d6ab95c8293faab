//! The blobs that an Image is made of. They are kept, so every later release must read these forms.
//!
//! A blob that starts with `{` is JSON, and keeps every blob whose digest it mentions.

use serde::{Deserialize, Serialize};

use crate::Digest;

/// What an Image's digest names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contents {
    /// What lies beneath the layers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    /// Lowest first.
    pub layers: Vec<Layer>,
    /// What is set here wins over the base's.
    pub config: Execution,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Base {
    /// `host`, or an image in a registry, by digest.
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub form: Form,
    /// Its bytes are these blobs, one after the other. They may be compressed with gzip or zstd.
    pub parts: Vec<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// A tar archive, as in an OCI image.
    Oci,
    /// A tar archive of what goes into `/app`.
    Source,
    /// A tar archive of what a step copies. Only the Machine of that step has it.
    Staged,
    /// A tar archive of what a Machine wrote, with overlayfs's marks for what it deleted.
    Changes,
    /// A whole filesystem, which is the only layer.
    Ext4,
}

/// A source that is stored in pieces, so that an edit sends only one of them again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    pub parts: Vec<Digest>,
}

/// How an image asks to be run, as OCI spells it. Builders write `null` for what is not set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Execution {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    /// Hearth's own. They come after `env`, and `$NAME` in them expands to an earlier variable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expanded_env: Vec<String>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub stop_signal: Option<String>,
    /// Only the keys mean anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volumes: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(flatten)]
    pub declarations: Declarations,
}

/// What an image says that no Machine acts on by itself. Builds and deploys read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Declarations {
    /// Only the keys mean anything, such as `80/tcp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposed_ports: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthcheck: Option<Healthcheck>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_build: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<serde_json::Map<String, serde_json::Value>>,
}

/// Times are in nanoseconds, and a zero means Docker's default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Healthcheck {
    /// `NONE`, or `CMD` and a command's words, or `CMD-SHELL` and a shell command.
    pub test: Option<Vec<String>>,
    pub interval: Option<i64>,
    pub timeout: Option<i64>,
    pub start_period: Option<i64>,
    pub start_interval: Option<i64>,
    pub retries: Option<i64>,
}

impl Declarations {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The program and the arguments that come before a shell command.
    pub fn shell(&self) -> Vec<String> {
        let named = self.shell.clone().filter(|shell| !shell.is_empty());
        named.unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into()])
    }

    /// Lowest first.
    pub fn tcp_ports(&self) -> Vec<u16> {
        let names = self.exposed_ports.iter().flat_map(|ports| ports.keys());
        let numbers = names.filter_map(|name| name.strip_suffix("/tcp").unwrap_or(name).parse().ok());
        let mut ports = Vec::from_iter(numbers.filter(|port| *port > 0));
        ports.sort_unstable();
        ports
    }
}

/// The parts of an OCI image's configuration that we use.
#[derive(Debug, Deserialize)]
pub struct OciConfiguration {
    #[serde(default)]
    pub architecture: String,
    #[serde(default)]
    pub os: String,
    pub config: Option<Execution>,
    pub rootfs: RootFs,
}

#[derive(Debug, Deserialize)]
pub struct RootFs {
    /// The digest of each layer once it is decompressed.
    pub diff_ids: Option<Vec<String>>,
}

impl OciConfiguration {
    pub fn platform(&self) -> String {
        platform_name(&self.os, &self.architecture)
    }
}

/// Such as `linux/amd64`. Some builders write an architecture as the kernel calls it.
pub fn platform_name(os: &str, architecture: &str) -> String {
    let architecture = match architecture {
        "x86_64" | "x86-64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{os}/{architecture}")
}

impl Contents {
    pub fn on(image: &str, pull_secret: Option<String>) -> Self {
        Self { base: Some(Base { image: image.into(), pull_secret }), ..Default::default() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into()
    }

    pub fn is_on_host(&self) -> bool {
        self.base.as_ref().is_some_and(|base| base.image == crate::machine::HOST_IMAGE)
    }

    /// Whether it is a whole filesystem, which only a microVM can run.
    pub fn is_disk(&self) -> bool {
        self.layers.iter().any(|layer| layer.form == Form::Ext4)
    }
}
