//! One right, in the terms of an RBAC rule.

use std::fmt;

use k8s_openapi::api::rbac::v1::PolicyRule;

/// What is empty stands for all: every namespace, every name.
#[derive(Clone, Copy, Default)]
pub struct Access<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub field_selector: &'a str,
    /// In place of a resource, such as `/metrics`.
    pub path: &'a str,
}

impl Access<'_> {
    pub fn is_granted_by(&self, rules: &[PolicyRule]) -> bool {
        rules.iter().any(|rule| self.matches(rule))
    }

    fn matches(&self, rule: &PolicyRule) -> bool {
        fn listed(list: &Option<Vec<String>>) -> impl Iterator<Item = &str> {
            list.iter().flatten().map(String::as_str)
        }
        let is_path = |url: &str| {
            url == self.path || url.strip_suffix('*').is_some_and(|start| self.path.starts_with(start))
        };
        let is_resource = |named: &str| match named.split_once('/') {
            None => named == "*" || (named == self.resource && self.subresource.is_empty()),
            Some((resource, part)) => {
                [self.resource, "*"].contains(&resource) && !part.is_empty() && part == self.subresource
            }
        };
        if !rule.verbs.iter().any(|verb| verb == "*" || verb == self.verb) {
            return false;
        }
        if !self.path.is_empty() {
            return listed(&rule.non_resource_urls).any(is_path);
        }
        listed(&rule.api_groups).any(|group| group == "*" || group == self.group)
            && listed(&rule.resources).any(is_resource)
            && (listed(&rule.resource_names).next().is_none()
                || listed(&rule.resource_names).any(|name| !name.is_empty() && name == self.name))
    }
}

impl fmt::Display for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verb, group, resource, subresource, namespace, path, .. } = self;
        if !path.is_empty() {
            return write!(f, "{verb} path {path:?}");
        }
        let slash = if subresource.is_empty() { "" } else { "/" };
        write!(f, "{verb} resource \"{resource}{slash}{subresource}\" in API group {group:?} ")?;
        if namespace.is_empty() {
            f.write_str("at the cluster scope")
        } else {
            write!(f, "in the namespace {namespace:?}")
        }
    }
}
