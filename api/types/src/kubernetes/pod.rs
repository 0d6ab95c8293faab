//! The Pod kind: containers that share an address and volumes.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::container::{Container, Seccomp, VolumeMount};
use super::pod_status::{Phase, PodStatus};
use super::pod_volume::PodVolume;
use super::scheduling::{self, Affinity, Effect, Spread, Toleration};
use super::selector::Labels;
use super::{Harmless, IntOrText, Named, Protocol, condition, kind};
use crate::host::Capacity;
use crate::machine::Isolation;
use crate::{Digest, Host, Quantity};

pub const API_ACCESS_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// With a dot, so that no volume of a spec has it.
const API_ACCESS_VOLUME: &str = "kube-api.access";
/// The condition that a Pod gets with its Placement, and never loses.
pub const SCHEDULED: &str = "PodScheduled";
/// An annotation of a Pod: the user of those containers that have no `runAsUser`, as an image would name it.
pub const USER: &str = "hearth.dev/user";
/// An annotation of a Pod: its containers' commands wait until an exec of the guest's tool `resume` runs them.
pub const HELD: &str = "hearth.dev/held";
pub const DEFAULT_ACCOUNT: &str = "default";
/// What a microVM needs beside its containers.
pub const MICROVM_KERNEL_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}
kind!(Pod, "", "Pod", "pods", NamespaceResourceScope);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub volumes: Vec<PodVolume>,
    pub restart_policy: RestartPolicy,
    pub termination_grace_period_seconds: u32,
    pub active_deadline_seconds: Option<u32>,
    pub readiness_gates: Vec<ReadinessGate>,
    pub security_context: PodSecurity,
    pub image_pull_secrets: Vec<Named>,
    pub service_account_name: String,
    /// The older name of the field above, which the server copies to that.
    pub service_account: Harmless,
    pub automount_service_account_token: Option<bool>,
    pub enable_service_links: Option<bool>,
    pub share_process_namespace: bool,
    pub hostname: Option<String>,
    pub subdomain: Option<String>,
    #[serde(rename = "setHostnameAsFQDN")]
    pub set_hostname_as_fqdn: bool,
    pub host_aliases: Vec<HostAlias>,
    pub dns_policy: DnsPolicy,
    pub dns_config: DnsConfig,
    pub node_name: Option<String>,
    pub node_selector: Labels,
    pub affinity: Option<Box<Affinity>>,
    pub topology_spread_constraints: Vec<Spread>,
    pub tolerations: Vec<Toleration>,
    pub scheduling_gates: Vec<Named>,
    pub scheduler_name: Option<SchedulerName>,
    pub os: Option<Os>,
    pub runtime_class_name: Option<RuntimeClass>,
    /// Every Pod has users of its own.
    pub host_users: Harmless,
    /// No Pod is ever stopped to make room for another, so all are as safe as the highest priority would make them.
    pub priority_class_name: Harmless,
    pub priority: Harmless,
    pub preemption_policy: Harmless,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSecurity {
    pub run_as_user: Option<u32>,
    pub run_as_group: Option<u32>,
    pub run_as_non_root: Option<bool>,
    pub supplemental_groups: Vec<u32>,
    pub supplemental_groups_policy: Option<GroupsPolicy>,
    pub fs_group: Option<u32>,
    pub fs_group_change_policy: ChangePolicy,
    pub seccomp_profile: Option<Seccomp>,
    pub sysctls: Vec<Sysctl>,
    pub windows_options: Harmless,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum GroupsPolicy {
    Merge,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum ChangePolicy {
    #[default]
    Always,
    OnRootMismatch,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Sysctl {
    pub name: String,
    pub value: String,
}

/// Those that Kubernetes counts as safe, and that belong to the Pod's network namespace.
pub const SYSCTLS: [&str; 8] = [
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_syncookies",
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct HostAlias {
    pub ip: IpAddr,
    #[serde(default)]
    pub hostnames: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum DnsPolicy {
    #[default]
    #[serde(alias = "ClusterFirstWithHostNet")]
    ClusterFirst,
    Default,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DnsConfig {
    pub nameservers: Vec<IpAddr>,
    pub searches: Vec<String>,
    pub options: Vec<DnsOption>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DnsOption {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SchedulerName {
    DefaultScheduler,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuntimeClass {
    Microvm,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Os {
    pub name: OsName,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OsName {
    Linux,
}

/// The ConfigMaps and the Secrets that something reads, by name.
#[derive(Debug, Default, PartialEq)]
pub struct Sources {
    pub config_maps: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    /// Those that run for as long as the Pod does.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers)
    }

    pub fn port_number(&self, port: &IntOrText, protocol: Protocol) -> Option<u16> {
        self.lasting_containers().find_map(|container| container.port_number(port, protocol))
    }

    pub fn claim_names(&self) -> BTreeSet<&String> {
        self.volumes
            .iter()
            .filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name))
            .collect()
    }

    pub fn isolation(&self) -> Isolation {
        match self.runtime_class_name {
            Some(RuntimeClass::Microvm) => Isolation::MicroVM,
            None => Isolation::Container,
        }
    }

    /// The highest sum of an amount over the containers that run at any one time.
    pub fn peak(&self, of: impl Fn(&Container) -> u64) -> u64 {
        let mut lasting = 0u64;
        let mut peak = 0;
        for container in &self.init_containers {
            peak = lasting.saturating_add(of(container)).max(peak);
            if container.is_sidecar() {
                lasting = lasting.saturating_add(of(container));
            }
        }
        self.containers.iter().map(of).fold(lasting, u64::saturating_add).max(peak)
    }

    /// What it reserves on its Host.
    pub fn requests(&self) -> Capacity {
        let most = |resource: &str| {
            self.peak(|container| container.resources.requests.get(resource).map_or(0, Quantity::millis))
        };
        let overhead = if self.isolation() == Isolation::MicroVM { MICROVM_KERNEL_BYTES } else { 0 };
        Capacity {
            cpu: Quantity::from_millis(most("cpu")),
            memory: Quantity::from_bytes(most("memory").div_ceil(1000) + overhead),
            disk: Quantity::from_bytes(most("ephemeral-storage").div_ceil(1000)),
        }
    }

    pub fn qos_class(&self) -> &'static str {
        let mut is_any_set = false;
        let mut is_guaranteed = true;
        for container in self.all_containers() {
            for resource in ["cpu", "memory"] {
                let request = container.resources.requests.get(resource).map(Quantity::millis);
                let limit = container.resources.limits.get(resource).map(Quantity::millis);
                is_any_set |= request.is_some() || limit.is_some();
                is_guaranteed &= limit.is_some() && request == limit;
            }
        }
        match (is_any_set, is_guaranteed) {
            (false, _) => "BestEffort",
            (true, true) => "Guaranteed",
            (true, false) => "Burstable",
        }
    }

    /// All that its host has to read for it.
    pub fn sources(&self) -> Sources {
        let mut sources = Sources::default();
        sources.secrets.extend(self.image_pull_secrets.iter().map(|secret| secret.name.clone()));
        for source in
            self.volumes.iter().filter_map(PodVolume::projection).flat_map(|projected| projected.sources)
        {
            sources.config_maps.extend(source.config_map.map(|keys| keys.name));
            sources.secrets.extend(source.secret.map(|keys| keys.name));
        }
        for container in self.all_containers() {
            for from in &container.env_from {
                sources.config_maps.extend(from.config_map_ref.iter().map(|source| source.name.clone()));
                sources.secrets.extend(from.secret_ref.iter().map(|source| source.name.clone()));
            }
            for from in container.env.iter().filter_map(|variable| variable.value_from.as_ref()) {
                sources.config_maps.extend(from.config_map_key_ref.iter().map(|key| key.name.clone()));
                sources.secrets.extend(from.secret_key_ref.iter().map(|key| key.name.clone()));
            }
        }
        sources
    }

    /// With its ServiceAccount's token mounted in each container that has nothing else there, unless it declines that.
    pub fn with_api_access(&self) -> Self {
        let mut spec = self.clone();
        if spec.automount_service_account_token == Some(false) {
            return spec;
        }
        spec.volumes.push(PodVolume::api_access(API_ACCESS_VOLUME));
        for container in spec.init_containers.iter_mut().chain(&mut spec.containers) {
            if container
                .volume_mounts
                .iter()
                .all(|mount| mount.mount_path.trim_end_matches('/') != API_ACCESS_PATH)
            {
                container.volume_mounts.push(VolumeMount {
                    name: API_ACCESS_VOLUME.into(),
                    mount_path: API_ACCESS_PATH.into(),
                    ..Default::default()
                });
            }
        }
        spec
    }

    /// Whether its `nodeName`, its `nodeSelector` and its node affinity allow this Host.
    pub fn selects(&self, host: &Host) -> bool {
        let name = host.metadata.name.as_deref().unwrap_or_default();
        let labels = host.labels();
        let required = self.affinity.as_ref().and_then(|affinity| affinity.node_affinity.required.as_ref());
        self.node_name.as_ref().is_none_or(|wanted| wanted == name)
            && self
                .node_selector
                .iter()
                .all(|(key, value)| scheduling::host_label(labels, key) == Some(value))
            && required
                .is_none_or(|any| any.node_selector_terms.iter().any(|term| term.matches(name, labels)))
    }

    pub fn toleration(&self, taint: &str, effect: Effect) -> Option<&Toleration> {
        self.tolerations.iter().find(|toleration| toleration.tolerates(taint, effect))
    }
}

impl Pod {
    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether it counts as one of its owner's replicas.
    pub fn is_active(&self) -> bool {
        !self.is_deleting() && !self.is_finished()
    }

    pub fn waits_for_host(&self) -> bool {
        self.is_active() && !condition::holds(&self.status.conditions, SCHEDULED)
    }

    pub fn is_ready(&self) -> bool {
        condition::holds(&self.status.conditions, "Ready")
    }

    /// When it will have been ready for so long, if it is ready.
    pub fn available_at(&self, min_ready_seconds: u32) -> Option<k8s_openapi::jiff::Timestamp> {
        let ready = condition::find(&self.status.conditions, "Ready").filter(|ready| ready.holds())?;
        if min_ready_seconds == 0 {
            return Some(k8s_openapi::jiff::Timestamp::UNIX_EPOCH);
        }
        ready.last_transition_time.as_ref()?.0.checked_add(Duration::from_secs(min_ready_seconds.into())).ok()
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.status.pod_ip
    }

    pub fn restarts(&self) -> u32 {
        let all = self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        all.fold(0, |sum, status| sum.saturating_add(status.restart_count))
    }
}

/// What its host knows one container of a Pod by. It has the form of a UID.
pub fn container_id(pod_uid: &str, container: &str) -> String {
    let digest = Digest::of(format!("{pod_uid}/{container}").as_bytes()).to_string();
    let hex = &digest[digest.len() - 32..];
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_init_container_needs_room_beside_the_sidecars_before_it() {
        let container = |cpu: &str, policy: Option<&str>| json!({"resources": {"requests": {"cpu": cpu}}, "restartPolicy": policy});
        let cpu = |init: serde_json::Value| {
            let spec =
                json!({"initContainers": init, "containers": [container("1", None), container("1", None)]});
            PodSpec::deserialize(spec).unwrap().requests().cpu.millis()
        };
        assert_eq!(cpu(json!([container("1", None)])), 2000);
        assert_eq!(cpu(json!([container("3", None), container("1", Some("Always"))])), 3000);
        assert_eq!(cpu(json!([container("1", Some("Always")), container("3", None)])), 4000);
    }
}
