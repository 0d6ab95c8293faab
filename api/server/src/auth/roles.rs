//! Rights as Hearth's code writes them, and those that everyone has.

use std::sync::LazyLock;

use k8s_openapi::api::rbac::v1::PolicyRule;

/// Verbs and resources, each a list of words.
pub type Grant = (&'static str, &'static str);

pub const READ: &str = "get list watch";
pub const WRITE: &str = "create update patch delete deletecollection";

const EVERYONE: &[Grant] = &[
    ("create", "selfsubjectaccessreviews.authorization.k8s.io selfsubjectrulesreviews.authorization.k8s.io"),
    ("create", "selfsubjectreviews.authentication.k8s.io"),
    (READ, "customresourcedefinitions.apiextensions.k8s.io"),
];

pub fn rule(verbs: &str, group: &str, resources: Vec<String>) -> PolicyRule {
    PolicyRule {
        verbs: verbs.split(' ').map(String::from).collect(),
        api_groups: Some(vec![group.into()]),
        resources: Some(resources),
        ..Default::default()
    }
}

/// Each resource is written as `PLURAL.GROUP/SUBRESOURCE`, less what it does not have.
pub fn rules(grants: &[Grant]) -> Vec<PolicyRule> {
    let mut rules = Vec::new();
    for (verbs, resources) in grants {
        for named in resources.split(' ') {
            let (kind, subresource) = named.split_at(named.find('/').unwrap_or(named.len()));
            let (plural, group) = kind.split_once('.').unwrap_or((kind, ""));
            rules.push(rule(verbs, group, vec![format!("{plural}{subresource}")]));
        }
    }
    rules
}

/// What anyone may do who has signed in.
pub fn of_everyone() -> &'static [PolicyRule] {
    static RULES: LazyLock<Vec<PolicyRule>> = LazyLock::new(|| rules(EVERYONE));
    &RULES
}

pub fn everything() -> Vec<PolicyRule> {
    let all = || Some(vec!["*".to_owned()]);
    let verbs = vec!["*".to_owned()];
    vec![
        PolicyRule { verbs: verbs.clone(), api_groups: all(), resources: all(), ..Default::default() },
        PolicyRule { verbs, non_resource_urls: all(), ..Default::default() },
    ]
}
