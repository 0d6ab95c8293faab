//! The GitSync kind: a folder of a Git repository that is kept applied.

mod kustomize;
mod remote;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::kustomize::kustomize_schema;
pub use self::remote::{Protocol, Remote};
use crate::condition::Condition;
use crate::image::{Git, SecretRef};
use crate::validation::Problems;
use crate::{Duration, Outcome, labels, name};

const DEFAULT_INTERVAL: std::time::Duration = std::time::Duration::from_secs(60);
/// The key of a webhook's Secret.
pub const WEBHOOK_KEY: &str = "token";

/// What to apply, and with whose rights.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "GitSync",
    doc = "A folder of a Git repository whose manifests are kept applied.",
    namespaced,
    status = "GitSyncStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "hearth",
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"URL","type":"string","priority":1,"jsonPath":".spec.url"}"#,
    printcolumn = r#"{"name":"Revision","type":"string","priority":1,"jsonPath":".status.revision"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GitSyncSpec {
    /// An HTTPS, HTTP or SSH URL, or `USER@HOST:PATH`. Under `hearth up` it may be an absolute path.
    pub url: String,
    /// A branch, a tag or a whole commit ID. The default is the repository's main branch.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The folder, which is read with all that is under it, or a compose file. The default is the whole repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// How often it looks for a new commit. The default is 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Duration>,
    /// Delete what it has applied and the folder no longer has. Volumes are never deleted.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub prune: bool,
    /// Accept a folder that has no objects, or is missing. With `prune`, that deletes everything.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub allow_empty: bool,
    /// A Secret with `username` and `password`, or with `ssh-privatekey` and `known_hosts`. It may have a `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// A Secret whose `token` signs calls of `/webhooks/NAMESPACE/NAME`. Without one there is no webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret_ref: Option<SecretRef>,
    /// The ServiceAccount, in this namespace, with whose rights the objects are read and written.
    #[serde(default)]
    #[schemars(required)]
    pub service_account_name: String,
    /// GitSyncs that must be Ready before a new commit is applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<Dependency>,
    /// Fetch nothing and repair nothing, until this is unset.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub suspend: bool,
    /// What becomes of its objects when it is deleted. The default is `Keep`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// Follow the compose project in `path`, and read no manifests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compose: Option<Compose>,
    /// How files that are encrypted with SOPS are opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decryption: Option<Decryption>,
}

/// What the flags and the shell's variables tell `hearth compose`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Compose {
    /// The compose files, from `path`. Each overrides those before it. The default is `compose.yaml` and its override.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The files of variables, from `path`. The default is `.env`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env_files: Vec<String>,
    /// The profiles whose services run too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<String>,
    /// A Secret whose keys are variables. They win over those of the files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

/// The keys for SOPS.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decryption {
    /// A Secret whose values are files of age keys, as `age-keygen` writes them.
    pub secret_ref: SecretRef,
}

/// A GitSync in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// Its name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Keep,
    Delete,
}

/// What has been fetched and applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GitSyncStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The ID of the last commit that was applied whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// When that was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_at: Option<Time>,
    /// Where that commit was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Git>,
    /// Whether kustomize's patches merged lists in that commit. It is unset only for one that the first release applied.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub merges_lists: bool,
    /// The ID of a later commit, while only a part of that has been applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applying: Option<String>,
    /// The last commit that was fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<Commit>,
    /// The last value of the annotation `hearth.dev/sync-request` that a fetch has answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handled_request: Option<String>,
    /// The objects that it has applied. It deletes no others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inventory: Vec<Entry>,
    /// What is wrong with the commit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// One commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Commit {
    /// Its whole ID.
    pub id: String,
    /// As `NAME <ADDRESS>`.
    pub author: String,
    /// The first line of its message.
    pub subject: String,
    /// When it was committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
}

/// One object that has been applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    /// That of its kind.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, if its kind has them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID. It has none here while it is being created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The file of the repository that declares it.
    pub file: String,
}

/// One thing that cannot be read or applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Failure {
    /// The file of the repository.
    pub file: String,
    /// The line of a syntax error, or the one on which the object starts.
    pub line: u32,
    /// What is wrong.
    pub message: String,
}

impl GitSyncSpec {
    pub fn interval(&self) -> std::time::Duration {
        self.interval.as_ref().map_or(DEFAULT_INTERVAL, Duration::get)
    }

    pub fn git(&self) -> Git {
        Git {
            url: self.url.clone(),
            reference: self.reference.clone(),
            path: self.path.clone(),
            secret_ref: self.secret_ref.clone(),
        }
    }

    /// Whether a URL and a ref name the branch that this follows.
    pub fn follows(&self, url: &str, reference: Option<&str>) -> bool {
        let bare = |url: &'_ str| url.trim_end_matches('/').trim_end_matches(".git").to_owned();
        bare(&self.url) == bare(url) && self.reference.as_deref() == reference
    }

    pub fn validate(&self, problems: &mut Problems) {
        // The URL is not repeated, since it may hold a password.
        if let Err(rule) = self.url.parse::<Remote>() {
            problems.forbidden("url", rule);
        }
        self.git().validate_contents(problems);
        problems.at_least_a_second("interval", self.interval.as_ref());
        if let Some(secret) = &self.webhook_secret_ref {
            problems.name("webhookSecretRef.name", &secret.name, name::dns_subdomain);
        }
        if let Some(secret) = self.compose.as_ref().and_then(|compose| compose.secret_ref.as_ref()) {
            problems.name("compose.secretRef.name", &secret.name, name::dns_subdomain);
        }
        if let Some(decryption) = &self.decryption {
            problems.name("decryption.secretRef.name", &decryption.secret_ref.name, name::dns_subdomain);
        }
        match &*self.service_account_name {
            "" => problems
                .required("serviceAccountName", "name the ServiceAccount with whose rights it applies"),
            account => problems.name("serviceAccountName", account, name::dns_subdomain),
        }
        problems.each("dependsOn", &self.depends_on, |other, problems| {
            problems.name("name", &other.name, name::dns_label)
        });
    }
}

impl GitSync {
    /// `None` until its latest spec has been looked at.
    pub fn outcome(&self) -> Option<Outcome> {
        let status = self
            .status
            .as_ref()
            .filter(|status| Some(status.observed_generation) >= self.metadata.generation);
        Outcome::of(&status?.conditions)
    }

    /// The latest request to fetch at once, whether or not it has been handled.
    pub fn request(&self) -> Option<&String> {
        self.annotations().get(labels::SYNC_REQUEST)
    }
}

impl Commit {
    /// Enough of its ID for people.
    pub fn short_id(&self) -> &str {
        self.id.get(..8).unwrap_or(&self.id)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}
