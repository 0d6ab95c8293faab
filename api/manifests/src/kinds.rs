//! The kinds that the server has, under every name that a user may call them.

use anyhow::{Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};

#[derive(Clone)]
pub struct Kind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
    /// Its plural, singular and short names, and its categories.
    names: Vec<String>,
}

pub struct Kinds(Vec<Kind>);

impl Kinds {
    pub async fn discover(client: &Client) -> Result<Self> {
        let mut lists = vec![client.list_core_api_resources("v1").await?];
        for version in
            client.list_api_groups().await?.groups.into_iter().filter_map(|group| group.preferred_version)
        {
            lists.push(client.list_api_group_resources(&version.group_version).await?);
        }
        let kinds = lists.into_iter().flat_map(|APIResourceList { group_version, resources }| {
            resources
                .into_iter()
                .filter(|entry| !entry.name.contains('/'))
                .map(move |entry| Kind::new(&group_version, entry))
        });
        Ok(Self(kinds.collect()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Kind> {
        self.0.iter()
    }

    /// The one kind with this name, or all that are in the category with this name.
    pub fn named(&self, name: &str) -> Result<Vec<&Kind>> {
        let lower = name.to_lowercase();
        let (word, group) =
            lower.split_once('.').map_or((&*lower, None), |(word, group)| (word, Some(group)));
        let is_it = |kind: &&Kind| {
            kind.names.iter().any(|name| name == word)
                && group.is_none_or(|group| group == kind.resource.group)
        };
        let found: Vec<&Kind> = self.0.iter().filter(is_it).collect();
        if found.is_empty() {
            bail!("there is no kind {name:?}; there are {}", self.listed(|kind| &kind.plural));
        }
        Ok(found)
    }

    /// The kind of an object in a manifest.
    pub fn of(&self, api_version: &str, name: &str) -> Result<&Kind> {
        match self.0.iter().find(|kind| kind.resource.kind.eq_ignore_ascii_case(name)) {
            Some(kind) if kind.resource.api_version == api_version && kind.resource.kind == name => Ok(kind),
            Some(Kind { resource, .. }) => {
                bail!(
                    "there is no {name} in {api_version}; write `apiVersion: {}` and `kind: {}`",
                    resource.api_version,
                    resource.kind
                )
            }
            None => bail!("there is no kind {name:?}; there are {}", self.listed(|kind| &kind.kind)),
        }
    }

    fn listed(&self, name: fn(&ApiResource) -> &String) -> String {
        let mut names: Vec<&str> = self.0.iter().map(|kind| name(&kind.resource).as_str()).collect();
        names.sort_unstable();
        names.join(", ")
    }
}

impl Kind {
    fn new(group_version: &str, entry: APIResource) -> Self {
        let (group, version) = group_version.split_once('/').unwrap_or(("", group_version));
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(group, version, &entry.kind),
            &entry.name,
        );
        let others = entry.short_names.into_iter().chain(entry.categories).flatten();
        Self {
            resource,
            is_namespaced: entry.namespaced,
            names: [entry.name, entry.kind.to_lowercase()].into_iter().chain(others).collect(),
        }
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
