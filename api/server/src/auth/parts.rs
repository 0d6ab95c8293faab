//! What each of Hearth's own parts may do. No object can change this.

use std::sync::LazyLock;

use hearth_types::app::Expose;
use hearth_types::fleet;
use hearth_types::labels::HOST_LEASE_NAMESPACE;
use k8s_openapi::api::rbac::v1::PolicyRule;

use super::Access;
use super::roles::{self, Grant, READ};
use crate::catalog;

const PARTS: &[(&str, &[Grant])] = &[
    (
        "app",
        &[
            (READ, "apps machines servicenames images volumes secrets configmaps"),
            ("list", "hosts placements"),
            ("create delete", "machines"),
            ("create update", "servicenames"),
            ("patch", "apps/status"),
        ],
    ),
    ("events", &[("create patch", "events")]),
    ("expiry", &[("list delete", "events")]),
    (
        "gateway",
        &[
            (READ, "apps machines"),
            ("get", "apps/preview machines/preview"),
            ("create", "machines/portforward machines/wake"),
            ("create patch", "events"),
        ],
    ),
    (
        "git-sync",
        &[
            (READ, "gitsyncs"),
            ("patch", "gitsyncs gitsyncs/status"),
            ("get", "namespaces secrets serviceaccounts"),
            ("impersonate", "serviceaccounts"),
        ],
    ),
    ("health", &[(READ, "hosts"), ("patch", "hosts/status")]),
    ("join", &[("get create patch", "hosts")]),
    ("lost", &[(READ, "hosts placements machines"), ("patch", "machines/status")]),
    ("peers", &[(READ, "hosts")]),
    (
        "image",
        &[
            (READ, "images machines"),
            ("create delete", "machines"),
            ("get", "machines/log"),
            ("get update", "images/blobs"),
            ("patch", "images/status"),
        ],
    ),
    ("lifetime", &[("list watch delete", "machines snapshots deletedvolumes")]),
    ("namespace", &[("get list watch patch", "namespaces"), ("patch", "namespaces/status")]),
    ("policy", &[(READ, "namespacepolicies"), ("list patch", "placements")]),
    ("pod-exec", &[("create", "machines/exec machines/wake")]),
    (
        "scheduler",
        &[
            (READ, "hosts placements machines snapshots images volumes apps"),
            ("create update patch delete", "placements"),
            ("patch", "machines machines/status"),
        ],
    ),
    ("server", &[("escalate", "clusterroles")]),
    ("snapshot", &[(READ, "snapshots machines hosts"), ("patch", "snapshots/status")]),
    ("task", &[(READ, "tasks machines images"), ("create delete", "machines"), ("patch", "tasks/status")]),
    (
        "volume",
        &[
            (READ, "volumes deletedvolumes placements hosts"),
            ("patch", "volumes volumes/status deletedvolumes"),
        ],
    ),
    ("webhook", &[("patch", "gitsyncs")]),
];

pub fn allows(part: &str, access: &Access<'_>) -> bool {
    static RULES: LazyLock<Vec<(&str, Vec<PolicyRule>)>> =
        LazyLock::new(|| PARTS.iter().map(|(name, grants)| (*name, roles::rules(grants))).collect());
    let is_stored_object =
        || access.subresource.is_empty() && catalog::find(access.group, access.resource).is_some();
    // A create has no name yet.
    let is_ours = |name: &str| {
        access.namespace == HOST_LEASE_NAMESPACE && (access.name == name || access.verb == "create")
    };
    match (part, access.verb, access.resource) {
        // Any object can have an owner, and can be in a namespace that is deleted.
        ("collector", "get" | "list" | "watch" | "patch" | "delete", _) => is_stored_object(),
        ("namespace", "list" | "deletecollection", _) if !access.namespace.is_empty() => is_stored_object(),
        ("gateway", "list" | "watch", "secrets") => {
            access.field_selector.strip_prefix("type=") == Some(Expose::SECRET_TYPE)
        }
        ("gateway", "list" | "watch", "configmaps") => is_ours(fleet::SERVERS),
        ("server", _, "configmaps") => is_ours(fleet::SERVERS) || is_ours(fleet::SERVICES),
        ("peers", _, "configmaps") => is_ours(fleet::PEERS),
        ("leader", _, "leases") => is_ours(fleet::LEADER),
        ("health", "list" | "watch" | "patch", "leases") => access.namespace == HOST_LEASE_NAMESPACE,
        _ => RULES.iter().any(|(name, rules)| *name == part && access.is_granted_by(rules)),
    }
}
