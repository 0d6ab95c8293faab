//! What an apply would change, as text.

use hearth_types::manifest::to_yaml;
use serde_json::{Value, json};
use similar::TextDiff;

use crate::{Change, Declared};

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

impl Change {
    /// A unified diff, which is empty if nothing changes.
    pub fn into_diff(self, declared: &Declared) -> String {
        let Self { before, after } = if declared.kind_name() == "Secret" { masked(self) } else { self };
        let [before, after] = [before, Some(after)].map(|side| side.map(shown).unwrap_or_default());
        let lines = TextDiff::configure().timeout(PATIENCE).diff_lines(&before, &after);
        let label = declared.label();
        lines
            .unified_diff()
            .header(&format!("{label} (live)"), &format!("{label} ({})", declared.origin))
            .to_string()
    }
}

fn shown(mut object: Value) -> String {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| *value != json!({}));
    }
    to_yaml(&object)
}

/// Shows which values of a Secret differ, and none of them.
fn masked(Change { mut before, mut after }: Change) -> Change {
    let originals = [before.clone().unwrap_or_default(), after.clone()];
    for (side, other, mark) in
        [(before.as_mut(), &originals[1], "*** (before)"), (Some(&mut after), &originals[0], "*** (after)")]
    {
        let fields = side
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
            .filter(|(field, _)| ["data", "stringData"].contains(&field.as_str()));
        for (field, values) in fields {
            for (key, value) in values.as_object_mut().into_iter().flatten() {
                *value = if other[field].get(key).is_none_or(|other| other == value) { "***" } else { mark }
                    .into();
            }
        }
    }
    Change { before, after }
}
