//! One served version of one kind: all that the verbs, the cache and the wire know of it.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use hearth_store::Revision;
use hearth_types::kubernetes::webhook::ClientConfig;
use hearth_types::limits;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition;
use kube::CustomResourceExt;
use kube::core::{ClusterResourceScope, NamespaceResourceScope};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::column::Column;
use super::strategy::{Settings, Strategy};
use crate::admission::native::{self, Native};
use crate::admission::{Admit, Rules};
use crate::auth::Identity;
use crate::auth::roles::Grant;
use crate::cache::{Index, Object, ReadClaim, State};
use crate::error::{ApiError, Result};
use crate::names::{Key, Names};
use crate::raw::Members;
use crate::schema::{self, Marker, Shape, messages};
use crate::verb::{Subresource, Verb};

/// Gives a schema, and adds those that it refers to.
pub type SchemaSource = Box<dyn Fn(&mut SchemaGenerator) -> Value + Send + Sync>;

pub struct Resource {
    pub names: Names,
    pub version: String,
    pub singular: String,
    pub list_kind: String,
    pub namespaced: bool,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub subresources: Vec<Subresource>,
    pub scale: Option<Scale>,
    /// The fields that a selector can name, beside `metadata.name` and `metadata.namespace`.
    pub selectable: Vec<String>,
    /// The one of those that names the Host which `claim` gives. A watch of one Host's objects is woken only for those.
    pub host_field: Option<&'static str>,
    pub claim: Option<ReadClaim>,
    pub presets: fn() -> Vec<Value>,
    pub columns: Vec<Column>,
    pub nature: Nature,
    /// Another kind whose objects are listed among its own, and what to tell someone who tries to write one of those.
    /// No two of the two kinds have the same name.
    pub also_lists: Option<(Arc<Resource>, &'static str)>,
    /// The JSON pointer of the seconds that an object has to end in, once it is deleted.
    pub grace_field: Option<&'static str>,
    pub style: Style,
    pub has_generation: bool,
    /// A delete that removes one answers with the object, and not with a Status.
    pub returns_deleted: bool,
    /// With these verbs, an object counts as being in the namespace that has its name.
    pub stands_for_namespace: fn(Verb) -> bool,
    /// Its requests have places of their own, so that no flood of others holds them up.
    pub is_heartbeat: bool,
    /// What the maps and lists of a user's request may take.
    pub tree_bytes: usize,
    pub audited: Audited,
    pub rights: Rights,
    /// Sent with every answer.
    pub warning: Option<String>,
    pub rules: Rules,
    pub strategy: Box<dyn Strategy>,
    /// With none, objects are shown as they are stored.
    pub conversion: Option<Box<dyn Conversion>>,
    /// It is asked first, if objects are in another version.
    pub conversion_webhook: Option<ConversionWebhook>,
    pub definition: Option<Definition>,
    pub schema: SchemaSource,
    /// By path, for a type from Kubernetes.
    pub markers: &'static [(&'static str, Marker)],
    pub shape: OnceLock<Shape>,
}

/// Where a kind's objects come from.
pub enum Nature {
    Stored,
    /// They show those of another kind. The text tells someone who tries to write one what to do instead.
    View(Arc<Resource>, &'static str),
    /// A question, which is created and answered but not kept. The function gives its status.
    Review(fn(&State, &Settings, &Identity, &Value) -> Result<Value>),
    /// The hosts are asked each time.
    Measured,
}

/// Which of Kubernetes' habits a kind follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// It takes strategic merge patches, and an update need not name a version.
    Kubernetes,
    /// That of a custom resource.
    Custom,
    /// The same, but it always has a spec, and nobody owns what the server fills in.
    Hearth,
}

/// Which requests get a line in the audit log, beside refusals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audited {
    Changes,
    /// Users' reads too.
    Reads,
    /// Only users' changes, since Hearth's own are reports.
    ChangesOfUsers,
}

/// What the roles `view`, `edit` and `admin` may do, each beyond the one before. Resources are of the kind's own group.
#[derive(Clone, Copy, Default)]
pub struct Rights {
    pub view: &'static [Grant],
    pub edit: &'static [Grant],
    pub admin: &'static [Grant],
}

