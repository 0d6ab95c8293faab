//! What each of Hearth's own parts may do. No object can change this.

use std::sync::LazyLock;

use hearth_types::app::Expose;
use hearth_types::fleet;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::rbac::v1::PolicyRule;

use super::access::Access;
use super::roles::{self, Grant, READ};

const PARTS: &[(&str, &[Grant])] = &[
    (
        "app",
        &[
            ("get", "apps.hearth.dev images.hearth.dev volumes.hearth.dev secrets configmaps"),
            ("get list create delete", "machines.hearth.dev"),
            ("get", "machines.hearth.dev/log"),
            ("create delete", "tasks.hearth.dev"),
            ("create update", "servicenames.hearth.dev"),
            ("patch", "apps.hearth.dev/status"),
        ],
    ),
    ("accounts", &[("create", "serviceaccounts")]),
    (
        "autoscaler",
        &[("list", "pods pods.metrics.k8s.io"), ("patch", "horizontalpodautoscalers.autoscaling/status")],
    ),
    (
        "backups",
        &[
            ("get", "volumes.hearth.dev"),
            ("patch", "volumes.hearth.dev/status"),
            ("create", "volumes.hearth.dev/backups"),
        ],
    ),
    ("budgets", &[("patch", "poddisruptionbudgets.policy/status")]),
    (
        "claims",
        &[
            ("list", "pods"),
            ("get patch", "persistentvolumeclaims"),
            ("patch", "persistentvolumeclaims/status"),
            ("create patch delete", "volumes.hearth.dev"),
        ],
    ),
    ("definitions", &[("patch", "customresourcedefinitions.apiextensions.k8s.io")]),
    ("events", &[("create patch", "events")]),
    ("expiry", &[("list delete", "events")]),
    (
        "gateway",
        &[
            (READ, "apps.hearth.dev machines.hearth.dev"),
            (READ, "ingresses.networking.k8s.io services endpointslices.discovery.k8s.io"),
            ("get", "apps.hearth.dev/preview machines.hearth.dev/preview"),
            ("create", "machines.hearth.dev/portforward machines.hearth.dev/wake"),
            // The subresource lets it use these only where `expose.e2b` is set.
            ("create", "machines.hearth.dev/exec"),
            ("get update delete", "machines.hearth.dev/files"),
            ("create patch", "events"),
        ],
    ),
    (
        "git-sync",
        &[
            ("get", "gitsyncs.hearth.dev"),
            ("patch", "gitsyncs.hearth.dev gitsyncs.hearth.dev/status"),
            ("get", "namespaces secrets serviceaccounts"),
            ("impersonate", "serviceaccounts"),
        ],
    ),
    ("health", &[("patch", "hosts.hearth.dev/status")]),
    ("join", &[("get create patch", "hosts.hearth.dev")]),
    (
        "jobs",
        &[
            ("get create patch delete", "jobs.batch pods"),
            ("get", "cronjobs.batch"),
            ("patch", "jobs.batch/status cronjobs.batch/status"),
        ],
    ),
    (
        "lost",
        &[
            ("patch", "machines.hearth.dev/status pods/status"),
            ("get", "hosts.hearth.dev"),
            ("delete", "pods"),
        ],
    ),
    ("network-policy", &[("patch", "placements.hearth.dev")]),
    (
        "image",
        &[
            ("get", "images.hearth.dev machines.hearth.dev snapshots.hearth.dev"),
            ("create delete", "machines.hearth.dev"),
            ("get", "machines.hearth.dev/log"),
            ("get update", "images.hearth.dev/blobs"),
            ("patch", "images.hearth.dev/status"),
        ],
    ),
    (
        "image-sharing",
        &[
            ("get", "namespacepolicies.hearth.dev"),
            ("create update delete", "images.hearth.dev"),
            ("get update", "images.hearth.dev/blobs"),
        ],
    ),
    (
        "lifetime",
        &[
            ("delete", "machines.hearth.dev snapshots.hearth.dev deletedvolumes.hearth.dev"),
            ("patch", "machines.hearth.dev"),
        ],
    ),
    ("namespace", &[("get patch", "namespaces"), ("patch", "namespaces/status")]),
    ("policy", &[("get", "namespacepolicies.hearth.dev"), ("patch", "placements.hearth.dev")]),
    (
        "pod-exec",
        &[
            ("create", "machines.hearth.dev/exec machines.hearth.dev/portforward machines.hearth.dev/wake"),
            ("create", "pods/exec pods/portforward"),
        ],
    ),
    ("published", &[("create patch delete", "services endpointslices.discovery.k8s.io")]),
    ("quotas", &[("patch", "resourcequotas/status")]),
    ("roles", &[("patch escalate", "clusterroles.rbac.authorization.k8s.io")]),
    (
        "scheduler",
        &[
            (
                "get",
                "hosts.hearth.dev placements.hearth.dev machines.hearth.dev snapshots.hearth.dev images.hearth.dev",
            ),
            ("list", "volumes.hearth.dev"),
            ("create update patch delete", "placements.hearth.dev"),
            ("patch", "machines.hearth.dev machines.hearth.dev/status pods pods/status"),
            ("get", "pods"),
        ],
    ),
    ("server", &[("escalate", "clusterroles.rbac.authorization.k8s.io")]),
    (
        "services",
        &[
            ("create patch delete", "endpointslices.discovery.k8s.io"),
            ("patch", "services/status"),
            ("create", "services"),
        ],
    ),
    (
        "snapshot",
        &[
            ("get", "snapshots.hearth.dev machines.hearth.dev hosts.hearth.dev"),
            ("patch", "snapshots.hearth.dev/status"),
        ],
    ),
    (
        "task",
        &[
            ("get", "tasks.hearth.dev machines.hearth.dev images.hearth.dev"),
            ("create delete", "machines.hearth.dev"),
            ("patch", "tasks.hearth.dev/status"),
        ],
    ),
    ("traffic", &[("list", "apps.hearth.dev services")]),
    (
        "transfer",
        &[
            ("get", "volumes.hearth.dev"),
            ("patch", "volumes.hearth.dev/status"),
            ("update", "volumes.hearth.dev/transfer"),
            ("delete", "machines.hearth.dev pods"),
        ],
    ),
    (
        "volume",
        &[
            ("get", "hosts.hearth.dev"),
            ("patch", "volumes.hearth.dev volumes.hearth.dev/status deletedvolumes.hearth.dev"),
        ],
    ),
    ("webhook", &[("patch", "gitsyncs.hearth.dev")]),
    (
        "workloads",
        &[
            (
                "get create patch delete",
                "pods persistentvolumeclaims replicasets.apps controllerrevisions.apps",
            ),
            ("get patch", "deployments.apps statefulsets.apps daemonsets.apps"),
            (
                "patch",
                "deployments.apps/status replicasets.apps/status statefulsets.apps/status daemonsets.apps/status",
            ),
        ],
    ),
];

