//! The Machine kind: one container or microVM.

mod egress;
mod env;
mod host_names;
mod lifetime;
mod meaning;
mod network;
mod probe;
mod resources;
mod status;
mod template;
pub(crate) mod validate;

use std::collections::{BTreeMap, BTreeSet};

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::egress::{Destination, Egress, METADATA_RANGES, Opens, PRIVATE_RANGES, Rule, Verdict};
pub use self::env::{EnvFrom, EnvSource, EnvVar, FieldRef, Files, KeyRef, SourceRef};
pub use self::host_names::{Header, HostPattern};
pub use self::lifetime::{Lifetime, OnExpiry, State, after};
pub use self::network::{Auth, Exposure, Ingress, Network, Preview};
pub use self::probe::{ExecProbe, HttpHeader, HttpProbe, Probe, TcpProbe};
pub use self::resources::{MAX_VCPUS, Resources};
pub use self::status::{MachineStatus, Phase, SuspendedBy};
pub use self::template::MachineTemplate;
pub use self::validate::oci_reference;
use crate::{Duration, Outcome, Reason, condition};

/// The image that stands for the host's own programs and libraries.
pub const HOST_IMAGE: &str = "host";
/// The name of the one container that a Machine has when it is shown as a Pod.
pub const POD_CONTAINER: &str = "main";

const DEFAULT_GRACE_SECONDS: u64 = 30;

/// What to run. Only `state`, `bootFromDisk`, `lifetime`, `network` and `expose` can change after the Machine is created, and `resources` while it is stopped.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "Machine",
    doc = "One container or microVM, placed on a host and run there.",
    namespaced,
    status = "MachineStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "all",
    category = "hearth",
    selectable = ".status.host",
    selectable = ".status.phase",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Restarts","type":"integer","jsonPath":".status.restarts"}"#,
    printcolumn = r#"{"name":"Address","type":"string","jsonPath":".status.address"}"#,
    printcolumn = r#"{"name":"Host","type":"string","jsonPath":".status.host"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Image","type":"string","priority":1,"jsonPath":".spec.image"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// An OCI image such as `python:3.12-slim`, or `host` for the host's own programs and libraries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// In place of `image`: an Image, as `NAME`, or one build of it, as `NAME@DIGEST`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_ref: Option<String>,
    /// In place of `image`: a Snapshot to start from. The Machine inherits all that it holds and its spec, and
    /// may set only `env`, `port`, `restart`, `resources`, `hostSelector` and the fields that can change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_ref: Option<String>,
    /// Ignore the image's command and stay up for exec, also after a `command` of its own has ended.
    /// A sandbox must name its `isolation`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub sandbox: bool,
    /// A Secret of type `kubernetes.io/dockerconfigjson` with the registry's credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secret: Option<String>,
    /// What separates the Machine from its host. The default is `Container`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    /// For a microVM: give it what Docker needs to run inside, which is more kernel modules and a `/var/lib/docker` that is no overlay.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub docker: bool,
    /// Replaces the image's entrypoint and drops its arguments. `$(NAME)` expands to a variable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Replaces the image's arguments. `$(NAME)` expands to a variable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Where the command starts. It is created if it is missing. The default is the image's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<String>,
    /// Who runs the command: `NAME`, `UID`, or either with `:GROUP`. The default is the image's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
    /// Environment variables. They win over `envFrom` and over the image's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,
    /// Secrets and ConfigMaps whose every key becomes a variable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvFrom>,
    /// Folders that hold one file for each key of a Secret or ConfigMap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub files: Vec<Files>,
    /// Volumes, and where each appears. The Machine runs on the host that has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub volumes: Vec<Mount>,
    /// The TCP port that it serves. With no readiness probe, it is ready once this accepts connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// Decides whether it gets traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readiness: Option<Probe>,
    /// Decides whether the command is stopped as hung.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub liveness: Option<Probe>,
    /// What it reserves on its host, and what it may use.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub resources: Resources,
    /// When the command runs again after it ends. The default is `Never`, and `Always` in an App.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// The signal that asks the command to end, such as `SIGINT`. The default is the image's, or else SIGTERM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<String>,
    /// How long the command has between the stop signal and SIGKILL. The default is 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period: Option<Duration>,
    /// Labels that its Host must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_selector: BTreeMap<String, String>,
    /// Limits on its traffic.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub network: Network,
    /// Ports that the gateway serves, each at a URL of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expose: Option<Exposure>,
    /// `Running`, the default; `Suspended`, which stops its processes where they are; or `Stopped`, which ends them and keeps its disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// For a microVM whose saved memory its host cannot restore: give up its processes, and boot from its disk.
    /// Without this it is Stalled, and keeps both.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub boot_from_disk: bool,
    /// When it is suspended, and when it is deleted.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Isolation {
    #[default]
    Container,
    MicroVM,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Restart {
    Always,
    OnFailure,
    #[default]
    Never,
}

/// One Volume in a Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// The Volume's name.
    pub name: String,
    /// An absolute path. It hides whatever the image has there.
    pub path: String,
    /// It cannot write there, and other containers that say so, or are `shared`, can have the Volume at the same time.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub read_only: bool,
    /// It can write there, and so can other containers that say so.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub shared: bool,
}

impl Mount {
    pub fn admits_others(&self) -> bool {
        self.read_only || self.shared
    }
}

