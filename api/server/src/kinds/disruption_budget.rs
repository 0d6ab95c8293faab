//! A PodDisruptionBudget.

use hearth_types::kubernetes::DisruptionBudget;
use hearth_types::validation::Problems;
use serde_json::{Value, json};

use crate::admission::defaults;
use crate::admission::native::Native;
use crate::auth::roles::{READ, WRITE};
use crate::registry::{Column, Resource, Rights};
use crate::verb::Subresource;

pub fn resource() -> Resource {
    Resource {
        short_names: vec!["pdb".into()],
        columns: vec![
            Column::name(),
            Column::path("Min Available", "string", ".spec.minAvailable"),
            Column::path("Max Unavailable", "string", ".spec.maxUnavailable"),
            Column::count("Allowed Disruptions", "/status/disruptionsAllowed"),
            Column::age(),
        ],
        subresources: vec![Subresource::Status],
        has_generation: true,
        rights: Rights {
            view: &[(READ, "poddisruptionbudgets"), ("get", "poddisruptionbudgets/status")],
            edit: &[(WRITE, "poddisruptionbudgets")],
            admin: &[],
        },
        ..Resource::native::<DisruptionBudget>("Limits how many of a set of Pods may be evicted at once.")
    }
}

impl Native for DisruptionBudget {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        let spec = &self.spec;
        if spec.min_available.is_some() && spec.max_unavailable.is_some() {
            problems.forbidden("spec", "set only one of minAvailable and maxUnavailable");
        }
        for (field, amount) in
            [("spec.minAvailable", &spec.min_available), ("spec.maxUnavailable", &spec.max_unavailable)]
        {
            if let Some(amount) = amount.as_ref().filter(|amount| !amount.is_amount()) {
                problems.invalid(field, amount, "must be a count or a percentage, such as 50%");
            }
        }
        if let Some(selector) = &spec.selector {
            problems.within("spec.selector", |problems| selector.validate(problems));
        }
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        let none =
            json!({"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0});
        defaults::set(&mut object["status"], none);
    }
}
