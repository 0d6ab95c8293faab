//! As much of a kind's schema as merging needs: which fields there are, and what tells the items of a list apart.

use std::collections::BTreeMap;

use serde_json::Value;

/// Kubernetes marks these in its own schemas, and the types that we have from it do not. Each has the field that
/// identifies an item, or none if the item does that itself.
const MERGED_LISTS: [(&str, Option<&str>); 4] = [
    (".metadata.finalizers", None),
    (".metadata.ownerReferences", Some("uid")),
    (".secrets", Some("name")),
    (".status.conditions", Some("type")),
];
const ATOMIC_STRUCTS: [&str; 5] =
    [".metadata.ownerReferences[]", ".secrets[]", ".roleRef", ".involvedObject", ".related"];

pub enum Shape {
    Scalar,
    /// An atomic one is replaced and owned as a whole.
    Struct {
        fields: BTreeMap<String, Shape>,
        is_atomic: bool,
    },
    Map(Box<Shape>),
    List(Box<Shape>, Items),
}

/// What identifies an item of a list.
pub enum Items {
    /// Nothing does, and the list is replaced and owned as a whole.
    Atomic,
    ByValue,
    ByField(String),
}

impl Shape {
    pub(super) fn of(schema: &Value, is_own: bool) -> Self {
        Self::read(schema, "", &|path| !is_own || path.starts_with(".metadata"))
    }

    fn read(schema: &Value, path: &str, is_built_in: &dyn Fn(&str) -> bool) -> Self {
        let schema = schema["allOf"].get(0).unwrap_or(schema);
        let inner = |schema, step: &str| Self::read(schema, &format!("{path}{step}"), is_built_in);
        if let Some(fields) = schema["properties"].as_object() {
            let fields = fields
                .iter()
                .map(|(name, schema)| (name.clone(), inner(schema, &format!(".{name}"))))
                .collect();
            return Self::Struct { fields, is_atomic: is_built_in(path) && ATOMIC_STRUCTS.contains(&path) };
        }
        if schema["items"].is_object() {
            let known =
                MERGED_LISTS.iter().find(|(list, _)| *list == path && is_built_in(path)).map(|(_, key)| *key);
            let items = match known.or(schema["x-kubernetes-list-map-keys"][0].as_str().map(Some)) {
                Some(Some(key)) => Items::ByField(key.into()),
                Some(None) => Items::ByValue,
                None => Items::Atomic,
            };
            return Self::List(inner(&schema["items"], "[]").into(), items);
        }
        match &schema["additionalProperties"] {
            values if values.is_object() => Self::Map(inner(values, ".*").into()),
            _ => Self::Scalar,
        }
    }

    /// Of a struct's field, or of a map's entry.
    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Struct { fields, .. } => fields.get(name),
            Self::Map(values) => Some(values),
            Self::Scalar | Self::List(..) => None,
        }
    }

    /// What may have been meant by the path of a field that does not exist: one spelt much the same, or the same a level
    /// further in or out.
    pub fn suggest(&self, path: &str) -> Option<String> {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        let under = |parent: &str, rest: &str| format!("{parent}.{rest}").trim_start_matches('.').to_owned();
        let fields = self.fields_at(parent)?;
        let distance = |known: &String| {
            strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase().replace(['_', '-'], ""))
        };
        let misspelt = fields
            .keys()
            .filter(|known| distance(known) <= (name.len() / 3).clamp(1, 3))
            .min_by_key(|known| distance(known));
        let has_it = |shape: &Self| matches!(shape, Self::Struct { fields, .. } if fields.contains_key(name));
        let further_in = || {
            fields
                .iter()
                .find(|(field, shape)| *field != "status" && has_it(shape))
                .map(|(field, _)| under(parent, &format!("{field}.{name}")))
        };
        let above = parent.rsplit_once('.').map_or("", |(above, _)| above);
        let further_out = || self.fields_at(above)?.contains_key(name).then(|| under(above, name));
        misspelt.map(|known| under(parent, known)).or_else(further_in).or_else(further_out)
    }

    fn fields_at(&self, path: &str) -> Option<&BTreeMap<String, Self>> {
        let step =
            |shape, step: &str| match (Self::field(shape, step.split('[').next()?)?, step.contains('[')) {
                (Self::List(item, _), true) => Some(&**item),
                (found, _) => Some(found),
            };
        match path.split('.').filter(|step| !step.is_empty()).try_fold(self, step)? {
            Self::Struct { fields, .. } => Some(fields),
            Self::Scalar | Self::Map(_) | Self::List(..) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_misspelt_or_misplaced_field_gets_a_suggestion_and_a_strange_one_none() {
        let cases = [
            ("spec.replcas", Some("spec.replicas")),
            ("spec.template.working_dir", Some("spec.template.workingDir")),
            ("spec.template.env[3].vaule", Some("spec.template.env[3].value")),
            ("metadata.lables", Some("metadata.labels")),
            ("spec.image", Some("spec.template.image")),
            ("spec.template.replicas", Some("spec.replicas")),
            ("replicas", Some("spec.replicas")),
            ("spec.selector", None),
            ("spec.nothing.here", None),
        ];
        for (path, meant) in cases {
            assert_eq!(
                crate::catalog::of::<hearth_types::App>().shape().suggest(path).as_deref(),
                meant,
                "{path}"
            );
        }
    }
}
