//! The ClusterRoles that every cluster has.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use crate::catalog;

/// Verbs and resources, each a list of words.
pub type Grant = (&'static str, &'static str);

pub const READ: &str = "get list watch";
const WRITE: &str = "create update patch delete deletecollection";

const EVERYONE: &[Grant] = &[
    ("create", "selfsubjectaccessreviews selfsubjectrulesreviews selfsubjectreviews"),
    (READ, "customresourcedefinitions"),
];
const VIEW: &[Grant] = &[
    (READ, "apps machines tasks images volumes snapshots gitsyncs placements servicenames hosts"),
    (READ, "pods services configmaps events namespaces serviceaccounts deletedvolumes"),
    ("get", "namespacepolicies"),
    (
        "get",
        "apps/status machines/status tasks/status images/status volumes/status snapshots/status gitsyncs/status",
    ),
    ("get", "apps/scale apps/logs machines/log machines/usage pods/log namespaces/status hosts/status"),
];
/// With those of `VIEW`. Status and Placements stay Hearth's, since hosts and the gateway act on what they say.
const EDIT: &[Grant] = &[
    (READ, "secrets leases"),
    (WRITE, "apps machines tasks images volumes snapshots gitsyncs"),
    (WRITE, "pods services configmaps events secrets serviceaccounts leases"),
    ("delete", "deletedvolumes"),
    ("update patch", "apps/scale"),
    ("create", "machines/exec machines/portforward machines/wake serviceaccounts/token"),
    ("create", "pods/exec pods/attach pods/portforward"),
    ("get create update delete", "machines/files"),
    ("get", "apps/preview machines/preview snapshots/data"),
    ("get update", "images/blobs"),
    ("impersonate", "serviceaccounts"),
];
/// With those of `EDIT`.
const ADMIN: &[Grant] = &[(READ, "roles rolebindings"), (WRITE, "roles rolebindings")];

pub fn rules(grants: &[Grant]) -> Vec<PolicyRule> {
    let rules = grants.iter().flat_map(|(verbs, resources)| {
        let mut by_group: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for named in resources.split(' ') {
            let resource =
                catalog::all().iter().find(|resource| named.split('/').next() == Some(&resource.plural));
            by_group
                .entry(&resource.expect("a grant names served resources").group)
                .or_default()
                .push(named.into());
        }
        by_group.into_iter().map(|(group, resources)| PolicyRule {
            verbs: verbs.split(' ').map(String::from).collect(),
            api_groups: Some(vec![group.into()]),
            resources: Some(resources),
            ..Default::default()
        })
    });
    rules.collect()
}

/// What anyone may do who has signed in.
pub fn of_everyone() -> &'static [PolicyRule] {
    static RULES: LazyLock<Vec<PolicyRule>> = LazyLock::new(|| rules(EVERYONE));
    &RULES
}

pub fn everything() -> Vec<PolicyRule> {
    let (all, verbs) = (|| Some(vec!["*".to_owned()]), vec!["*".to_owned()]);
    vec![
        PolicyRule { verbs: verbs.clone(), api_groups: all(), resources: all(), ..Default::default() },
        PolicyRule { verbs, non_resource_urls: all(), ..Default::default() },
    ]
}

/// A server writes them anew as it starts, so that they cover the kinds of its release.
pub fn built_in() -> [Value; 4] {
    let [view, edit, admin] = [VIEW.to_vec(), [VIEW, EDIT].concat(), [VIEW, EDIT, ADMIN].concat()]
        .map(|grants| json!(rules(&grants)));
    [("cluster-admin", json!(everything())), ("admin", admin), ("edit", edit), ("view", view)]
        .map(|(name, rules)| json!({"metadata": {"name": name}, "rules": rules}))
}
