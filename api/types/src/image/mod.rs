//! The Image kind: a root filesystem that is built from source, or imported.

mod build_file;
pub mod contents;
mod dockerfile;
pub mod in_registry;
pub mod lfs;
mod reference;
mod step;
mod validate;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::build_file::BuildFile;
pub use self::dockerfile::Dockerfile;
pub use self::reference::ImageRef;
pub use self::step::{CopyStep, MAX_STEPS, Step};
use crate::condition::{Condition, Standing};
use crate::machine::{EnvVar, Isolation, Resources};
use crate::{Digest, Duration, Outcome, Reason};

/// Where an Image has its source.
pub const SOURCE_FOLDER: &str = "/app";
const DEFAULT_DEADLINE_SECONDS: u64 = 1800;

/// What to build. Set exactly one of `from`, `fromRef`, `fromSnapshot` and `archive`, or else `dockerfile`.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Image",
    doc = "A root filesystem, built from source or imported. Machines run it with `imageRef`.",
    namespaced,
    status = "ImageStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "all",
    category = "hearth",
    printcolumn = r#"{"name":"From","type":"string","jsonPath":".spec.from"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Digest","type":"string","priority":1,"jsonPath":".status.digest"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ImageSpec {
    /// The base: an OCI image such as `debian:12-slim`, or `host`. Its tag is looked up once. With `dockerfile`, it is
    /// only what Git runs in, and the default is `host`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Another Image as the base. This one is built again when that changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_ref: Option<String>,
    /// A Snapshot as the base: its files, and none of its processes. It is read once, and can be deleted afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_snapshot: Option<String>,
    /// The blob that `hearth image import` has uploaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archive: Option<Digest>,
    /// A Secret with the credentials for the registry of `from`, or those of the Dockerfile's bases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secret: Option<String>,
    /// What to install with the base's package manager, before the source is added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// The files for `/app`, which becomes the working folder. With `dockerfile`, they are its context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// A Dockerfile to build, in place of `packages`, `run` and `steps`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dockerfile: Option<Dockerfile>,
    /// Shell commands, which root runs in turn in the working folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub run: Vec<String>,
    /// What is done after `run`, with a user and a cached layer for each step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// For sandboxes that E2B's clients make of it: a shell command that succeeds once `start` is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// The shell command that Machines run. The default is the base's command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
    /// Variables for the build alone, such as a proxy or a token.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,
    /// What the build runs in. The default is `Container`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    /// What the build reserves. The defaults are a sandbox's.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub resources: Resources,
    /// The build fails if it takes longer than this. The default is 30m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Duration>,
    /// Raise it to try a failed build again, or to fetch a Git branch again.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub attempt: u32,
    /// Raise it to look the base up again, and to build without what has been cached.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rebuild: u32,
}

/// Where the source comes from. Set exactly one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// A tar archive in the namespace's blob store, such as `hearth deploy` uploads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blob: Option<Digest>,
    /// A repository, which is cloned in a Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<Git>,
}

/// A folder in a Git repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Git {
    /// An HTTP, HTTPS, SSH or Git URL, or `USER@HOST:PATH`.
    pub url: String,
    /// A branch, a tag or a whole commit ID. The default is the repository's main branch.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The folder. The default is the whole repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A Secret with `username` and `password`, or with `ssh-privatekey` and `known_hosts`. It may have a `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

/// A Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// Its name.
    pub name: String,
}

/// What has been built.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The result of the last build that succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// The commit that it was built from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// When the latest build asked for its first Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// The Machines of the latest build, in order. Their logs outlast them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<String>,
    /// Why the latest build failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// What in its spec had no effect on the last build that succeeded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Results that every build in the namespace may use, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cache: Vec<Cached>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// How a build failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    /// The key that its result would have had.
    pub key: String,
    /// The step, such as `run 2 (make)`.
    pub step: String,
    /// The step's exit code, if it came to an end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The end of what it printed.
    pub last_lines: Vec<String>,
}

/// The result of one part of a build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cached {
    /// A hash of all that went into it.
    pub key: String,
    /// The blob that describes it.
    pub digest: Digest,
    /// For a checkout: its commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl ImageSpec {
    pub fn deadline(&self) -> Duration {
        self.deadline.clone().unwrap_or(Duration::from_secs(DEFAULT_DEADLINE_SECONDS))
    }

    /// What its Machines reserve.
    pub fn resources(&self) -> Resources {
        let mut resources = self.resources.clone();
        resources.fill_defaults(true);
        resources
    }
}

impl Image {
    /// `None` until its latest spec has been looked at.
    pub fn outcome(&self) -> Option<Outcome> {
        let status = self
            .status
            .as_ref()
            .filter(|status| Some(status.observed_generation) >= self.metadata.generation);
        Outcome::of(&status?.conditions)
    }

    /// The `attempt` that has it tried again if it is Stalled.
    pub fn next_attempt(&self) -> u32 {
        self.spec
            .attempt
            .wrapping_add(self.outcome().is_some_and(|outcome| outcome.standing == Standing::Stalled).into())
    }

    /// A reference to what its latest spec gave, or what those who need that are to say meanwhile.
    pub fn pinned(&self) -> Result<ImageRef, Outcome> {
        let name = self.name_any();
        let digest = self.status.as_ref().and_then(|status| status.digest.clone());
        match self.outcome() {
            Some(outcome) if outcome.standing == Standing::Ready && digest.is_some() => {
                Ok(ImageRef { name, digest })
            }
            Some(outcome) if outcome.standing == Standing::Stalled => Err(Outcome::stalled(
                Reason::ImageFailed,
                format!("the Image {name} is not built: {}", outcome.message),
            )),
            _ => Err(Outcome::reconciling(
                Reason::ImageBuilding,
                format!("waiting for the Image {name} to be built"),
            )),
        }
    }
}
