//! The resources that the server serves. Routing, discovery, OpenAPI and Tables all read this one list.

pub mod discovery;
pub mod openapi;
pub mod pod;
pub mod shape;
mod subresource;

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use hearth_types::{
    App, DeletedVolume, GitSync, Host, Image, Machine, NamespacePolicy, Placement, Revocation, ServiceName,
    Snapshot, Task, Volume,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Namespace, Secret, ServiceAccount};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde_json::{Value, json};

use self::shape::Shape;
pub use self::subresource::Subresource;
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
    pub nature: Nature,
    shape: OnceLock<Shape>,
    /// Gives its schema, and adds those that it refers to.
    schema: fn(&mut schemars::SchemaGenerator) -> Value,
}

/// Where a kind's objects come from.
#[derive(Clone, Copy)]
pub enum Nature {
    Stored,
    /// One for each Machine.
    Pod,
    /// They never change. The text tells someone who tries what to do instead.
    Fixed(fn() -> Vec<Value>, &'static str),
    /// A question, which is created and answered but not kept.
    Review,
}

/// Every kind has this one version.
pub const VERSION: &str = "v1";

const NO_SERVICES: &str = "Hearth has no Services: an App's own name resolves in its namespace, and its `expose` serves it through the gateway";
const NO_DEFINITIONS: &str =
    "Hearth lists its own kinds as CustomResourceDefinitions, and can neither change them nor serve others";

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
        built_in::<Namespace>(&["ns"], &["status.phase"], table::namespace_columns())
            .with(&[Subresource::Status])
            .cluster_wide(),
        Resource {
            short_names: strings(&["po"]),
            selectable: strings(&pod::SELECTABLE),
            columns: table::pod_columns(),
            schema: |generator| openapi::described(pod::DESCRIPTION, generator),
            ..unstored("", "Pod", Nature::Pod).with(&[
                Subresource::Log,
                Subresource::Exec,
                Subresource::Attach,
                Subresource::PortForward,
            ])
        },
        built_in::<Secret>(&[], &["type"], table::secret_columns()),
        built_in::<ServiceAccount>(&["sa"], &[], table::plain_columns()).with(&[Subresource::Token]),
        Resource {
            short_names: strings(&["svc"]),
            schema: |generator| openapi::described(NO_SERVICES, generator),
            ..unstored("", "Service", Nature::Fixed(Vec::new, NO_SERVICES))
        },
        Resource {
            short_names: strings(&["crd", "crds"]),
            schema: |generator| openapi::described(NO_DEFINITIONS, generator),
            ..unstored(
                "apiextensions.k8s.io",
                "CustomResourceDefinition",
                Nature::Fixed(definitions, NO_DEFINITIONS),
            )
            .cluster_wide()
        },
        unstored("authentication.k8s.io", "SelfSubjectReview", Nature::Review).cluster_wide(),
        unstored("authorization.k8s.io", "SelfSubjectAccessReview", Nature::Review).cluster_wide(),
        unstored("authorization.k8s.io", "SelfSubjectRulesReview", Nature::Review).cluster_wide(),
        built_in::<Lease>(&[], &[], table::lease_columns()),
        built_in::<ClusterRole>(&[], &[], table::plain_columns()).cluster_wide(),
        built_in::<ClusterRoleBinding>(&[], &[], table::binding_columns()).cluster_wide(),
        built_in::<Role>(&[], &[], table::plain_columns()),
        built_in::<RoleBinding>(&[], &[], table::binding_columns()),
        own::<App>(&[Subresource::Status, Subresource::Scale, Subresource::Logs, Subresource::Preview]),
        own::<DeletedVolume>(&[]),
        own::<GitSync>(&[Subresource::Status]),
        own::<Host>(&[Subresource::Status]),
        own::<Image>(&[Subresource::Status, Subresource::Blobs]),
        own::<Machine>(&[
            Subresource::Status,
            Subresource::Log,
            Subresource::Guest,
            Subresource::Wake,
            Subresource::Preview,
            Subresource::Usage,
        ]),
        own::<NamespacePolicy>(&[]),
        own::<Placement>(&[]),
        own::<Revocation>(&[]),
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

fn unstored(group: &str, kind: &str, nature: Nature) -> Resource {
    Resource {
        index: 0,
        group: group.into(),
        kind: kind.into(),
        plural: format!("{}s", kind.to_lowercase()),
        namespaced: true,
        short_names: Vec::new(),
        categories: Vec::new(),
        subresources: Vec::new(),
        selectable: Vec::new(),
        columns: table::plain_columns(),
        rules: Rules::NONE,
        nature,
        shape: OnceLock::new(),
        schema: |generator| {
            openapi::described("Asks who you are, or what you may do. `kubectl auth` sends it.", generator)
        },
    }
}

fn built_in<K: Admit + JsonSchema>(
    short_names: &[&str],
    selectable: &[&str],
    columns: Vec<Column>,
) -> Resource {
    Resource {
        short_names: strings(short_names),
        selectable: strings(selectable),
        columns,
        rules: Rules::of::<K>(),
        schema: |generator| K::json_schema(generator).to_value(),
        ..unstored(&K::group(&()), &K::kind(&()), Nature::Stored)
    }
}

fn own<K: Admit + CustomResourceExt>(subresources: &[Subresource]) -> Resource {
    let mut definition = K::crd().spec;
    let version = definition.versions.remove(0);
    let selectable = version.selectable_fields.into_iter().flatten();
    Resource {
        plural: definition.names.plural,
        namespaced: definition.scope == "Namespaced",
        short_names: definition.names.short_names.unwrap_or_default(),
        categories: definition.names.categories.unwrap_or_default(),
        selectable: selectable.map(|field| field.json_path.trim_start_matches('.').to_owned()).collect(),
        columns: table::printer_columns(version.additional_printer_columns.unwrap_or_default()),
        rules: Rules::of::<K>(),
        schema: |generator| {
            let schema = json!(K::crd().spec.versions.remove(0).schema)["openAPIV3Schema"].take();
            openapi::with_metadata(schema, generator)
        },
        ..unstored(&definition.group, &definition.names.kind, Nature::Stored).with(subresources)
    }
}

/// Hearth's kinds, as they would show in a cluster that had accepted them.
fn definitions() -> Vec<Value> {
    let now =
        json!(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(k8s_openapi::jiff::Timestamp::now()));
    let accepted = |(index, definition)| {
        let mut definition = json!(definition);
        let conditions = ["NamesAccepted", "Established"]
            .map(|kind| json!({"type": kind, "status": "True", "reason": "BuiltIn"}));
        let metadata = json!({"uid": uuid::Uuid::from_u128(index as u128 + 1).to_string(), "generation": 1, "creationTimestamp": now});
        let status = json!({"acceptedNames": definition["spec"]["names"], "storedVersions": [VERSION], "conditions": conditions});
        json_patch::merge(&mut definition, &json!({"metadata": metadata, "status": status}));
        definition
    };
    hearth_types::definitions().into_iter().enumerate().map(accepted).collect()
}

impl Resource {
    fn with(self, subresources: &[Subresource]) -> Self {
        Self { subresources: subresources.into(), ..self }
    }

    fn cluster_wide(self) -> Self {
        Self { namespaced: false, ..self }
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.nature, Nature::Stored)
    }

    /// The kind whose objects it shows.
    pub fn source(&self) -> &Self {
        if matches!(self.nature, Nature::Pod) { of::<Machine>() } else { self }
    }

    pub fn fixed_objects(&self) -> Vec<Value> {
        if let Nature::Fixed(objects, _) = self.nature { objects() } else { Vec::new() }
    }

    pub fn verbs(&self) -> &'static [Verb] {
        use Verb::{Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
        match self.nature {
            Nature::Stored => &[Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch],
            Nature::Pod => &[Delete, Get, List, Watch],
            Nature::Fixed(..) => &[Get, List, Watch],
            Nature::Review => &[Create],
        }
    }

    pub fn shape(&self) -> &Shape {
        self.shape.get_or_init(|| {
            let settings = schemars::generate::SchemaSettings::openapi3()
                .with(|settings| settings.inline_subschemas = true);
            Shape::of(&(self.schema)(&mut settings.into_generator()), self.is_own())
        })
    }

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