pub fn allows(part: &str, access: &Access<'_>) -> bool {
    static RULES: LazyLock<Vec<(&str, Vec<PolicyRule>)>> =
        LazyLock::new(|| PARTS.iter().map(|(name, grants)| (*name, roles::rules(grants))).collect());
    // A create has no name yet.
    let is_ours = |name: &str| {
        access.namespace == HOST_LEASE_NAMESPACE && (access.name == name || access.verb == "create")
    };
    const LEASES: (&str, &str) = ("coordination.k8s.io", "leases");
    const CONFIG_MAPS: (&str, &str) = ("", "configmaps");
    let is_whole_object = access.subresource.is_empty() && access.path.is_empty();
    match (part, access.verb, (access.group, access.resource)) {
        // Any object can have an owner, can be in a namespace that is deleted, and can be of a kind that is.
        ("collector", "get" | "list" | "patch" | "delete", _) => is_whole_object,
        ("autoscaler", "get" | "patch", _) if access.subresource == "scale" => true,
        ("watches", "list" | "watch", _) => is_whole_object,
        ("namespace", "list" | "deletecollection", _) if !access.namespace.is_empty() => is_whole_object,
        ("definitions", "list" | "deletecollection", _) => is_whole_object,
        ("gateway", "list" | "watch", ("", "secrets")) => {
            access.field_selector.strip_prefix("type=") == Some(Expose::SECRET_TYPE)
        }
        ("gateway", "list" | "watch", CONFIG_MAPS) => is_ours(fleet::SERVERS),
        ("gateway", "get" | "patch", CONFIG_MAPS) => is_ours(fleet::GATEWAYS),
        // That is an apply of the same, since no name is known yet of a plain create.
        ("gateway", "create", CONFIG_MAPS) => access.name == fleet::GATEWAYS && is_ours(fleet::GATEWAYS),
        ("acme", _, ("", "secrets")) => {
            access.namespace == HOST_LEASE_NAMESPACE
                && (access.name.starts_with(hearth_types::acme::PREFIX) || access.verb == "create")
        }
        ("server", _, CONFIG_MAPS) => is_ours(fleet::SERVERS) || is_ours(fleet::SERVICES),
        ("peers", _, CONFIG_MAPS) => is_ours(fleet::PEERS),
        ("leader", _, LEASES) => is_ours(fleet::LEADER),
        ("health", "patch", LEASES) => access.namespace == HOST_LEASE_NAMESPACE,
        _ => RULES.iter().any(|(name, rules)| *name == part && access.is_granted_by(rules)),
    }
}
