//! The configurations of admission webhooks.

use k8s_openapi::ByteString;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{Selector, kind};

pub const GROUP: &str = "admissionregistration.k8s.io";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Mutating {
    pub metadata: ObjectMeta,
    pub webhooks: Vec<Webhook>,
}
kind!(
    Mutating,
    "admissionregistration.k8s.io",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    ClusterResourceScope
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Validating {
    pub metadata: ObjectMeta,
    pub webhooks: Vec<Webhook>,
}
kind!(
    Validating,
    "admissionregistration.k8s.io",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    ClusterResourceScope
);

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    pub client_config: ClientConfig,
    #[serde(default)]
    pub rules: Vec<Rule>,
    pub failure_policy: FailurePolicy,
    pub match_policy: MatchPolicy,
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    pub side_effects: SideEffects,
    pub timeout_seconds: u64,
    pub admission_review_versions: Vec<String>,
    pub reinvocation_policy: Option<Reinvocation>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientConfig {
    pub url: Option<String>,
    pub service: Option<ServiceReference>,
    pub ca_bundle: Option<ByteString>,
}

impl ClientConfig {
    /// For the field `clientConfig`.
    pub fn validate(&self, problems: &mut crate::validation::Problems) {
        if self.url.is_some() == self.service.is_some() {
            problems.required("clientConfig", "set either url or service");
        }
        if let Some(url) = self.url.as_ref().filter(|url| !url.starts_with("https://")) {
            problems.invalid("clientConfig.url", url, "must be an https:// URL");
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ServiceReference {
    pub namespace: String,
    pub name: String,
    pub path: Option<String>,
    pub port: u16,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub operations: Vec<Operation>,
    pub api_groups: Vec<String>,
    pub api_versions: Vec<String>,
    pub resources: Vec<String>,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
    #[serde(rename = "*")]
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Scope {
    Cluster,
    Namespaced,
    #[serde(rename = "*")]
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum FailurePolicy {
    Fail,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum MatchPolicy {
    Exact,
    Equivalent,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum SideEffects {
    None,
    NoneOnDryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum Reinvocation {
    Never,
    IfNeeded,
}

impl Rule {
    /// Leaves the version aside. `subresource` is empty for the object itself.
    pub fn covers(&self, operation: Operation, group: &str, plural: &str, subresource: &str) -> bool {
        let fits = |pattern: &str, value: &str| pattern == "*" || pattern == value;
        let is_resource = |pattern: &String| {
            let (resource, part) = pattern.split_once('/').unwrap_or((pattern, ""));
            fits(resource, plural) && fits(part, subresource)
        };
        self.operations.iter().any(|listed| [operation, Operation::Any].contains(listed))
            && self.api_groups.iter().any(|pattern| fits(pattern, group))
            && self.resources.iter().any(is_resource)
    }
}
