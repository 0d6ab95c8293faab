//! Validates what the kinds that make Pods have in common.

use hearth_types::kubernetes::pod::RestartPolicy;
use hearth_types::kubernetes::{Labels, PodSpec, Selector};
use hearth_types::validation::Problems;
use serde::Deserialize;
use serde_json::Value;

use super::{native, pod_spec};

pub const KEEPS_RUNNING: &[RestartPolicy] = &[RestartPolicy::Always];
pub const RUNS_TO_ITS_END: &[RestartPolicy] = &[RestartPolicy::OnFailure, RestartPolicy::Never];

/// For the fields `selector` and `template` of a spec.
pub fn validate(
    selector: Option<&Selector>,
    template: &Value,
    policies: &[RestartPolicy],
    problems: &mut Problems,
) {
    let text_map = |name: &str| Labels::deserialize(&template["metadata"][name]).unwrap_or_default();
    let labels = text_map("labels");
    problems.labels("template.metadata.labels", &labels);
    problems.annotations("template.metadata.annotations", &text_map("annotations"));
    if let Some(selector) = selector {
        problems.within("selector", |problems| selector.validate(problems));
        if selector.is_empty() {
            problems.required("selector", "name labels that the template has");
        } else if !selector.matches(&labels) {
            let labels = &template["metadata"]["labels"];
            problems.invalid(
                "template.metadata.labels",
                labels,
                "`selector` does not match template `labels`",
            );
        }
    }
    problems.within("template.spec", |problems| {
        if template["spec"].is_null() {
            return problems.required("containers", "a Pod has at least one");
        }
        let Some(spec) = native::read::<PodSpec>(&template["spec"], problems) else { return };
        pod_spec::validate(&spec, problems);
        if !policies.contains(&spec.restart_policy) {
            let names = policies.iter().map(|policy| format!("{policy:?}"));
            problems.not_supported("restartPolicy", format_args!("{:?}", spec.restart_policy), names);
        }
    });
}
