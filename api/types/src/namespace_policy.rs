//! The NamespacePolicy kind: what an administrator lets one namespace do.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;
use crate::labels::DEFAULT_NAMESPACE;
use crate::machine::{Egress, Isolation};
use crate::validation::Problems;

/// What the namespace may do.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "NamespacePolicy",
    plural = "namespacepolicies",
    doc = "Limits on the namespace of the same name. It is outside that namespace, so that its users cannot change it.",
    derive = "Default",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Isolations","type":"string","jsonPath":".spec.isolations"}"#,
    printcolumn = r#"{"name":"Host-Image","type":"boolean","jsonPath":".spec.hostImage"}"#,
    printcolumn = r#"{"name":"Max-Lifetime","type":"string","jsonPath":".spec.maxLifetime"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NamespacePolicySpec {
    /// The isolations that its Machines may have. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolations: Option<Vec<Isolation>>,
    /// Whether it may use the image `host`, which shows the host's `/usr`. Only the namespace `default` may by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_image: Option<bool>,
    /// The most that its Machines may reach outside the namespace, whatever their own rules say. It is read as a sandbox's
    /// rules are, so `{}` is the internet and no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
    /// Its Pods neither reach those of other namespaces nor are reached by them, as with Machines.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub closed: bool,
    /// The longest `lifetime.max` of a new Machine, and that of one which sets none. It is not for the replicas of Apps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lifetime: Option<Duration>,
    /// Images of other namespaces, as `NAMESPACE/NAME`. It gets a copy of each under that name, which follows the original.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
}

impl NamespacePolicySpec {
    pub fn validate(&self, problems: &mut Problems) {
        if let Some(isolations) = &self.isolations {
            problems.at_most("isolations", isolations.len(), 2);
        }
        if let Some(egress) = &self.egress {
            problems.within("egress", |problems| egress.validate(problems));
        }
        problems.each("images", &self.images, |image, problems| {
            let is_name = |part: &str| crate::name::dns_label(part).is_ok();
            if !image.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name)) {
                problems.invalid("", image, "must be NAMESPACE/NAME");
            }
        });
        problems.at_least_a_second("maxLifetime", self.max_lifetime.as_ref());
    }

    /// Why `namespace`, whose policy this is, may not have this isolation.
    pub fn check_isolation(&self, namespace: &str, isolation: Isolation) -> Result<(), String> {
        match &self.isolations {
            Some(allowed) if !allowed.contains(&isolation) => Err(format!(
                "the NamespacePolicy {namespace} does not allow the isolation {isolation:?}; it allows {allowed:?}"
            )),
            _ => Ok(()),
        }
    }

    /// Why `namespace`, whose policy this is, may not use the image `host`.
    pub fn check_host_image(&self, namespace: &str) -> Result<(), String> {
        if self.host_image.unwrap_or(namespace == DEFAULT_NAMESPACE) {
            return Ok(());
        }
        Err(format!(
            "the namespace {namespace} may not use the image `host`, which shows the host's /usr; name another image, \
             or have an administrator set `hostImage: true` in the NamespacePolicy {namespace}"
        ))
    }
}
