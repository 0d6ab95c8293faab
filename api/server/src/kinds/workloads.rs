//! The kinds of the group `apps`, which keep Pods running.

use hearth_store::Txn;
use hearth_types::kubernetes::claim::ClaimSpec;
use hearth_types::kubernetes::workload::{Strategy as Rollout, StrategyKind};
use hearth_types::kubernetes::{
    ControllerRevision, DaemonSet, Deployment, ReplicaSet, Selector, StatefulSet,
};
use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::defaults;
use crate::admission::native::{self, Native};
use crate::admission::pod_template::{self, KEEPS_RUNNING};
use crate::auth::roles::{READ, WRITE};
use crate::cache::State;
use crate::error::Result;
use crate::guards::policy;
use crate::registry::{Change, Column, Resource, Rights, Scale, Strategy};
use crate::verb::Subresource;

const MOST_REPLICAS: u32 = 10_000;

pub fn resources() -> [Resource; 5] {
    let deployments = Resource {
        rights: Rights {
            view: &[(READ, "deployments"), ("get", "deployments/status deployments/scale")],
            edit: &[(WRITE, "deployments"), ("update patch", "deployments/scale")],
            admin: &[],
        },
        ..workload::<Deployment>(
            "Keeps a number of Pods running, and replaces them step by step when their template changes.",
            "deploy",
            vec![
                Column::computed("Ready", "string", ready_of_wanted),
                Column::count("Up-to-date", "/status/updatedReplicas"),
                Column::count("Available", "/status/availableReplicas"),
            ],
        )
    };
    let replica_sets = Resource {
        rights: Rights {
            view: &[(READ, "replicasets"), ("get", "replicasets/status replicasets/scale")],
            edit: &[(WRITE, "replicasets"), ("update patch", "replicasets/scale")],
            admin: &[],
        },
        ..workload::<ReplicaSet>(
            "Keeps a number of Pods of one template running. A Deployment makes these.",
            "rs",
            vec![
                Column::count("Desired", "/spec/replicas"),
                Column::count("Current", "/status/replicas"),
                Column::count("Ready", "/status/readyReplicas"),
            ],
        )
    };
    let stateful_sets = Resource {
        rights: Rights {
            view: &[(READ, "statefulsets"), ("get", "statefulsets/status statefulsets/scale")],
            edit: &[(WRITE, "statefulsets"), ("update patch", "statefulsets/scale")],
            admin: &[],
        },
        ..workload::<StatefulSet>(
            "Keeps numbered Pods running, each with a lasting name and claims of its own.",
            "sts",
            vec![Column::computed("Ready", "string", ready_of_wanted)],
        )
    };
    let daemon_sets = Resource {
        subresources: vec![Subresource::Status],
        scale: None,
        rights: Rights {
            view: &[(READ, "daemonsets"), ("get", "daemonsets/status")],
            edit: &[(WRITE, "daemonsets")],
            admin: &[],
        },
        ..workload::<DaemonSet>(
            "Keeps one Pod running on each host.",
            "ds",
            vec![
                Column::count("Desired", "/status/desiredNumberScheduled"),
                Column::count("Current", "/status/currentNumberScheduled"),
                Column::count("Ready", "/status/numberReady"),
                Column::count("Up-to-date", "/status/updatedNumberScheduled"),
                Column::count("Available", "/status/numberAvailable"),
            ],
        )
    };
    let revisions = Resource {
        columns: vec![
            Column::name(),
            Column::path("Controller", "string", ".metadata.ownerReferences[0].name"),
            Column::count("Revision", "/revision"),
            Column::age(),
        ],
        rights: Rights { view: &[(READ, "controllerrevisions")], edit: &[], admin: &[] },
        ..Resource::native::<ControllerRevision>("One template that a StatefulSet or a DaemonSet has had.")
    };
    [revisions, daemon_sets, deployments, replica_sets, stateful_sets]
}

fn workload<K: Native<Scope: crate::registry::Scope>>(
    description: &'static str,
    short_name: &str,
    counts: Vec<Column>,
) -> Resource {
    let mut columns = vec![Column::name()];
    columns.extend(counts);
    columns.extend([
        Column::age(),
        Column::computed("Containers", "string", |workload| of_containers(workload, "name")).wide(),
        Column::computed("Images", "string", |workload| of_containers(workload, "image")).wide(),
        Column::computed("Selector", "string", |workload| {
            Selector::deserialize(&workload["spec"]["selector"]).unwrap_or_default().to_string().into()
        })
        .wide(),
    ]);
    Resource {
        short_names: vec![short_name.into()],
        categories: vec!["all".into()],
        columns,
        subresources: vec![Subresource::Status, Subresource::Scale],
        scale: Some(Scale {
            wanted: "/spec/replicas".into(),
            found: "/status/replicas".into(),
            selector: Some("/spec/selector".into()),
        }),
        has_generation: true,
        strategy: Box::new(MakesPods("/spec/template/spec")),
        ..Resource::native::<K>(description)
    }
}