/// The JSON pointers of what the subresource `scale` shows.
pub struct Scale {
    pub wanted: String,
    pub found: String,
    pub selector: Option<String>,
}

/// Between an object as it is stored and as it is served.
pub trait Conversion: Send + Sync {
    /// False if it is served just as it is stored.
    fn changes(&self, _stored: &[u8]) -> bool {
        true
    }

    fn to_served(&self, stored: Value) -> Value;

    /// For a view: what is to be stored, so that it shows what is `wanted`.
    fn write_back(&self, _wanted: Value, _stored: Value) -> Result<Value> {
        Err(ApiError::wrong_method())
    }

    fn to_stored(&self, served: Value) -> Value {
        served
    }

    /// The value of one of [`Resource::selectable`], from that of the stored kind's in the same place.
    fn field<'a>(&self, _index: usize, stored: &'a str) -> &'a str {
        stored
    }
}

pub struct ConversionWebhook {
    pub client_config: ClientConfig,
    /// The `apiVersion` of its reviews, and that in which objects are stored.
    pub review_version: &'static str,
    pub storage_version: String,
}

/// The object that defines a kind which is not built in.
#[derive(Clone)]
pub struct Definition {
    pub kind: Names,
    pub key: Key,
    pub revision: Revision,
}

impl Definition {
    pub fn is_current(&self, state: &State) -> bool {
        state.table(&self.kind).get(&self.key).is_some_and(|object| object.revision == self.revision)
    }
}

pub trait Scope {
    const IS_NAMESPACED: bool;
}

impl Scope for NamespaceResourceScope {
    const IS_NAMESPACED: bool = true;
}

impl Scope for ClusterResourceScope {
    const IS_NAMESPACED: bool = false;
}

struct OnlyStored;

impl Strategy for OnlyStored {}

impl Resource {
    /// A namespaced kind in version `v1`, which admits nothing.
    pub fn new(names: Names, description: &'static str) -> Self {
        Self {
            version: "v1".into(),
            singular: names.kind.to_lowercase(),
            list_kind: format!("{}List", names.kind),
            names,
            namespaced: true,
            short_names: Vec::new(),
            categories: Vec::new(),
            subresources: Vec::new(),
            scale: None,
            selectable: Vec::new(),
            host_field: None,
            claim: None,
            presets: Vec::new,
            columns: vec![Column::name(), Column::age()],
            nature: Nature::Stored,
            also_lists: None,
            grace_field: None,
            style: Style::Kubernetes,
            has_generation: false,
            returns_deleted: false,
            stands_for_namespace: |_| false,
            is_heartbeat: false,
            tree_bytes: limits::REQUEST_TREE_BYTES,
            audited: Audited::Changes,
            rights: Rights::default(),
            warning: None,
            rules: Rules::none(),
            strategy: Box::new(OnlyStored),
            conversion: None,
            conversion_webhook: None,
            definition: None,
            schema: Box::new(move |generator| schema::described(description, generator)),
            markers: &[],
            shape: OnceLock::new(),
        }
    }

    /// One of Kubernetes' kinds.
    pub fn kubernetes<K: Admit<Scope: Scope> + JsonSchema>() -> Self {
        Self {
            namespaced: K::Scope::IS_NAMESPACED,
            rules: Rules::of::<K>(),
            schema: Box::new(|generator| K::json_schema(generator).to_value()),
            ..Self::new(Names::of::<K>(), "")
        }
    }

    /// One of Kubernetes' kinds that has its schema in [`messages`].
    pub fn by_messages(names: Names, description: &'static str) -> Self {
        let kind = names.kind.clone();
        let schema = move |generator: &mut SchemaGenerator| {
            let mut own = messages::schema_of(&kind, generator);
            own["description"] = description.into();
            schema::with_metadata(own, generator)
        };
        Self { schema: Box::new(schema), ..Self::new(names, description) }
    }

    /// One of those that is stored.
    pub fn native<K: Native<Scope: Scope>>(description: &'static str) -> Self {
        Self {
            namespaced: K::Scope::IS_NAMESPACED,
            rules: Rules::new(native::admit::<K>),
            ..Self::by_messages(Names::of::<K>(), description)
        }
    }

