//! The rules for the metadata of every kind.

use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub fn admit(
    meta: &mut ObjectMeta,
    stored: Option<&ObjectMeta>,
    name_rule: fn(&str) -> Verdict,
    problems: &mut Problems,
) {
    // Empty and absent mean the same, and must compare equal for a repeated write to change nothing.
    meta.labels.take_if(|labels| labels.is_empty());
    meta.annotations.take_if(|annotations| annotations.is_empty());
    meta.finalizers.take_if(|finalizers| finalizers.is_empty());
    meta.owner_references.take_if(|owners| owners.is_empty());

    meta.self_link = None;

    match meta.name.as_deref() {
        None | Some("") => problems.required("name", "set name or generateName"),
        Some(name) => problems.name("name", name, name_rule),
    }
    if let Some(labels) = &meta.labels {
        problems.labels("labels", labels);
    }
    if let Some(annotations) = &meta.annotations {
        problems.annotations("annotations", annotations);
    }

    let finalizers = meta.finalizers.as_deref().unwrap_or_default();
    problems
        .each("finalizers", finalizers, |finalizer, problems| problems.name("", finalizer, name::qualified));
    if let Some(stored) = stored.filter(|stored| stored.deletion_timestamp.is_some()) {
        let held: std::collections::HashSet<&String> = stored.finalizers.iter().flatten().collect();
        if finalizers.iter().any(|finalizer| !held.contains(finalizer)) {
            problems.forbidden("finalizers", "none can be added to an object that is being deleted");
        }
    }

    let owners = meta.owner_references.as_deref().unwrap_or_default();
    problems.each("ownerReferences", owners, |owner, problems| {
        let parts = [
            ("apiVersion", &owner.api_version),
            ("kind", &owner.kind),
            ("name", &owner.name),
            ("uid", &owner.uid),
        ];
        for (field, _) in parts.iter().filter(|(_, value)| value.is_empty()) {
            problems.required(field, "an owner is named by all of apiVersion, kind, name and uid");
        }
    });
    if owners.iter().filter(|owner| owner.controller == Some(true)).count() > 1 {
        problems.forbidden("ownerReferences", "only one owner can be the controller");
    }
}

/// Adds a finalizer if it is missing.
pub fn hold(meta: &mut ObjectMeta, finalizer: &str) {
    let finalizers = meta.finalizers.get_or_insert_default();
    if !finalizers.iter().any(|held| held == finalizer) {
        finalizers.push(finalizer.into());
    }
}
