//! The two configurations of admission webhooks.

use std::collections::HashSet;

use hearth_types::kubernetes::webhook::{Mutating, Validating, Webhook};
use hearth_types::name;
use hearth_types::validation::Problems;
use serde_json::Value;

use crate::admission::native::Native;
use crate::registry::{Column, Resource};

pub fn resources() -> [Resource; 2] {
    let kinds = [
        Resource::native::<Mutating>("Has servers change or refuse objects before they are stored."),
        Resource::native::<Validating>("Has servers refuse objects before they are stored."),
    ];
    let count = |object: &Value| object["webhooks"].as_array().map_or(0, Vec::len).into();
    kinds.map(|kind| Resource {
        columns: vec![Column::name(), Column::computed("Webhooks", "integer", count), Column::age()],
        categories: vec!["api-extensions".into()],
        has_generation: true,
        ..kind
    })
}

impl Native for Mutating {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        check(&self.webhooks, problems);
    }
}

impl Native for Validating {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        check(&self.webhooks, problems);
    }
}

fn check(webhooks: &[Webhook], problems: &mut Problems) {
    let mut names = HashSet::new();
    problems.each("webhooks", webhooks, |webhook, problems| {
        problems.name("name", &webhook.name, name::dns_subdomain);
        if !names.insert(webhook.name.clone()) {
            problems.duplicate("name", &webhook.name);
        }
        webhook.client_config.validate(problems);
        if !(1..=30).contains(&webhook.timeout_seconds) {
            problems.invalid("timeoutSeconds", webhook.timeout_seconds, "must be from 1 to 30");
        }
        if !webhook.admission_review_versions.iter().any(|version| version == "v1" || version == "v1beta1") {
            problems.required("admissionReviewVersions", "list v1 or v1beta1");
        }
        problems.within("namespaceSelector", |problems| webhook.namespace_selector.validate(problems));
        problems.within("objectSelector", |problems| webhook.object_selector.validate(problems));
    });
}
