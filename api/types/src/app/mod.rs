//! The App kind: interchangeable Machines under one name.

mod expose;
mod publish;
mod release;
mod rollout;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::expose::{Expose, HttpVersion};
pub use self::publish::{Published, Transport};
pub use self::release::{Release, one_off};
pub use self::rollout::{Amount, Canary, Check, Revision, Rollout, Verdict};
use crate::condition::Condition;
use crate::machine::{MachineTemplate, Restart};
use crate::validation::Problems;
use crate::{Duration, Outcome, limits, name};

/// A new version whose command has been started again this often, and has not proved itself, is not waited for.
pub const HOPELESS_RESTARTS: u32 = 4;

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
    /// How many Machines to run, from 0 to 10,000. A new App has 1. Leaving it out later keeps the count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// What each Machine runs. When its meaning changes, new Machines replace the old.
    pub template: MachineTemplate,
    /// Set it to `{}` to serve the template's `port` through the gateway, at `APP.NAMESPACE.DOMAIN`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expose: Option<Expose>,
    /// TCP and UDP ports of the hosts that lead to it, for what is not HTTP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<Published>,
    /// A command that must succeed before a new revision gets any replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<Release>,
    /// How new Machines replace the old.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rollout: Rollout,
    /// Suspend each Machine that has had no traffic for this long. The gateway holds the next request while one
    /// resumes. Changing this replaces the Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend_after_idle: Option<Duration>,
}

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
    /// How many of them are suspended for idleness, and wake on a request.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub suspended_replicas: i32,
    /// How many of them run the current template.
    pub updated_replicas: i32,
    /// The label selector that finds its Machines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Where the gateway serves it: under the first of its own host names, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// An autoscaler starts a Machine when it has none and a request comes, so the gateway holds that.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub starts_on_request: bool,
    /// Its latest templates, oldest first. The last is the current one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Revision>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The log of one of an App's Machines, in the blob store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptLog {
    pub machine: String,
    /// The Machine's. Its name may have been used more than once.
    pub uid: String,
    /// The hash of its template.
    pub template: String,
    pub last_written: MicroTime,
}

/// The name of one of an App's Machines.
pub fn replica_name(app: &str, template_hash: &str, index: usize) -> String {
    name::derive(app, &format!("{template_hash}-{index}"))
}

/// The hash in `machine`, if [`replica_name`] could have given that name.
pub fn template_of_replica<'a>(app: &str, machine: &'a str) -> Option<&'a str> {
    let mut parts = machine.rsplitn(3, '-');
    let index = parts.next()?.parse().ok()?;
    let hash = parts.next()?;
    let is_hash = hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_hash && replica_name(app, hash, index) == machine).then_some(hash)
}

impl App {
    /// Whether its status describes its latest spec.
    pub fn is_observed(&self) -> bool {
        self.status.as_ref().map(|status| status.observed_generation) >= self.metadata.generation
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Outcome::of(&self.status.as_ref()?.conditions)
    }

    /// Its latest templates. The last is the one that its Machines are to have.
    pub fn history(&self) -> &[Revision] {
        self.status.as_ref().map_or(&[], |status| &status.history)
    }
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

    /// How many Machines there may be too many in a rollout, and how many too few.
    pub fn leeway(&self) -> (usize, usize) {
        if self.template.spec.volumes.is_empty() {
            self.rollout.leeway(self.replicas().max(0) as usize)
        } else {
            (0, 1)
        }
    }

    pub fn validate(&self, problems: &mut Problems) {
        if !(0..=limits::REPLICAS).contains(&self.replicas()) {
            problems.invalid(
                "replicas",
                self.replicas(),
                format_args!("must be from 0 to {}", limits::REPLICAS),
            );
        }
        if let Some(mount) = self.template.spec.volumes.first() {
            let why = format!("the Volume {} has one writer", mount.name);
            if self.replicas() > 1 {
                problems.invalid(
                    "replicas",
                    self.replicas(),
                    format_args!(
                        "must be 0 or 1, since {why}; give each replica an App and a Volume of its own"
                    ),
                );
            }
            if self.rollout.max_surge.is_some() && self.rollout.leeway(1).0 > 0 {
                problems.forbidden(
                    "rollout.maxSurge",
                    format_args!("{why}, so the old Machine stops before the new one starts"),
                );
            }
        }
        problems.within("rollout", |problems| self.rollout.validate(problems));
        if let Some(expose) = &self.expose {
            problems.within("expose", |problems| expose.validate(problems));
        }
        publish::validate(&self.publish, problems);
        if let Some(release) = &self.release {
            problems.within("release", |problems| release.validate(&self.template, problems));
        }
        if self.rollout.canary.is_some() && self.expose.is_none() {
            problems.forbidden("rollout.canary", "the gateway shares the requests out, so it needs `expose`");
        }
        if self.rollout.canary.is_some() && !self.template.spec.volumes.is_empty() {
            problems.forbidden("rollout.canary", "an App with a Volume cannot run two versions at once");
        }
        if !self.publish.is_empty() && self.template.spec.ingress() == crate::machine::Ingress::None {
            problems
                .forbidden("publish", "its template lets nothing connect; set network.ingress to Namespace");
        }
        problems.at_least_a_second("suspendAfterIdle", self.suspend_after_idle.as_ref());
        if self.suspend_after_idle.is_some() && self.expose.is_none() {
            problems.forbidden(
                "suspendAfterIdle",
                "only a request through the gateway wakes an App, so it needs `expose`",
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
                problems.forbidden(
                    "lifetime.suspendAfterIdle",
                    "set the App's own spec.suspendAfterIdle instead",
                );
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
