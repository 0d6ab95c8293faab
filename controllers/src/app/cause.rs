//! Says why an App has a new revision.

use std::collections::BTreeSet;

use hearth_types::app::Revision;
use hearth_types::{App, labels};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

const MOST_CHARS: usize = 200;

/// Sets the cause and the commit of `new`. `returns_to` is the number of an earlier revision with the same template.
pub fn explain(new: &mut Revision, app: &App, last: Option<&Revision>, returns_to: Option<u64>) {
    let changed = last.map(|last| changed_fields(last, new)).unwrap_or_default();
    let restarted_at = |revision: &Revision| revision.template.annotations.get(labels::RESTARTED_AT).cloned();
    let is_restart = last.is_some_and(|last| restarted_at(last) != restarted_at(new));
    let image = |revision: &Revision| {
        revision.template.spec.image_ref.as_ref().and_then(|name| name.split('@').next().map(String::from))
    };
    let is_new_build = changed == ["imageRef"] && last.is_some_and(|last| image(last) == image(new));

    // The App's annotations say why it was last applied, which explains none of the first three.
    let (cause, was_applied) = match (last, returns_to) {
        (Some(_), _) if changed.is_empty() => ("new data in a Secret or ConfigMap".into(), false),
        (Some(_), None) if is_new_build => ("a new build".into(), false),
        (Some(_), None) if is_restart && changed == ["annotations"] => ("restarted".into(), false),
        (_, Some(number)) => (format!("back to revision {number}"), true),
        (Some(_), None) => (format!("changed {}", changed.join(", ")), true),
        (None, None) => ("created".into(), true),
    };
    let stated = |key: &str| {
        let text = app.annotations().get(key).filter(|_| was_applied)?;
        Some(text.chars().take(MOST_CHARS).collect::<String>())
    };
    // One that has been left there since an earlier revision is not about this one.
    let is_fresh = |text: &String| app.history().iter().all(|known| known.cause.as_ref() != Some(text));
    new.cause = Some(stated(labels::CHANGE_CAUSE).filter(is_fresh).unwrap_or(cause));
    new.commit = stated(labels::COMMIT);
}

fn changed_fields(last: &Revision, new: &Revision) -> Vec<String> {
    let fields = |revision: &Revision| -> Map<String, Value> {
        let mut fields = json!(revision.declared()).as_object().cloned().unwrap_or_default();
        fields.insert("suspendAfterIdle".into(), json!(revision.suspend_after_idle));
        fields
    };
    let before = fields(last);
    let after = fields(new);
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    names.into_iter().filter(|name| before.get(*name) != after.get(*name)).cloned().collect()
}
