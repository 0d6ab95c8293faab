//! Ingresses, which lead from a host name and a path to a Service.

use std::collections::BTreeSet;

use kube::ResourceExt;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{Harmless, kind};

/// The class of the Ingresses that Hearth's gateway serves.
pub const CLASS: &str = "hearth";
pub const CONTROLLER: &str = "hearth.dev/gateway";
/// How a class was named before there was a field for it.
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
/// Two of ingress-nginx's annotations that the gateway obeys.
pub const BACKEND_PROTOCOL: &str = "nginx.ingress.kubernetes.io/backend-protocol";
pub const SSL_REDIRECT: &str = "nginx.ingress.kubernetes.io/ssl-redirect";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Ingress {
    pub metadata: ObjectMeta,
    pub spec: IngressSpec,
}
kind!(Ingress, "networking.k8s.io", "Ingress", "ingresses", NamespaceResourceScope);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressSpec {
    pub ingress_class_name: Option<String>,
    pub default_backend: Option<Backend>,
    pub rules: Vec<Rule>,
    pub tls: Vec<Tls>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// A name, `*.` and a name, or empty for any.
    pub host: String,
    pub http: Paths,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Paths {
    pub paths: Vec<Path>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    #[serde(default)]
    pub path: String,
    pub path_type: PathType,
    pub backend: Backend,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PathType {
    Exact,
    Prefix,
    /// Here it is a prefix.
    ImplementationSpecific,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    pub service: ServiceBackend,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceBackend {
    pub name: String,
    pub port: BackendPort,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackendPort {
    pub name: Option<String>,
    pub number: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    pub hosts: Vec<String>,
    pub secret_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IngressClass {
    pub metadata: ObjectMeta,
    /// It is for the controller that it names.
    pub spec: Harmless,
}
kind!(IngressClass, "networking.k8s.io", "IngressClass", "ingressclasses", ClusterResourceScope);

impl Ingress {
    pub fn class(&self) -> Option<&String> {
        self.spec.ingress_class_name.as_ref().or(self.annotations().get(CLASS_ANNOTATION))
    }

    /// Whether it is for Hearth's gateway.
    pub fn is_served(&self) -> bool {
        self.class().is_none_or(|class| class == CLASS)
    }

    pub fn tls_of(&self, host: &str) -> Option<&Tls> {
        let is_covered = |listed: &String| listed == host || Some(listed) == wildcard_of(host).as_ref();
        self.spec.tls.iter().find(|tls| tls.hosts.is_empty() || tls.hosts.iter().any(is_covered))
    }

    /// The hosts of its rules, if it is served. One with no rules is for any host.
    pub fn hosts(&self) -> BTreeSet<&str> {
        if !self.is_served() {
            BTreeSet::new()
        } else if self.spec.rules.is_empty() {
            BTreeSet::from([""])
        } else {
            self.spec.rules.iter().map(|rule| rule.host.as_str()).collect()
        }
    }
}

impl Path {
    /// A prefix ends where a step of the path does.
    pub fn matches(&self, path: &str) -> bool {
        if self.path_type == PathType::Exact {
            return self.path == path;
        }
        is_below(path, self.path.trim_end_matches('/'))
    }
}

/// `prefix` has no slash at its end.
pub fn is_below(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The wildcard that covers a name.
pub fn wildcard_of(host: &str) -> Option<String> {
    host.split_once('.').map(|(_, parent)| format!("*.{parent}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_matches_whole_steps() {
        let cases = [
            (PathType::Prefix, "/", "/a", true),
            (PathType::Prefix, "/a/", "/a", true),
            (PathType::Prefix, "/a", "/a/b", true),
            (PathType::Prefix, "/a", "/ab", false),
            (PathType::Exact, "/a", "/a/", false),
        ];
        for (path_type, path, asked, expected) in cases {
            let backend = Backend { service: ServiceBackend { name: "a".into(), port: Default::default() } };
            assert_eq!(
                Path { path: path.into(), path_type, backend }.matches(asked),
                expected,
                "{path} {asked}"
            );
        }
    }
}
