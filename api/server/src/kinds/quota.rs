//! A ResourceQuota and a LimitRange.

use hearth_store::Txn;
use hearth_types::kubernetes::quota::{LimitRange, RESOURCES, ResourceQuota, Subject, resource_name};
use hearth_types::validation::Problems;
use serde_json::{Value, json};

use crate::admission::defaults;
use crate::admission::native::Native;
use crate::auth::roles::READ;
use crate::cache::State;
use crate::error::Result;
use crate::layout;
use crate::registry::{Change, Column, Resource, Rights, Strategy};
use crate::verb::Subresource;

/// Those whom they bind can only read them.
pub fn resources() -> [Resource; 2] {
    let quota = Resource {
        short_names: vec!["quota".into()],
        columns: vec![Column::name(), Column::computed("Used", "string", used), Column::age()],
        subresources: vec![Subresource::Status],
        returns_deleted: true,
        rights: Rights {
            view: &[(READ, "resourcequotas"), ("get", "resourcequotas/status")],
            edit: &[],
            admin: &[],
        },
        strategy: Box::new(Announced),
        ..Resource::native::<ResourceQuota>("Limits what the objects of a namespace may have between them.")
    };
    let range = Resource {
        short_names: vec!["limits".into()],
        rights: Rights { view: &[(READ, "limitranges")], edit: &[], admin: &[] },
        strategy: Box::new(Announced),
        ..Resource::native::<LimitRange>(
            "Gives defaults and bounds to each container, Pod and claim of a namespace.",
        )
    };
    [quota, range]
}

fn used(quota: &Value) -> Value {
    let status = &quota["status"];
    let line = |(name, hard): (&String, &Value)| {
        format!(
            "{name}: {}/{}",
            status["used"][name].as_str().unwrap_or("0"),
            hard.as_str().unwrap_or_default()
        )
    };
    Vec::from_iter(status["hard"].as_object().into_iter().flatten().map(line)).join(", ").into()
}

impl Native for ResourceQuota {
    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        for name in self.spec.hard.keys().filter(|name| !RESOURCES.contains(&resource_name(name))) {
            problems.not_supported(format_args!("spec.hard[{name}]"), name, RESOURCES);
        }
    }

    fn settle(object: &mut Value, _: Option<&Value>) {
        defaults::set(&mut object["status"], json!({}));
    }
}

impl Native for LimitRange {
    /// A container's default limit is the most that it may have, and its default request is that limit or else the least.
    fn complete(object: &mut Value, _: Option<&Value>) {
        let limits = object.pointer_mut("/spec/limits").and_then(Value::as_array_mut);
        for limit in limits.into_iter().flatten().filter(|limit| limit["type"] == "Container") {
            for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
                for (resource, amount) in
                    limit.get(from).and_then(Value::as_object).cloned().unwrap_or_default()
                {
                    defaults::set(&mut limit[to][resource], amount);
                }
            }
        }
    }

    fn validate(&self, _: &Value, _: Option<&Value>, problems: &mut Problems) {
        problems.each("spec.limits", &self.spec.limits, |limit, problems| {
            let known: &[&str] = match limit.subject {
                Subject::Container | Subject::Pod => &["cpu", "memory", "ephemeral-storage"],
                Subject::PersistentVolumeClaim => &["storage"],
            };
            let rising = [
                ("min", &limit.min),
                ("defaultRequest", &limit.default_request),
                ("default", &limit.default),
                ("max", &limit.max),
            ];
            for (field, amounts) in
                rising.into_iter().chain([("maxLimitRequestRatio", &limit.max_limit_request_ratio)])
            {
                for name in amounts.keys().filter(|name| !known.contains(&name.as_str())) {
                    problems.not_supported(field, name, known);
                }
            }
            for name in known {
                if !rising.iter().filter_map(|(_, amounts)| Some(amounts.get(*name)?.millis())).is_sorted() {
                    problems.forbidden(
                        "",
                        format_args!("min, defaultRequest, default and max of {name} must not fall"),
                    );
                }
            }
            if limit.subject != Subject::Container
                && !(limit.default.is_empty() && limit.default_request.is_empty())
            {
                problems.forbidden("default", "only the type Container has defaults");
            }
        });
    }
}

/// No write of the namespace that was judged without it can be committed after it.
struct Announced;

impl Strategy for Announced {
    fn guard(&self, txn: Txn, _: &State, change: &mut Change<'_>) -> Result<Txn> {
        Ok(if change.changes_spec() { txn.put(layout::quota_guard(change.key.namespace()), "") } else { txn })
    }
}
