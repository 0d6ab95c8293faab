//! One right, in the terms of an RBAC rule.

use std::fmt;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::catalog::Subresource;
use crate::request::{Call, Verb};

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

impl<'a> Access<'a> {
    pub fn of(call: &'a Call) -> Self {
        let (verb, subresource) = match call.subresource {
            Some(Subresource::Guest) => in_guest(call),
            // Over WebSocket these are a GET, and must not pass for a read.
            Some(stream @ (Subresource::Exec | Subresource::Attach | Subresource::PortForward)) => {
                (Verb::Create, stream.name())
            }
            other => (call.verb, other.map_or("", Subresource::name)),
        };
        let selected = call
            .field_selector
            .strip_prefix("metadata.name=")
            .filter(|name| matches!(verb, Verb::List | Verb::Watch) && !name.contains(','));
        // A Namespace counts as being in itself, so that those who work there can read it. So does its policy, but only for that.
        let is_its_own_namespace = call.resource.is::<Namespace>()
            || (call.resource.is::<hearth_types::NamespacePolicy>() && verb == Verb::Get);
        Self {
            verb: verb.name(),
            group: &call.resource.group,
            resource: &call.resource.plural,
            subresource,
            namespace: if is_its_own_namespace { &call.name } else { &call.namespace },
            name: selected.unwrap_or(&call.name),
            field_selector: &call.field_selector,
            path: "",
        }
    }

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

/// The routes of a Machine's daemon count as several subresources. One that a later daemon adds needs the widest right.
fn in_guest(call: &Call) -> (Verb, &'static str) {
    match (call.tail.split('/').collect::<Vec<_>>().as_slice(), call.verb) {
        // They tell little, but any request wakes a Machine.
        (["v1", "health" | "schema" | "main"], Verb::Get) => (Verb::Create, "wake"),
        (["v1", "fs", ..], verb) => (verb, "files"),
        (["v1", "tcp"], _) => (Verb::Create, "portforward"),
        _ => (Verb::Create, "exec"),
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
