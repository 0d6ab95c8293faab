//! The columns that `kubectl get` prints.

use std::sync::OnceLock;

use hearth_types::duration::age;
use jsonpath_rust::parser::model::JpQuery;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub struct Column {
    name: String,
    /// An OpenAPI type, or `date` for a time that is shown as an age.
    kind: String,
    description: String,
    /// Above 0, it shows only with `-o wide`.
    priority: i32,
    source: Source,
}

enum Source {
    /// A JSONPath, which is parsed when it is first needed.
    Path(String, OnceLock<Option<JpQuery>>),
    Computed(fn(&Value) -> Value),
    /// A JSON pointer to a number that is left out when it is zero.
    Count(&'static str),
}

impl Column {
    fn new(name: &str, kind: &str, source: Source) -> Self {
        Self { name: name.into(), kind: kind.into(), description: String::new(), priority: 0, source }
    }

    pub fn path(name: &str, kind: &str, path: &str) -> Self {
        Self::new(name, kind, Source::Path(path.into(), OnceLock::new()))
    }

    pub fn computed(name: &str, kind: &str, compute: fn(&Value) -> Value) -> Self {
        Self::new(name, kind, Source::Computed(compute))
    }

    pub fn count(name: &str, pointer: &'static str) -> Self {
        Self::new(name, "integer", Source::Count(pointer))
    }

    pub fn defined(column: CustomResourceColumnDefinition) -> Self {
        Self {
            priority: column.priority.unwrap_or(0),
            description: column.description.unwrap_or_default(),
            ..Self::path(&column.name, &column.type_, &column.json_path)
        }
    }

    pub fn name() -> Self {
        Self::computed("Name", "string", |object| object["metadata"]["name"].clone())
    }

    pub fn age() -> Self {
        Self::computed("Age", "date", |object| object["metadata"]["creationTimestamp"].clone())
    }

    /// For a Secret or a ConfigMap.
    pub fn key_count() -> Self {
        Self::computed("Data", "integer", |object| {
            let maps = ["data", "binaryData"].into_iter().filter_map(|field| object[field].as_object());
            maps.map(|keys| keys.len()).sum::<usize>().into()
        })
    }

    /// What a Machine's spec, or a template, runs.
    pub fn image_of(spec: &Value) -> Value {
        let built = spec["imageRef"].as_str().map(|reference| format!("image/{reference}").into());
        built.unwrap_or_else(|| spec["image"].clone())
    }

    /// Its cells are this text from now on, if it has this name.
    pub fn compute_if(&mut self, name: &str, compute: fn(&Value) -> Value) {
        if self.name == name {
            self.kind = "string".into();
            self.source = Source::Computed(compute);
        }
    }

    pub fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub fn definition(&self) -> Value {
        let format = if self.name == "Name" { "name" } else { "" };
        json!({"name": self.name, "type": self.kind, "format": format, "description": self.description, "priority": self.priority})
    }

    pub fn cell(&self, object: &Value, now: Timestamp) -> Value {
        let value = match &self.source {
            Source::Path(path, query) => first_match(query.get_or_init(|| parse(path)).as_ref(), object),
            Source::Computed(compute) => compute(object),
            Source::Count(pointer) => object.pointer(pointer).cloned().unwrap_or(0.into()),
        };
        match (self.kind.as_str(), value) {
            (_, Value::Null) => Value::Null,
            ("date", time) => {
                let time = time.as_str().and_then(|time| time.parse::<Timestamp>().ok());
                time.map_or("<invalid>".into(), |time| age(now.duration_since(time)).into())
            }
            ("string", value) if !value.is_string() => value.to_string().into(),
            (_, value) => value,
        }
    }
}

fn first_match(query: Option<&JpQuery>, object: &Value) -> Value {
    let found = query.and_then(|query| jsonpath_rust::query::js_path_process(query, object).ok());
    found.into_iter().flatten().next().map(|found| found.val.clone()).unwrap_or_default()
}

/// Kubernetes lets a name after a dot have `-`, `/` and `\.` in it, for which the standard wants brackets.
fn parse(path: &str) -> Option<JpQuery> {
    let mut standard = String::from("$");
    let mut rest = path;
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix('.').filter(|after| !after.starts_with(['.', '*', '['])) {
            let is_end = |&(at, c): &(usize, char)| c == '[' || (c == '.' && !after[..at].ends_with('\\'));
            let length = after.char_indices().find(is_end).map_or(after.len(), |(at, _)| at);
            standard += &format!("['{}']", after[..length].replace("\\.", "."));
            rest = &after[length..];
        } else {
            let length = rest.find(']').map_or(rest.len(), |at| at + 1);
            standard += &rest[..length];
            rest = &rest[length..];
        }
    }
    jsonpath_rust::parser::parse_json_path(&standard).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_as_kubernetes_writes_them() {
        let object = json!({"labels": {"a.test/b-c": "label"}, "list": [{"type": "A", "n": 1}, {"type": "B", "n": 2}]});
        let cases = [
            (r".labels.a\.test/b-c", json!("label")),
            (".labels['a.test/b-c']", json!("label")),
            (r#".list[?(@.type=="B")].n"#, json!("2")),
            (".list[?(@.type == 'B')].n", json!("2")),
            (".list[-1].type", json!("B")),
            (".list[*].type", json!("A")),
            (".labels", json!(r#"{"a.test/b-c":"label"}"#)),
            (".nothing.here", json!(null)),
        ];
        for (path, cell) in cases {
            assert_eq!(Column::path("A", "string", path).cell(&object, Timestamp::now()), cell, "{path}");
        }
    }
}