fn ready_of_wanted(workload: &Value) -> Value {
    let ready = workload["status"]["readyReplicas"].as_u64().unwrap_or(0);
    format!("{ready}/{}", workload["spec"]["replicas"]).into()
}

fn of_containers(workload: &Value, field: &str) -> Value {
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array().into_iter().flatten();
    Vec::from_iter(containers.filter_map(|container| container[field].as_str())).join(",").into()
}

/// For a kind that has the spec of its Pods at this JSON pointer.
pub struct MakesPods(pub &'static str);

impl Strategy for MakesPods {
    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        if change.stored.is_some_and(|stored| stored.pointer(self.0) == change.object.pointer(self.0)) {
            return Ok(txn);
        }
        policy::enforce_on_pods(txn, state, change, self.0)
    }
}

fn check_spec(
    replicas: u32,
    selector: &Selector,
    object: &Value,
    stored: Option<&Value>,
    problems: &mut Problems,
) {
    problems.within("spec", |problems| {
        if replicas > MOST_REPLICAS {
            problems.invalid("replicas", replicas, format_args!("must be at most {MOST_REPLICAS}"));
        }
        pod_template::validate(Some(selector), &object["spec"]["template"], KEEPS_RUNNING, problems);
        if stored.is_some_and(|stored| stored["spec"]["selector"] != object["spec"]["selector"]) {
            problems.forbidden("selector", "field is immutable");
        }
    });
}

/// `other` is the one kind of strategy that it has beside a rolling update.
fn check_rollout(field: &str, rollout: &Rollout, other: StrategyKind, problems: &mut Problems) {
    problems.within(field, |problems| {
        if ![StrategyKind::RollingUpdate, other].contains(&rollout.kind) {
            problems.not_supported(
                "type",
                format_args!("{:?}", rollout.kind),
                ["RollingUpdate".into(), format!("{other:?}")],
            );
        }
        let settings = &rollout.rolling_update;
        for (name, amount) in
            [("maxSurge", &settings.max_surge), ("maxUnavailable", &settings.max_unavailable)]
        {
            if !amount.is_amount() {
                problems.invalid(
                    format_args!("rollingUpdate.{name}"),
                    amount,
                    "must be a count or a percentage, such as 25%",
                );
            }
        }
    });
}

impl Native for Deployment {
    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        check_spec(self.spec.replicas, &self.spec.selector, object, stored, problems);
        check_rollout("spec.strategy", &self.spec.strategy, StrategyKind::Recreate, problems);
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({}));
    }
}

impl Native for ReplicaSet {
    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        check_spec(self.spec.replicas, &self.spec.selector, object, stored, problems);
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({"replicas": 0}));
    }
}

impl Native for StatefulSet {
    const NAME: fn(&str) -> Verdict = name::dns_label;

    fn complete(object: &mut Value, _: Option<&Value>) {
        let claims = object["spec"].get_mut("volumeClaimTemplates").and_then(Value::as_array_mut);
        for claim in claims.into_iter().flatten() {
            claim["status"] = json!({"phase": "Pending"});
        }
    }

    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        const MUTABLE: [&str; 7] = [
            "minReadySeconds",
            "ordinals",
            "persistentVolumeClaimRetentionPolicy",
            "replicas",
            "revisionHistoryLimit",
            "template",
            "updateStrategy",
        ];
        // Its Pods have a volume for each claim.
        let mut as_run = object.clone();
        if self.spec.template["spec"].is_object() {
            as_run["spec"]["template"]["spec"]["volumes"] = self.spec.volumes_of("pod");
        }
        check_spec(self.spec.replicas, &self.spec.selector, &as_run, stored, problems);
        check_rollout("spec.updateStrategy", &self.spec.update_strategy, StrategyKind::OnDelete, problems);
        problems.each("spec.volumeClaimTemplates", &self.spec.volume_claim_templates, |claim, problems| {
            problems.within("spec", |problems| {
                if let Some(spec) = native::read::<ClaimSpec>(&claim["spec"], problems) {
                    spec.validate(problems);
                }
            });
        });
        native::only_these_change(object, stored, &MUTABLE, problems);
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({"replicas": 0, "availableReplicas": 0}));
    }
}

impl Native for DaemonSet {
    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        check_spec(0, &self.spec.selector, object, stored, problems);
        check_rollout("spec.updateStrategy", &self.spec.update_strategy, StrategyKind::OnDelete, problems);
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        let none = json!({"currentNumberScheduled": 0, "desiredNumberScheduled": 0, "numberMisscheduled": 0, "numberReady": 0});
        defaults::set(&mut object["status"], none);
    }
}

impl Native for ControllerRevision {
    fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        if stored.is_some_and(|stored| stored["data"] != object["data"]) {
            problems.forbidden("data", "field is immutable");
        }
    }
}
