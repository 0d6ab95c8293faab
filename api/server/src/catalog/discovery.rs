//! The documents from which clients learn what is served.

use serde_json::{Value, json};

use super::{Resource, Subresource, VERSION, all, api_version, group_path, groups};
use crate::request::Verb;

pub const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub fn wants_aggregated(accept: &str) -> bool {
    accept
        .split(',')
        .any(|range| AGGREGATED.split(';').all(|needed| range.split(';').any(|part| part.trim() == needed)))
}

/// Every resource of the core group, or of all the others, in one answer.
pub fn aggregated(is_core: bool) -> Value {
    let resource = |resource: &Resource| {
        let subresources = resource.subresources.iter().map(|subresource| {
            let (kind, verbs) = (answer(resource, Some(*subresource)), names(subresource.verbs()));
            json!({"subresource": subresource.name(), "responseKind": kind, "verbs": verbs})
        });
        json!({
            "resource": resource.plural,
            "responseKind": answer(resource, None),
            "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
            "singularResource": resource.kind.to_lowercase(),
            "verbs": names(resource.verbs()),
            "shortNames": resource.short_names,
            "categories": resource.categories,
            "subresources": Value::from_iter(subresources),
        })
    };
    let group = |name: &str| {
        let resources =
            Value::from_iter(all().iter().filter(|resource| resource.group == name).map(resource));
        json!({"metadata": {"name": name}, "versions": [{"version": VERSION, "resources": resources, "freshness": "Current"}]})
    };
    let items = Value::from_iter(groups().into_iter().filter(|name| name.is_empty() == is_core).map(group));
    json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "metadata": {}, "items": items})
}

fn names(verbs: &[Verb]) -> Value {
    verbs.iter().map(|verb| verb.name()).collect()
}

/// The kind that a URL gives.
fn answer(resource: &Resource, subresource: Option<Subresource>) -> Value {
    let (group, kind) = match subresource {
        Some(Subresource::Scale) => ("autoscaling", "Scale"),
        Some(Subresource::Token) => ("authentication.k8s.io", "TokenRequest"),
        _ => (&*resource.group, &*resource.kind),
    };
    json!({"group": group, "version": VERSION, "kind": kind})
}

/// The discovery document at a path, given without its outer slashes.
pub fn document(path: &str) -> Option<Value> {
    let named = || groups().into_iter().filter(|group| !group.is_empty());
    match path {
        "api" => {
            Some(json!({"kind": "APIVersions", "versions": [VERSION], "serverAddressByClientCIDRs": []}))
        }
        "apis" => {
            let groups: Vec<Value> = named().map(group).collect();
            Some(json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups}))
        }
        _ => {
            let as_group = named().find(|name| path.strip_prefix("apis/") == Some(name)).map(group);
            as_group.or_else(|| groups().into_iter().find(|name| group_path(name) == path).map(resource_list))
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

fn group(name: &str) -> Value {
    let version = json!({"groupVersion": api_version(name), "version": VERSION});
    json!({"apiVersion": "v1", "kind": "APIGroup", "name": name, "versions": [version], "preferredVersion": version})
}

fn resource_list(group: &str) -> Value {
    let resources: Vec<Value> =
        all().iter().filter(|resource| resource.group == group).flat_map(entries).collect();
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version(group), "resources": resources})
}

fn entries(resource: &Resource) -> impl Iterator<Item = Value> {
    let main = json!({
        "name": resource.plural,
        "singularName": resource.kind.to_lowercase(),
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
        if matches!(subresource, Subresource::Scale | Subresource::Token) {
            json_patch::merge(&mut entry, &answer(resource, Some(*subresource)));
        }
        entry
    });
    std::iter::once(main).chain(subresources)
}