    /// One of Hearth's kinds, with the names, columns and selectable fields that its type declares.
    pub fn hearth<K: Admit + CustomResourceExt>() -> Self {
        let mut definition = K::crd().spec;
        let version = definition.versions.remove(0);
        let selectable = version.selectable_fields.into_iter().flatten();
        Self {
            namespaced: definition.scope == "Namespaced",
            short_names: definition.names.short_names.unwrap_or_default(),
            categories: definition.names.categories.unwrap_or_default(),
            selectable: selectable.map(|field| field.json_path.trim_start_matches('.').to_owned()).collect(),
            columns: Self::printer_columns(version.additional_printer_columns.unwrap_or_default()),
            style: Style::Hearth,
            has_generation: true,
            rules: Rules::of::<K>(),
            schema: Box::new(|generator| {
                let own = json!(K::crd().spec.versions.remove(0).schema)["openAPIV3Schema"].take();
                schema::with_metadata(own, generator)
            }),
            ..Self::new(Names::of::<K>(), "")
        }
    }

    /// For a column that its type declares, and that no one path can fill.
    pub fn computing(mut self, name: &str, compute: fn(&serde_json::Value) -> serde_json::Value) -> Self {
        for column in &mut self.columns {
            column.compute_if(name, compute);
        }
        self
    }

    pub fn printer_columns(definitions: Vec<CustomResourceColumnDefinition>) -> Vec<Column> {
        std::iter::once(Column::name()).chain(definitions.into_iter().map(Column::defined)).collect()
    }

    pub(super) fn index(&self) -> Option<Index> {
        self.is_stored().then(|| Index {
            names: self.names.clone(),
            api_version: self.api_version(),
            fields: self.selectable.clone(),
            claim: self.claim,
            presets: self.presets,
            also_listed_in: None,
        })
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.nature, Nature::Stored)
    }

    /// The kind whose objects it shows.
    pub fn source(&self) -> &Self {
        if let Nature::View(source, _) = &self.nature { source } else { self }
    }

    /// The kind that one of the objects which it shows is stored as.
    pub fn home_of(&self, object: &Object) -> &Self {
        match &self.also_lists {
            Some((other, _)) if object.is_listed_twice => other,
            _ => self.source(),
        }
    }

    pub fn verbs(&self) -> &'static [Verb] {
        use Verb::{Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch};
        match self.nature {
            Nature::Stored => &[Create, Delete, DeleteCollection, Get, List, Patch, Update, Watch],
            Nature::View(..) => &[Delete, Get, List, Patch, Watch],
            Nature::Review(_) => &[Create],
            Nature::Measured => &[Get, List],
        }
    }

    pub fn shape(&self) -> &Shape {
        self.shape.get_or_init(|| {
            let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
            Shape::of_object(&(self.schema)(&mut settings.into_generator()), self.markers)
        })
    }

    pub fn api_version(&self) -> String {
        self.names.api_version_of(&self.version)
    }

    pub fn has(&self, subresource: Subresource) -> bool {
        self.subresources.contains(&subresource)
    }

    pub fn to_served(&self, stored: Value) -> Value {
        match &self.conversion {
            Some(conversion) => conversion.to_served(stored),
            None => stored,
        }
    }

    pub fn to_stored(&self, served: Value) -> Value {
        match &self.conversion {
            Some(conversion) => conversion.to_stored(served),
            None => served,
        }
    }

    /// The value of one of [`Resource::selectable`]. The cache has it ready only for kinds that are built in.
    pub fn field<'a>(&self, object: &'a Object, index: usize) -> Cow<'a, str> {
        if self.definition.is_none() {
            let stored = object.field(index);
            return self
                .conversion
                .as_ref()
                .map_or(stored, |conversion| conversion.field(index, stored))
                .into();
        }
        match Members::of(&object.json).ok().and_then(|members| members.at(&self.selectable[index])) {
            Some(Value::String(text)) => text.into(),
            Some(other) => other.to_string().into(),
            None => "".into(),
        }
    }
}

impl Deref for Resource {
    type Target = Names;

    fn deref(&self) -> &Names {
        &self.names
    }
}
