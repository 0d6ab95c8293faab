//! As much of a kind's schema as merging needs: which fields there are, and what tells the items of a list apart.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// How a field merges. Kubernetes marks that in its own schemas, and the types that we have from it do not.
#[derive(Clone, Copy)]
pub enum Marker {
    Atomic,
    Set,
    ByField(&'static str),
}

const METADATA_MARKERS: [(&str, Marker); 3] = [
    (".metadata.finalizers", Marker::Set),
    (".metadata.ownerReferences", Marker::ByField("uid")),
    (".metadata.ownerReferences[]", Marker::Atomic),
];

pub enum Shape {
    Scalar,
    /// Whatever is there. Its maps merge, and its lists do not.
    Any,
    Struct {
        fields: BTreeMap<String, Shape>,
        /// It is replaced and owned as a whole.
        is_atomic: bool,
        /// It may have other fields too.
        is_open: bool,
    },
    Map(Box<Shape>),
    List(Box<Shape>, Items),
}

/// What identifies an item of a list.
pub enum Items {
    /// Nothing does, and the list is replaced and owned as a whole.
    Atomic,
    ByValue,
    ByFields(Vec<KeyField>),
}

pub struct KeyField {
    pub name: String,
    /// It stands in for the field in an item that leaves that out.
    pub default: Option<Value>,
}

impl Items {
    /// The item itself, or a map of its keys. `None` if it has none of them.
    pub fn identity_of(&self, item: &Value) -> Option<Value> {
        match self {
            Self::Atomic => None,
            Self::ByValue => Some(item.clone()),
            Self::ByFields(fields) => {
                let mut keys = Map::new();
                for field in fields {
                    let given = item.get(&field.name).filter(|value| !value.is_null());
                    if let Some(value) = given.or(field.default.as_ref()) {
                        keys.insert(field.name.clone(), value.clone());
                    }
                }
                (!keys.is_empty()).then(|| keys.into())
            }
        }
    }

    fn read(list: &Value, marker: Option<Marker>) -> Self {
        let key_field = |name: &str| KeyField {
            name: name.into(),
            default: list["items"]["properties"][name].get("default").cloned(),
        };
        match (marker, list["x-kubernetes-list-map-keys"].as_array()) {
            (Some(Marker::ByField(name)), _) => Self::ByFields(vec![key_field(name)]),
            (Some(Marker::Set), _) => Self::ByValue,
            (_, Some(names)) => {
                Self::ByFields(names.iter().filter_map(Value::as_str).map(key_field).collect())
            }
            _ if list["x-kubernetes-list-type"] == "set" => Self::ByValue,
            _ => Self::Atomic,
        }
    }
}

impl Shape {
    /// Each marker has a path such as `.spec.ports[]`.
    pub fn of_object(schema: &Value, markers: &[(&str, Marker)]) -> Self {
        Self::read(schema, "", &[markers, &METADATA_MARKERS].concat())
    }

    fn read(schema: &Value, path: &str, markers: &[(&str, Marker)]) -> Self {
        // A type that is described where it is used comes wrapped like this.
        let schema = schema["allOf"].get(0).filter(|_| schema["type"].is_null()).unwrap_or(schema);
        let inner = |schema, step: &str| Self::read(schema, &format!("{path}{step}"), markers);
        let marker = markers.iter().find(|(marked, _)| *marked == path).map(|(_, marker)| *marker);
        let is_atomic = matches!(marker, Some(Marker::Atomic)) || schema["x-kubernetes-map-type"] == "atomic";
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true
            || schema["x-kubernetes-embedded-resource"] == true
            || schema["additionalProperties"] == true;
        if schema["items"].is_object() {
            return Self::List(inner(&schema["items"], "[]").into(), Items::read(schema, marker));
        }
        if schema["additionalProperties"].is_object() && !is_atomic {
            return Self::Map(inner(&schema["additionalProperties"], ".*").into());
        }
        let properties = schema["properties"].as_object();
        if properties.is_none() && !is_atomic {
            return if is_open { Self::Any } else { Self::Scalar };
        }
        let field = |(name, schema): (&String, _)| (name.clone(), inner(schema, &format!(".{name}")));
        Self::Struct { fields: properties.into_iter().flatten().map(field).collect(), is_atomic, is_open }
    }

    /// Of a struct's field, or of a map's entry.
    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Struct { fields, is_open, .. } => fields.get(name).or(is_open.then_some(&Self::Any)),
            Self::Map(values) => Some(values),
            Self::Any => Some(&Self::Any),
            Self::Scalar | Self::List(..) => None,
        }
    }

    /// Whether the schema itself names this field.
    pub fn has_named(&self, name: &str) -> bool {
        matches!(self, Self::Struct { fields, .. } if fields.contains_key(name))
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
        let further_in = || {
            fields
                .iter()
                .find(|(field, shape)| *field != "status" && shape.has_named(name))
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
            Self::Scalar | Self::Any | Self::Map(_) | Self::List(..) => None,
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
                crate::kinds::of::<hearth_types::App>().shape().suggest(path).as_deref(),
                meant,
                "{path}"
            );
        }
    }
}
