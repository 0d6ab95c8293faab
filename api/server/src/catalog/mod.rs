//! The resources that the server serves. Routing, discovery, OpenAPI and Tables all read this one list.

pub mod discovery;
pub mod openapi;

use std::fmt;
use std::sync::LazyLock;

use hearth_types::{App, Host, Image, Machine, Placement, ServiceName, Snapshot, Task, Volume};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Namespace, Secret};
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::admission::{Admit, Rules};
use crate::request::Verb;
use crate::wire::table::{self, Column};

/// One served kind.
pub struct Resource {
    /// Its place in [`all`].
    pub index: usize,
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub subresources: Vec<Subresource>,
    /// The fields that a selector can name, beside `metadata.name` and `metadata.namespace`.
    pub selectable: Vec<String>,
    pub columns: Vec<Column>,
    pub rules: Rules,
    /// Gives its schema, and adds those that it refers to.
    schema: fn(&mut schemars::SchemaGenerator) -> Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subresource {
    Status,
    Scale,
    Log,
    Guest,
    Wake,
    Preview,
    Data,
    Blobs,
    Logs,
}

impl Subresource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Scale => "scale",
            Self::Log => "log",
            Self::Guest => "guest",
            Self::Wake => "wake",
            Self::Preview => "preview",
            Self::Data => "data",
            Self::Blobs => "blobs",
            Self::Logs => "logs",
        }
    }

    pub fn verbs(self) -> &'static [Verb] {
        match self {
            Self::Status | Self::Scale => &[Verb::Get, Verb::Patch, Verb::Update],
            Self::Logs | Self::Preview => &[Verb::Get],
            Self::Guest => &[Verb::Create, Verb::Delete, Verb::Get, Verb::Update],
            Self::Wake => &[Verb::Create],
            Self::Log | Self::Data | Self::Blobs => &[Verb::Get, Verb::Update],
        }
    }
}

/// Every kind has this one version.
pub const VERSION: &str = "v1";

static RESOURCES: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let event_fields = [
        "involvedObject.apiVersion",
        "involvedObject.fieldPath",
        "involvedObject.kind",
        "involvedObject.name",
        "involvedObject.namespace",
        "involvedObject.resourceVersion",
        "involvedObject.uid",
        "reason",
        "reportingComponent",
        "type",
    ];
    let mut resources = vec![
        built_in::<ConfigMap>(&["cm"], &[], table::config_map_columns()),
        built_in::<Event>(&["ev"], &event_fields, table::event_columns()),
        Resource {
            namespaced: false,
            subresources: vec![Subresource::Status],
            ..built_in::<Namespace>(&["ns"], &["status.phase"], table::namespace_columns())
        },
        built_in::<Secret>(&[], &["type"], table::secret_columns()),
        built_in::<Lease>(&[], &[], table::lease_columns()),
        own::<App>(&[Subresource::Status, Subresource::Scale, Subresource::Logs, Subresource::Preview]),
        own::<Host>(&[Subresource::Status]),
        own::<Image>(&[Subresource::Status, Subresource::Blobs]),
        own::<Machine>(&[
            Subresource::Status,
            Subresource::Log,
            Subresource::Guest,
            Subresource::Wake,
            Subresource::Preview,
        ]),
        own::<Placement>(&[]),
        own::<ServiceName>(&[]),
        own::<Snapshot>(&[Subresource::Status, Subresource::Data]),
        own::<Task>(&[Subresource::Status]),
        own::<Volume>(&[Subresource::Status]),
    ];
    for (index, resource) in resources.iter_mut().enumerate() {
        resource.index = index;
    }
    resources
});

pub fn all() -> &'static [Resource] {
    &RESOURCES
}

pub fn find(group: &str, plural: &str) -> Option<&'static Resource> {
    all().iter().find(|resource| resource.group == group && resource.plural == plural)
}

/// The entry for a type.
pub fn of<K: Admit>() -> &'static Resource {
    find(&K::group(&()), &K::plural(&())).expect("every type with admission rules is in the catalog")
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| (*word).to_owned()).collect()
}

fn built_in<K: Admit + JsonSchema>(
    short_names: &[&str],
    selectable: &[&str],
    columns: Vec<Column>,
) -> Resource {
    Resource {
        index: 0,
        group: K::group(&()).into(),
        kind: K::kind(&()).into(),
        plural: K::plural(&()).into(),
        namespaced: true,
        short_names: strings(short_names),
        categories: Vec::new(),
        subresources: Vec::new(),
        selectable: strings(selectable),
        columns,
        rules: Rules::of::<K>(),
        schema: |generator| K::json_schema(generator).to_value(),
    }
}

fn own<K: Admit + CustomResourceExt>(subresources: &[Subresource]) -> Resource {
    let mut definition = K::crd().spec;
    let version = definition.versions.remove(0);
    let selectable = version.selectable_fields.into_iter().flatten();
    Resource {
        index: 0,
        group: definition.group,
        kind: definition.names.kind,
        plural: definition.names.plural,
        namespaced: definition.scope == "Namespaced",
        short_names: definition.names.short_names.unwrap_or_default(),
        categories: definition.names.categories.unwrap_or_default(),
        subresources: subresources.into(),
        selectable: selectable.map(|field| field.json_path.trim_start_matches('.').to_owned()).collect(),
        columns: table::printer_columns(version.additional_printer_columns.unwrap_or_default()),
        rules: Rules::of::<K>(),
        schema: |generator| {
            let schema = json!(K::crd().spec.versions.remove(0).schema)["openAPIV3Schema"].take();
            openapi::with_metadata(schema, generator)
        },
    }
}

impl Resource {
    /// Whether it is one of Hearth's kinds, which behave as Kubernetes' custom resources do.
    pub fn is_own(&self) -> bool {
        self.group == hearth_types::GROUP
    }

    pub fn is<K: Admit>(&self) -> bool {
        self.kind == K::kind(&())
    }

    pub fn api_version(&self) -> String {
        api_version(&self.group)
    }

    pub fn has(&self, subresource: Subresource) -> bool {
        self.subresources.contains(&subresource)
    }
}

pub fn api_version(group: &str) -> String {
    if group.is_empty() { VERSION.into() } else { format!("{group}/{VERSION}") }
}

/// The path under which a group is served, without its first slash.
pub fn group_path(group: &str) -> String {
    format!("{}/{}", if group.is_empty() { "api" } else { "apis" }, api_version(group))
}

/// Each group once. The core group is the empty string.
pub fn groups() -> Vec<&'static str> {
    let mut groups: Vec<&str> = all().iter().map(|resource| resource.group.as_str()).collect();
    groups.dedup();
    groups
}

/// As kubectl names it in messages: `secrets`, `machines.hearth.dev`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() {
            f.write_str(&self.plural)
        } else {
            write!(f, "{}.{}", self.plural, self.group)
        }
    }
}
