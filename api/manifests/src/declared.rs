//! One object of a manifest, and the order in which such objects are applied.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use hearth_types::name;
use serde_json::Value;

use crate::{DEFINITION, Kind, Kinds};

/// The kinds that others need, or roll on. Those of one stage do not need each other.
const STAGES: [&[&str]; 4] = [
    &["Namespace", "ClusterRole", DEFINITION],
    &["Role", "ServiceAccount"],
    &["ClusterRoleBinding", "RoleBinding"],
    &[
        "Secret",
        "ConfigMap",
        "Volume",
        "Image",
        "PersistentVolumeClaim",
        "Service",
        "LimitRange",
        "ResourceQuota",
    ],
];

/// Objects are applied from the lowest stage to the highest.
pub fn stage(kind: &str) -> usize {
    STAGES.iter().position(|kinds| kinds.contains(&kind)).unwrap_or(STAGES.len())
}

/// Where a document starts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// An object that is known to have a kind that is served, and a usable name.
#[derive(Clone)]
pub struct Declared {
    pub origin: Origin,
    pub kind: Arc<Kind>,
    /// For a kind that has none, the default one.
    pub namespace: String,
    pub name: String,
    pub object: Value,
}

impl Declared {
    pub fn new(origin: Origin, object: Value, default_namespace: &str, kinds: &Kinds) -> Result<Self> {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        let kind = kinds.of(text("apiVersion"), text("kind"))?.clone();
        let field = |field: &str| match &object["metadata"][field] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            other => Err(anyhow!("metadata.{field} must be a string, and is {other}; put it in quotes")),
        };
        let name = field("name")?.context("metadata.name is missing")?;
        check_name(&name).context("metadata.name")?;
        let namespace =
            field("namespace")?.filter(|_| kind.is_namespaced).unwrap_or_else(|| default_namespace.into());
        name::dns_label(&namespace).map_err(|rule| anyhow!("metadata.namespace {rule}"))?;
        Ok(Self { origin, kind, namespace, name, object })
    }

    pub fn kind_name(&self) -> &str {
        &self.kind.resource.kind
    }

    pub fn label(&self) -> String {
        self.kind.label(&self.name)
    }
}

/// The objects that an apply will create. A dry run of another cannot find them.
#[derive(Default)]
pub struct Upcoming(HashSet<(String, String)>);

impl Upcoming {
    pub fn add(&mut self, declared: &Declared) {
        self.0.insert((declared.kind.name(), declared.name.clone()));
    }

    /// Whether a definition that the apply changes decides on this object. A dry run would go by the old one.
    fn redefines(&self, declared: &Declared) -> bool {
        self.0.contains(&(DEFINITION.into(), declared.kind.id()))
    }

    /// Whether a dry run failed only for the want of one of these. The server looks for an object's namespace and
    /// role after it has found the object itself valid.
    pub fn excuses(&self, declared: &Declared, error: &kube::Error) -> bool {
        let kube::Error::Api(status) = error else { return false };
        let role = &declared.object["roleRef"];
        let has = |kind: Option<&str>, name: Option<&str>| {
            self.0.contains(&(kind.unwrap_or_default().into(), name.unwrap_or_default().into()))
        };
        (status.code < 500 && self.redefines(declared))
            || (status.is_not_found() && has(Some("Namespace"), Some(&declared.namespace)))
            || (status.code == 403 && has(role["kind"].as_str(), role["name"].as_str()))
    }
}

/// A name goes into a URL, where other characters would change what is asked for.
pub fn check_name(name: &str) -> Result<()> {
    // Roles have names such as `system:Reader`.
    name::dns_subdomain(name)
        .or_else(|rule| {
            if name.contains(':') {
                name::dns_subdomain(&name.to_ascii_lowercase().replace([':', '_', '@'], "x"))
            } else {
                Err(rule)
            }
        })
        .map_err(|rule| anyhow!("the name {name:?} {rule}"))
}