/// A user's name or number.
pub type User = k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// Text as a word of `command` or the value of a variable, where it would otherwise be expanded.
pub fn literal(text: &str) -> String {
    if text.contains("$(") || text.contains("$$") { text.replace('$', "$$") } else { text.into() }
}

impl MachineSpec {
    /// The paths in `files` that are folders.
    pub fn memory_folders(&self) -> Vec<String> {
        self.files.iter().filter(|entry| entry.key.is_none()).map(|entry| entry.path.clone()).collect()
    }

    /// Those that are single files.
    pub fn memory_files(&self) -> Vec<String> {
        self.files.iter().filter(|entry| entry.key.is_some()).map(|entry| entry.path.clone()).collect()
    }

    /// Writes out every default, so that a stored Machine does not depend on a release's choices.
    pub fn fill_defaults(&mut self) {
        self.state.get_or_insert_default();
        if let Some(exposure) = &mut self.expose {
            exposure.auth.get_or_insert_default();
        }
        if self.snapshot_ref.is_some() {
            return;
        }
        if !self.sandbox {
            self.isolation.get_or_insert_default();
        }
        self.restart.get_or_insert_default();
        self.grace_period.get_or_insert(Duration::from_secs(DEFAULT_GRACE_SECONDS));
        self.network.ingress = Some(self.ingress());
        self.resources.fill_defaults(self.sandbox);
    }

    pub fn is_microvm(&self) -> bool {
        self.isolation == Some(Isolation::MicroVM)
    }

    /// Whether its user has suspended or stopped it.
    pub fn is_paused(&self) -> bool {
        self.state.unwrap_or_default() != State::Running
    }

    pub fn ingress(&self) -> Ingress {
        self.network.ingress.unwrap_or(if self.sandbox { Ingress::None } else { Ingress::Namespace })
    }

    /// This spec with the rest filled in from the `source` of its Snapshot.
    pub fn inheriting(&self, source: &Self) -> Self {
        let network = Network {
            ingress: self.network.ingress.or(source.network.ingress),
            egress: self.network.egress.clone().or_else(|| source.network.egress.clone()),
            headers: self.network.headers.clone().or_else(|| source.network.headers.clone()),
        };
        // Those that it sets again are left out, or each fork of a fork would have a longer list.
        let own: BTreeSet<&String> = self.env.iter().map(|new| &new.name).collect();
        let inherited = source.env.iter().filter(|old| !own.contains(&old.name));
        Self {
            env: inherited.chain(&self.env).cloned().collect(),
            host_selector: source
                .host_selector
                .clone()
                .into_iter()
                .chain(self.host_selector.clone())
                .collect(),
            restart: self.restart.or(source.restart),
            port: self.port.or(source.port),
            resources: self.resources.inheriting(&source.resources),
            network,
            expose: self.expose.clone(),
            state: self.state,
            boot_from_disk: self.boot_from_disk,
            lifetime: self.lifetime.clone(),
            ..source.clone()
        }
    }

    pub fn grace_period(&self) -> std::time::Duration {
        self.grace_period
            .as_ref()
            .map_or(std::time::Duration::from_secs(DEFAULT_GRACE_SECONDS), Duration::get)
    }

    /// The user as an image's configuration would write it.
    pub fn user(&self) -> Option<String> {
        self.user.as_ref().map(|user| match user {
            User::Int(id) => id.to_string(),
            User::String(name) => name.clone(),
        })
    }
}

impl Machine {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map_or(Phase::Pending, |status| status.phase)
    }

    /// Whether its host is unreachable. It may still be running there.
    pub fn is_lost(&self) -> bool {
        self.has_reason(Reason::HostLost)
    }

    /// Whether no host has reported on it, or the one that had has handed it back.
    pub fn waits_for_host(&self) -> bool {
        self.status.as_ref().is_none_or(|status| status.phase == Phase::Pending && status.host.is_none())
    }

    /// Whether its conditions give this reason.
    pub fn has_reason(&self, reason: Reason) -> bool {
        self.outcome().is_some_and(|outcome| outcome.reason == reason)
    }

    pub fn address(&self) -> Option<std::net::Ipv4Addr> {
        self.status.as_ref()?.address
    }

    pub fn is_stalled(&self) -> bool {
        self.status.as_ref().is_some_and(|status| condition::is_true(&status.conditions, condition::STALLED))
    }

    /// Whether its status describes its latest spec.
    pub fn is_observed(&self) -> bool {
        self.status.as_ref().map(|status| status.observed_generation) >= self.metadata.generation
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Outcome::of(&self.status.as_ref()?.conditions)
    }

    /// Whether it is suspended, or about to be, and a request would wake it.
    pub fn is_asleep(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && matches!(self.phase(), Phase::Suspending | Phase::Suspended)
            && !self.spec.is_paused()
            && !self.is_stalled()
    }

    /// Whether it has no processes, because its user has stopped it.
    pub fn is_stopped(&self) -> bool {
        self.spec.state == Some(State::Stopped) && self.is_observed() && self.has_reason(Reason::Stopped)
    }

    /// Whether it should get traffic.
    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self
                .status
                .as_ref()
                .is_some_and(|status| condition::is_true(&status.conditions, condition::READY))
    }
}

/// A Machine's subresource `usage`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Since it last started.
    pub cpu_seconds: f64,
    /// Without files that the host could drop from its cache.
    pub memory_bytes: u64,
}
