//! The App kind: interchangeable Machines under one name.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::limits;
use crate::machine::{MachineTemplate, Restart};
use crate::validation::Problems;

/// How many Machines to keep running, and what they run.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hearth.dev",
    version = "v1",
    kind = "App",
    doc = "Interchangeable Machines under one name.",
    namespaced,
    status = "AppStatus",
    derive = "Default",
    derive = "PartialEq",
    category = "all",
    category = "hearth",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"URL","type":"string","jsonPath":".status.url"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Image","type":"string","priority":1,"jsonPath":".spec.template.image"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AppSpec {
    /// How many Machines to run, from 0 to 10,000. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// What each Machine runs. When it changes, new Machines replace the old as they become ready.
    pub template: MachineTemplate,
    /// Set it to `{}` to serve the template's `port` through the gateway, at `APP.NAMESPACE.DOMAIN`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expose: Option<Expose>,
}

/// How the gateway serves an App.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Expose {}

/// What is known of the App.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// How many Machines it has, not counting those that are being deleted.
    pub replicas: i32,
    /// How many of them are ready.
    pub ready_replicas: i32,
    /// How many of them run the current template.
    pub updated_replicas: i32,
    /// The label selector that finds its Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Where the gateway serves it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// `Ready`, `Reconciling` and `Stalled`.
    pub conditions: Vec<Condition>,
}

impl AppSpec {
    /// Leaves the template as it was written: each Machine gets its defaults when it is created, so a
    /// release with new defaults does not change the template and replace every replica.
    pub fn fill_defaults(&mut self) {
        self.replicas = Some(self.replicas());
    }

    pub fn replicas(&self) -> i32 {
        self.replicas.unwrap_or(1)
    }

    pub fn validate(&self, problems: &mut Problems) {
        if !(0..=limits::REPLICAS).contains(&self.replicas()) {
            problems.invalid(
                "replicas",
                self.replicas(),
                format_args!("must be from 0 to {}", limits::REPLICAS),
            );
        }
        problems.within("template", |problems| {
            self.template.validate(problems);
            if let Some(other) = self.template.spec.restart.filter(|restart| *restart != Restart::Always) {
                problems.invalid("restart", format_args!("{other:?}"), "must be Always in an App");
            }
            if self.template.spec.state.is_some() {
                problems.forbidden("state", "an App's Machines always run; scale it to 0 to stop them");
            }
            if self.template.spec.lifetime.suspend_after_idle.is_some() {
                problems
                    .forbidden("lifetime.suspendAfterIdle", "requests to an App would not wake its Machines");
            }
            if self.template.spec.lifetime.expires_at.is_some() {
                problems.forbidden(
                    "lifetime.expiresAt",
                    "after that time the App would replace its Machines without end",
                );
            }
            if self.expose.is_some() && self.template.spec.port.is_none() {
                problems.required("port", "an App with `expose` needs the port that it serves");
            }
        });
    }
}
