//! The columns that `kubectl get` prints for each kind.

use hearth_types::duration::age;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub struct Column {
    name: String,
    /// An OpenAPI type, or `date` for a time that is shown as an age.
    kind: String,
    /// Above 0, it shows only with `-o wide`.
    priority: i32,
    source: Source,
}

enum Source {
    Path(String),
    Computed(fn(&Value) -> Value),
}

impl Column {
    fn path(name: &str, kind: &str, path: &str) -> Self {
        Self { name: name.into(), kind: kind.into(), priority: 0, source: Source::Path(path.into()) }
    }

    fn computed(name: &str, kind: &str, compute: fn(&Value) -> Value) -> Self {
        Self { name: name.into(), kind: kind.into(), priority: 0, source: Source::Computed(compute) }
    }

    fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub fn definition(&self) -> Value {
        let format = if self.name == "Name" { "name" } else { "" };
        json!({"name": self.name, "type": self.kind, "format": format, "description": "", "priority": self.priority})
    }

    pub fn cell(&self, object: &Value, now: Timestamp) -> Value {
        let value = match &self.source {
            Source::Path(path) => follow(object, path).cloned().unwrap_or_default(),
            Source::Computed(compute) => compute(object),
        };
        match (self.kind.as_str(), value) {
            ("date", time) => {
                let time = time.as_str().and_then(|time| time.parse::<Timestamp>().ok());
                time.map_or("<unknown>".into(), |time| age(now.duration_since(time)).into())
            }
            ("string", Value::Number(number)) => number.to_string().into(),
            (_, value) => value,
        }
    }
}

/// Follows the JSONPath that printer columns use: `.a.b`, with at most one `[?(@.key=="value")]`.
fn follow<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    match path.split_once("[?(@.") {
        None => path.split('.').skip(1).try_fold(object, |value, step| value.get(step)),
        Some((list, rest)) => {
            let (filter, rest) = rest.split_once("\")]")?;
            let (key, wanted) = filter.split_once("==\"")?;
            follow(follow(object, list)?.as_array()?.iter().find(|item| item[key] == wanted)?, rest)
        }
    }
}

fn name() -> Column {
    Column::path("Name", "string", ".metadata.name")
}

fn created() -> Column {
    Column::path("Age", "date", ".metadata.creationTimestamp")
}

fn key_count() -> Column {
    Column::computed("Data", "integer", |object| {
        ["data", "binaryData"]
            .iter()
            .filter_map(|field| object[field].as_object())
            .map(|keys| keys.len())
            .sum::<usize>()
            .into()
    })
}

pub fn printer_columns(definitions: Vec<CustomResourceColumnDefinition>) -> Vec<Column> {
    let column = |column: CustomResourceColumnDefinition| Column {
        priority: column.priority.unwrap_or(0),
        ..Column::path(&column.name, &column.type_, &column.json_path)
    };
    std::iter::once(name()).chain(definitions.into_iter().map(column)).collect()
}

pub fn plain_columns() -> Vec<Column> {
    vec![name(), created()]
}

pub fn binding_columns() -> Vec<Column> {
    let role = Column::computed("Role", "string", |binding| {
        ["kind", "name"].map(|field| binding["roleRef"][field].as_str().unwrap_or_default()).join("/").into()
    });
    let subjects = Column::computed("Subjects", "string", |binding| {
        let names = binding["subjects"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|subject| subject["name"].as_str());
        names.collect::<Vec<_>>().join(", ").into()
    });
    vec![name(), role, created(), subjects.wide()]
}

pub fn pod_columns() -> Vec<Column> {
    vec![
        name(),
        Column::computed("Ready", "string", |pod| {
            if pod["status"]["containerStatuses"][0]["ready"] == true { "1/1" } else { "0/1" }.into()
        }),
        Column::computed("Status", "string", |pod| match &pod["status"]["containerStatuses"][0]["state"] {
            _ if !pod["metadata"]["deletionTimestamp"].is_null() => "Terminating".into(),
            state => state
                .get("waiting")
                .or(state.get("terminated"))
                .map_or("Running".into(), |state| state["reason"].clone()),
        }),
        Column::computed("Restarts", "string", |pod| {
            pod["status"]["containerStatuses"][0]["restartCount"].clone()
        }),
        created(),
        Column::path("IP", "string", ".status.podIP").wide(),
        Column::path("Node", "string", ".spec.nodeName").wide(),
    ]
}

pub fn namespace_columns() -> Vec<Column> {
    vec![name(), Column::path("Status", "string", ".status.phase"), created()]
}

pub fn secret_columns() -> Vec<Column> {
    vec![name(), Column::path("Type", "string", ".type"), key_count(), created()]
}

pub fn config_map_columns() -> Vec<Column> {
    vec![name(), key_count(), created()]
}

pub fn lease_columns() -> Vec<Column> {
    vec![name(), Column::path("Holder", "string", ".spec.holderIdentity"), created()]
}

pub fn event_columns() -> Vec<Column> {
    vec![
        Column::computed("Last Seen", "date", |event| {
            let times =
                [&event["lastTimestamp"], &event["eventTime"], &event["metadata"]["creationTimestamp"]];
            times.into_iter().find(|time| !time.is_null()).cloned().unwrap_or_default()
        }),
        Column::path("Type", "string", ".type"),
        Column::path("Reason", "string", ".reason"),
        Column::computed("Object", "string", |event| {
            let part = |field: &str| event["involvedObject"][field].as_str().unwrap_or_default();
            format!("{}/{}", part("kind").to_lowercase(), part("name")).into()
        }),
        Column::path("Source", "string", ".source.component").wide(),
        Column::path("Message", "string", ".message"),
        Column::path("Count", "integer", ".count").wide(),
        name().wide(),
    ]
}
