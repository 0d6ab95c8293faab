//! The kinds that the server has, under every name that a user may call them.

use std::sync::Arc;

use anyhow::{Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::discovery::verbs;
use kube::{Api, Client};
use serde_json::Value;

const BUILT_IN_GROUPS: [&str; 5] =
    ["", "apiextensions.k8s.io", "coordination.k8s.io", hearth_types::GROUP, "rbac.authorization.k8s.io"];
pub const DEFINITION: &str = "CustomResourceDefinition";

/// One version of a kind.
#[derive(Clone)]
pub struct Kind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
    /// False for a view of another kind, and for a question.
    pub is_stored: bool,
    /// Its plural, singular and short names.
    names: Vec<String>,
    categories: Vec<String>,
}

/// The built-in kinds come first, and of a kind's versions the preferred one.
#[derive(Clone, Default)]
pub struct Kinds(Vec<Arc<Kind>>);

/// `Secret` for a kind that is built in, and `Secret.example.com` for a user's.
pub fn qualified(api_version: &str, kind: &str) -> String {
    let group = group_of(api_version);
    if BUILT_IN_GROUPS.contains(&group) { kind.into() } else { format!("{kind}.{group}") }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Kinds {
    pub async fn discover(client: &Client) -> kube::Result<Self> {
        let mut lists = vec![client.list_core_api_resources("v1").await?];
        for version in client.list_api_groups().await?.groups.into_iter().flat_map(|group| group.versions) {
            match client.list_api_group_resources(&version.group_version).await {
                // Its last definition has just been deleted.
                Err(kube::Error::Api(status)) if status.is_not_found() => {}
                list => lists.push(list?),
            }
        }
        let mut kinds = Vec::new();
        for APIResourceList { group_version, resources } in lists {
            let entries = resources.into_iter().filter(|entry| !entry.name.contains('/'));
            kinds.extend(entries.map(|entry| Arc::new(Kind::new(&group_version, entry))));
        }
        Ok(Self(kinds))
    }

    /// With the kinds that the CustomResourceDefinitions among some objects are about to add.
    pub fn with_those_of<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut kinds = self.0.clone();
        for spec in
            objects.into_iter().filter(|object| object["kind"] == DEFINITION).map(|object| &object["spec"])
        {
            for version in spec["versions"].as_array().into_iter().flatten() {
                let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                let entry = APIResource {
                    name: text(&spec["names"]["plural"]),
                    kind: text(&spec["names"]["kind"]),
                    namespaced: spec["scope"] == "Namespaced",
                    verbs: vec![verbs::DELETE_COLLECTION.into()],
                    ..Default::default()
                };
                // They go into URLs.
                let parts = [&entry.name, &text(&spec["group"]), &text(&version["name"])];
                if version["served"] == true
                    && parts.iter().all(|part| hearth_types::name::dns_subdomain(part).is_ok())
                {
                    kinds.push(Arc::new(Kind::new(&api_version, entry)));
                }
            }
        }
        Self(kinds)
    }

    /// Each kind once, in its preferred version.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Kind>> {
        let mut seen = std::collections::HashSet::new();
        self.0.iter().filter(move |kind| seen.insert((&kind.resource.group, &kind.resource.plural)))
    }

    /// The first kind with this name, or all that are in the category with this name.
    pub fn named(&self, name: &str) -> Result<Vec<Arc<Kind>>> {
        let lower = name.to_lowercase();
        let (word, group) = lower.split_once('.').unwrap_or((&lower, ""));
        let in_group =
            || self.iter().filter(|kind| group.is_empty() || group == kind.resource.group).cloned();
        let members: Vec<Arc<Kind>> =
            in_group().filter(|kind| kind.categories.iter().any(|category| category == word)).collect();
        match in_group().find(|kind| kind.names.iter().any(|name| name == word)) {
            Some(kind) if word != "all" => Ok(vec![kind]),
            _ if !members.is_empty() => Ok(members),
            _ => bail!("there is no kind {name:?}; there are {}", self.listed(|kind| &kind.plural)),
        }
    }

    /// The kind of an object in a manifest.
    pub fn of(&self, api_version: &str, name: &str) -> Result<&Arc<Kind>> {
        if let Some(kind) =
            self.0.iter().find(|kind| kind.resource.api_version == api_version && kind.resource.kind == name)
        {
            return Ok(kind);
        }
        let is_alike = |kind: &&Arc<Kind>| kind.resource.kind.eq_ignore_ascii_case(name);
        let Some(meant) = self.in_any_version(api_version, name).or(self.iter().find(is_alike)) else {
            bail!("there is no kind {name:?}; there are {}", self.listed(|kind| &kind.kind));
        };
        let ApiResource { api_version: version, kind, .. } = &meant.resource;
        bail!("there is no {name} in {api_version}; write `apiVersion: {version}` and `kind: {kind}`")
    }

    /// For a reference to an object, whose version may no longer be served.
    pub fn in_any_version(&self, api_version: &str, name: &str) -> Option<&Arc<Kind>> {
        self.0.iter().find(|kind| kind.resource.kind == name && kind.resource.group == group_of(api_version))
    }

    fn listed(&self, name: fn(&ApiResource) -> &String) -> String {
        let mut names: Vec<&str> = self.iter().map(|kind| name(&kind.resource).as_str()).collect();
        names.sort_unstable();
        names.join(", ")
    }
}

impl Kind {
    /// Whether deleting one of its objects deletes users' files.
    pub fn holds_data(&self) -> bool {
        ["Volume", "PersistentVolumeClaim"].contains(&self.name().as_str())
    }

    fn new(group_version: &str, entry: APIResource) -> Self {
        let (group, version) = group_version.split_once('/').unwrap_or(("", group_version));
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, &entry.kind),
            &entry.name,
        );
        let names = [entry.name, entry.singular_name, entry.kind.to_lowercase()];
        Self {
            resource,
            is_namespaced: entry.namespaced,
            is_stored: entry.verbs.iter().any(|verb| verb == verbs::DELETE_COLLECTION),
            names: names.into_iter().chain(entry.short_names.into_iter().flatten()).collect(),
            categories: entry.categories.unwrap_or_default(),
        }
    }

    /// See [`qualified`].
    pub fn name(&self) -> String {
        qualified(&self.resource.api_version, &self.resource.kind)
    }

    /// `secrets`, or `widgets.example.com`. A user's kind has a definition of this name.
    pub fn id(&self) -> String {
        kind_id(&self.resource.plural, &self.resource.group)
    }

    /// In one namespace, or with `None` in all.
    pub fn api(&self, client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace.filter(|_| self.is_namespaced) {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }

    /// One object as kubectl names it: `app.hearth.dev/hello`.
    pub fn label(&self, name: &str) -> String {
        let dot = if self.resource.group.is_empty() { "" } else { "." };
        format!("{}{dot}{}/{name}", self.resource.kind.to_lowercase(), self.resource.group)
    }
}

/// See [`Kind::id`].
pub fn kind_id(plural: &str, group: &str) -> String {
    if group.is_empty() { plural.into() } else { format!("{plural}.{group}") }
}
