//! The lists of groups, versions and resources.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::registry::Resource;
use crate::verb::{Subresource, Verb};

pub struct Group<'a> {
    /// Empty for the core group.
    pub name: &'a str,
    /// The preferred one is first.
    pub versions: Vec<Version<'a>>,
}

pub struct Version<'a> {
    pub name: &'a str,
    pub api_version: String,
    pub resources: Vec<&'a Arc<Resource>>,
}

impl Version<'_> {
    /// Where it is served, without the first slash.
    pub fn path(&self) -> String {
        format!("{}/{}", if self.api_version.contains('/') { "apis" } else { "api" }, self.api_version)
    }
}

/// In the order in which they first come.
pub fn of(served: &[Arc<Resource>]) -> Vec<Group<'_>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for resource in served {
        let index = groups.iter().position(|group| group.name == resource.group).unwrap_or_else(|| {
            groups.push(Group { name: &resource.group, versions: Vec::new() });
            groups.len() - 1
        });
        let versions = &mut groups[index].versions;
        match versions.iter_mut().find(|version| version.name == resource.version) {
            Some(version) => version.resources.push(resource),
            None => versions.push(Version {
                name: &resource.version,
                api_version: resource.api_version(),
                resources: vec![resource],
            }),
        }
    }
    for group in &mut groups {
        group
            .versions
            .sort_by_cached_key(|version| Reverse(kube::core::Version::parse(version.name).priority()));
    }
    groups
}

pub const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub fn wants_aggregated(accept: &str) -> bool {
    accept
        .split(',')
        .any(|range| AGGREGATED.split(';').all(|needed| range.split(';').any(|part| part.trim() == needed)))
}

/// Every resource of the core group, or of all the others, in one answer.
pub fn aggregated(groups: &[Group<'_>], is_core: bool) -> Value {
    let resource = |resource: &Resource| {
        let subresources = resource.subresources.iter().map(|subresource| {
            let kind = answer(resource, Some(*subresource));
            let verbs = names(subresource.verbs());
            json!({"subresource": subresource.name(), "responseKind": kind, "verbs": verbs})
        });
        json!({
            "resource": resource.plural,
            "responseKind": answer(resource, None),
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "singularResource": resource.singular,
            "verbs": names(resource.verbs()),
            "shortNames": resource.short_names,
            "categories": resource.categories,
            "subresources": Value::from_iter(subresources),
        })
    };
    let version = |version: &Version<'_>| {
        let resources = Value::from_iter(version.resources.iter().map(|each| resource(each)));
        json!({"version": version.name, "resources": resources, "freshness": "Current"})
    };
    let group = |group: &Group<'_>| json!({"metadata": {"name": group.name}, "versions": Value::from_iter(group.versions.iter().map(version))});
    let items = Value::from_iter(groups.iter().filter(|group| group.name.is_empty() == is_core).map(group));
    json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "metadata": {}, "items": items})
}

fn names(verbs: &[Verb]) -> Value {
    verbs.iter().map(|verb| verb.name()).collect()
}

/// The kind that a URL gives.
fn answer(resource: &Resource, subresource: Option<Subresource>) -> Value {
    match subresource {
        Some(Subresource::Scale) => json!({"group": "autoscaling", "version": "v1", "kind": "Scale"}),
        Some(Subresource::Eviction) => json!({"group": "policy", "version": "v1", "kind": "Eviction"}),
        Some(Subresource::Token) => {
            json!({"group": "authentication.k8s.io", "version": "v1", "kind": "TokenRequest"})
        }
        _ => json!({"group": resource.group, "version": resource.version, "kind": resource.kind}),
    }
}

/// The discovery document at a path, given without its outer slashes.
pub fn document(groups: &[Group<'_>], path: &str) -> Option<Value> {
    let mut named = groups.iter().filter(|group| !group.name.is_empty());
    match path {
        "api" => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        "apis" => Some(
            json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": Value::from_iter(named.map(group))}),
        ),
        _ => {
            let as_group = named.find(|group| path.strip_prefix("apis/") == Some(group.name)).map(group);
            let mut versions = groups.iter().flat_map(|group| &group.versions);
            as_group.or_else(|| versions.find(|version| version.path() == path).map(resource_list))
        }
    }
}

/// The Kubernetes release whose API is served, with Hearth's own as build metadata.
pub fn version() -> Value {
    json!({
        "major": "1",
        "minor": "34",
        "gitVersion": concat!("v1.34.0+hearth.", env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

fn group(group: &Group<'_>) -> Value {
    let entry = |version: &Version<'_>| json!({"groupVersion": version.api_version, "version": version.name});
    let versions = Value::from_iter(group.versions.iter().map(entry));
    json!({"apiVersion": "v1", "kind": "APIGroup", "name": group.name, "versions": versions, "preferredVersion": versions[0]})
}

fn resource_list(version: &Version<'_>) -> Value {
    let resources: Vec<Value> = version.resources.iter().flat_map(|resource| entries(resource)).collect();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version.api_version, "resources": resources})
}

fn entries(resource: &Resource) -> impl Iterator<Item = Value> {
    let main = json!({
        "name": resource.plural,
        "singularName": resource.singular,
        "namespaced": resource.namespaced,
        "kind": resource.kind,
        "verbs": names(resource.verbs()),
        "shortNames": resource.short_names,
        "categories": resource.categories,
    });
    let subresources = resource.subresources.iter().map(|subresource| {
        let mut entry = json!({
            "name": format!("{}/{}", resource.plural, subresource.name()),
            "singularName": "",
            "namespaced": resource.namespaced,
            "kind": resource.kind,
            "verbs": names(subresource.verbs()),
        });
        if matches!(subresource, Subresource::Scale | Subresource::Token | Subresource::Eviction) {
            json_patch::merge(&mut entry, &answer(resource, Some(*subresource)));
        }
        entry
    });
    std::iter::once(main).chain(subresources)
}
