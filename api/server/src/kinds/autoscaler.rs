//! A HorizontalPodAutoscaler.

use hearth_types::kubernetes::autoscaler::{
    Autoscaler, Measure, MetricKind, PodsMeasure, REQUESTS_IN_FLIGHT, TargetKind,
};
use hearth_types::name;
use hearth_types::validation::Problems;
use serde_json::{Value, json};

use crate::admission::defaults;
use crate::admission::native::Native;
use crate::auth::roles::{READ, WRITE};
use crate::registry::{Column, Resource, Rights};
use crate::verb::Subresource;

const LONGEST_WINDOW_SECONDS: u32 = 3600;
const LONGEST_PERIOD_SECONDS: u32 = 1800;

pub fn resource() -> Resource {
    Resource {
        version: "v2".into(),
        short_names: vec!["hpa".into()],
        categories: vec!["all".into()],
        columns: vec![
            Column::name(),
            Column::computed("Reference", "string", |object| {
                let [kind, name] = ["kind", "name"]
                    .map(|field| object["spec"]["scaleTargetRef"][field].as_str().unwrap_or_default());
                format!("{kind}/{name}").into()
            }),
            Column::computed("Targets", "string", targets),
            Column::count("MinPods", "/spec/minReplicas"),
            Column::count("MaxPods", "/spec/maxReplicas"),
            Column::count("Replicas", "/status/currentReplicas"),
            Column::age(),
        ],
        subresources: vec![Subresource::Status],
        has_generation: true,
        rights: Rights {
            view: &[(READ, "horizontalpodautoscalers"), ("get", "horizontalpodautoscalers/status")],
            edit: &[(WRITE, "horizontalpodautoscalers")],
            admin: &[],
        },
        ..Resource::native::<Autoscaler>(
            "Scales a workload by the CPU, the memory and the requests of its Pods.",
        )
    }
}

/// Such as `cpu: 40%/80%`.
fn targets(object: &Value) -> Value {
    let mut shown = Vec::new();
    for (index, metric) in object["spec"]["metrics"].as_array().into_iter().flatten().enumerate() {
        let field = match metric["type"].as_str() {
            Some("Resource") => "resource",
            Some("Pods") => "pods",
            _ => "containerResource",
        };
        let target = &metric[field]["target"];
        let amount = |value: &Value| match target["type"].as_str() {
            Some("Utilization") => value["averageUtilization"].as_u64().map(|percent| format!("{percent}%")),
            _ => value["averageValue"].as_str().map(String::from),
        };
        let current = amount(&object["status"]["currentMetrics"][index][field]["current"]);
        let name = metric[field]["name"].as_str().unwrap_or(REQUESTS_IN_FLIGHT);
        shown.push(format!(
            "{name}: {}/{}",
            current.as_deref().unwrap_or("<unknown>"),
            amount(target).unwrap_or_default()
        ));
    }
    shown.join(", ").into()
}

impl Native for Autoscaler {
    fn complete(object: &mut Value, _: Option<&Value>) {
        let by_cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}});
        defaults::set(&mut object["spec"]["minReplicas"], 1);
        if object["spec"]["metrics"][0].is_null() {
            object["spec"]["metrics"] = json!([{"type": "Resource", "resource": by_cpu}]);
        }
    }

    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        let spec = &self.spec;
        problems.name("spec.scaleTargetRef.name", &spec.scale_target_ref.name, name::dns_subdomain);
        if spec.scale_target_ref.kind.is_empty() {
            problems
                .required("spec.scaleTargetRef.kind", "name a kind that can be scaled, such as Deployment");
        }
        if spec.min_replicas == 0 && !(spec.app().is_some() && spec.goes_by_requests()) {
            let rule = format!("must be at least 1, unless it scales an App by {REQUESTS_IN_FLIGHT}");
            problems.invalid("spec.minReplicas", 0, rule);
        }
        if spec.max_replicas < spec.min_replicas.max(1) {
            problems.invalid(
                "spec.maxReplicas",
                spec.max_replicas,
                "must be at least minReplicas, and at least 1",
            );
        }
        problems.each("spec.metrics", &spec.metrics, |metric, problems| {
            if metric.kind == MetricKind::Pods {
                return match &metric.pods {
                    Some(measure) => problems.within("pods", |problems| check_requests(measure, problems)),
                    None => problems.required("pods", "a metric of this type needs it"),
                };
            }
            let is_of_container = metric.kind == MetricKind::ContainerResource;
            let field = if is_of_container { "containerResource" } else { "resource" };
            match metric.measure() {
                Some(measure) => {
                    problems.within(field, |problems| check_measure(measure, is_of_container, problems))
                }
                None => problems.required(field, "a metric of this type needs it"),
            }
        });
        for (field, pace) in [("scaleUp", &spec.behavior.scale_up), ("scaleDown", &spec.behavior.scale_down)]
        {
            problems.within(format_args!("spec.behavior.{field}"), |problems| {
                if let Some(seconds) =
                    pace.stabilization_window_seconds.filter(|seconds| *seconds > LONGEST_WINDOW_SECONDS)
                {
                    problems.invalid("stabilizationWindowSeconds", seconds, "must be at most 3600");
                }
                problems.each("policies", &pace.policies, |limit, problems| {
                    if !(1..=LONGEST_PERIOD_SECONDS).contains(&limit.period_seconds) {
                        problems.invalid("periodSeconds", limit.period_seconds, "must be from 1 to 1800");
                    }
                });
            });
        }
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({"desiredReplicas": 0}));
    }
}

fn check_requests(PodsMeasure { metric, target }: &PodsMeasure, problems: &mut Problems) {
    if metric.name != REQUESTS_IN_FLIGHT {
        problems.invalid("metric.name", &metric.name, format_args!("the only one is {REQUESTS_IN_FLIGHT}"));
    }
    let has_amount = target.average_value.as_ref().is_some_and(|value| value.millis() > 0);
    if target.kind != TargetKind::AverageValue || !has_amount {
        problems.required("target.averageValue", "the target is of the type AverageValue, with one above 0");
    }
}

fn check_measure(measure: &Measure, is_of_container: bool, problems: &mut Problems) {
    if is_of_container && measure.container.is_none() {
        problems.required("container", "name one of the Pods' containers");
    }
    let target = &measure.target;
    let (field, amount) = match target.kind {
        TargetKind::Utilization => ("target.averageUtilization", target.average_utilization.map(u64::from)),
        TargetKind::AverageValue => {
            ("target.averageValue", target.average_value.as_ref().map(|value| value.millis()))
        }
    };
    if amount.unwrap_or(0) == 0 {
        problems.required(field, "a target of this type needs one above 0");
    }
}
