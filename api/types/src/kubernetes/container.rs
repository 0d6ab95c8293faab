//! One container of a Pod.

use serde::Deserialize;

use super::{Harmless, IntOrText, Protocol};
use crate::Quantity;
use crate::image::ImageRef;

/// With `NAME@DIGEST` after it, the `image` of a container that runs a build of an Image. No registry can have this name.
pub const BUILT_IMAGE_PREFIX: &str = "hearth.invalid/";
/// The guest daemon's program, and the argument after which it takes the name of one of its tools.
pub const GUEST_TOOL: [&str; 2] = ["/dev/.hearth/guest", "tool"];

/// What every container may do, as Kubernetes names it.
pub const CAPABILITIES: [&str; 12] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

/// The one capability that a spec can add to those.
pub const IPC_LOCK: &str = "IPC_LOCK";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub image_pull_policy: PullPolicy,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    pub ports: Vec<Port>,
    pub env: Vec<Variable>,
    pub env_from: Vec<VariablesFrom>,
    pub resources: Resources,
    /// Resources cannot change in place.
    pub resize_policy: Harmless,
    /// An init container that has it is a sidecar.
    pub restart_policy: Option<SidecarPolicy>,
    pub volume_mounts: Vec<VolumeMount>,
    pub startup_probe: Option<Box<Probe>>,
    pub readiness_probe: Option<Box<Probe>>,
    pub liveness_probe: Option<Box<Probe>>,
    pub lifecycle: Option<Box<Lifecycle>>,
    pub termination_message_path: String,
    pub termination_message_policy: MessagePolicy,
    pub security_context: Security,
    pub stdin: bool,
    /// Its input ends when the first client that has attached goes.
    pub stdin_once: bool,
    pub tty: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum SidecarPolicy {
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum MessagePolicy {
    #[default]
    File,
    FallbackToLogsOnError,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub container_port: u16,
    pub protocol: Protocol,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Variable {
    pub name: String,
    pub value: String,
    pub value_from: Option<Box<ValueSource>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ValueSource {
    pub field_ref: Option<FieldRef>,
    pub resource_field_ref: Option<ResourceRef>,
    pub config_map_key_ref: Option<KeyRef>,
    pub secret_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldRef {
    pub api_version: Harmless,
    pub field_path: String,
}

impl FieldRef {
    /// For a path such as `metadata.labels['app']`: the map and the key.
    pub fn entry(&self) -> Option<(&str, &str)> {
        let (map, key) = self.field_path.strip_suffix("']")?.split_once("['")?;
        ["metadata.labels", "metadata.annotations"].contains(&map).then_some((map, key))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceRef {
    pub container_name: Option<String>,
    pub resource: String,
    pub divisor: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VariablesFrom {
    pub prefix: String,
    pub config_map_ref: Option<SourceRef>,
    pub secret_ref: Option<SourceRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SourceRef {
    pub name: String,
    pub optional: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Amounts {
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub ephemeral_storage: Option<Quantity>,
}

impl Amounts {
    /// Each with its name. Zero counts as not set.
    pub fn named(&self) -> [(&'static str, Option<&Quantity>); 3] {
        [("cpu", &self.cpu), ("memory", &self.memory), ("ephemeral-storage", &self.ephemeral_storage)]
            .map(|(name, amount)| (name, amount.as_ref().filter(|amount| amount.millis() > 0)))
    }

    pub fn get(&self, name: &str) -> Option<&Quantity> {
        self.named().into_iter().find(|(known, _)| *known == name)?.1
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    pub read_only: bool,
    /// No volume has mounts beneath it.
    pub recursive_read_only: Harmless,
    pub sub_path: String,
    pub sub_path_expr: String,
    pub mount_propagation: Option<Propagation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Propagation {
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub exec: Option<ExecAction>,
    pub http_get: Option<HttpAction>,
    pub tcp_socket: Option<TcpAction>,
    pub grpc: Option<GrpcAction>,
    pub initial_delay_seconds: u32,
    pub timeout_seconds: u32,
    pub period_seconds: u32,
    pub success_threshold: u32,
    pub failure_threshold: u32,
    pub termination_grace_period_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ExecAction {
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HttpAction {
    pub path: String,
    pub port: IntOrText,
    pub scheme: Scheme,
    pub http_headers: Vec<Header>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Scheme {
    #[default]
    Http,
    Https,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Header {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct TcpAction {
    pub port: IntOrText,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GrpcAction {
    pub port: u16,
    pub service: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub post_start: Option<Hook>,
    pub pre_stop: Option<Hook>,
    pub stop_signal: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub exec: Option<ExecAction>,
    pub http_get: Option<HttpAction>,
    pub sleep: Option<SleepAction>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SleepAction {
    pub seconds: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Security {
    pub run_as_user: Option<u32>,
    pub run_as_group: Option<u32>,
    pub run_as_non_root: Option<bool>,
    pub read_only_root_filesystem: bool,
    pub allow_privilege_escalation: Option<bool>,
    pub capabilities: Capabilities,
    pub seccomp_profile: Option<Seccomp>,
    pub proc_mount: Option<ProcMount>,
    pub windows_options: Harmless,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    pub add: Vec<String>,
    pub drop: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Seccomp {
    #[serde(rename = "type")]
    pub profile: SeccompProfile,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum SeccompProfile {
    RuntimeDefault,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum ProcMount {
    Default,
}

/// Manifests also write `all` and `CAP_CHOWN`.
pub fn capability_name(written: &str) -> String {
    written.to_ascii_uppercase().trim_start_matches("CAP_").into()
}

impl Capabilities {
    /// Those of [`CAPABILITIES`] that the container does not get. One that is dropped by name cannot be added back.
    pub fn dropped(&self) -> Vec<String> {
        let names = |list: &[String], name: &str| list.iter().any(|written| capability_name(written) == name);
        let is_dropped =
            |name: &&str| names(&self.drop, name) || (names(&self.drop, "ALL") && !names(&self.add, name));
        // It has NET_RAW too, but no raw socket comes of that, so a spec cannot ask for it.
        CAPABILITIES.into_iter().chain(["NET_RAW"]).filter(is_dropped).map(String::from).collect()
    }

    pub fn may_lock_memory(&self) -> bool {
        self.add.iter().any(|written| capability_name(written) == IPC_LOCK)
    }
}

impl Container {
    /// The Image that it runs, if its image is not from a registry.
    pub fn built_image(&self) -> Option<ImageRef> {
        self.image.strip_prefix(BUILT_IMAGE_PREFIX)?.parse().ok()
    }

    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.is_some()
    }

    pub fn port_number(&self, port: &IntOrText, protocol: Protocol) -> Option<u16> {
        match port {
            IntOrText::Int(number) => u16::try_from(*number).ok(),
            IntOrText::Text(name) => {
                let named = self.ports.iter().find(|port| port.name == *name && port.protocol == protocol);
                named.map(|port| port.container_port)
            }
        }
    }
}
