//! The documents from which clients learn what is served.

use serde_json::{Value, json};

use super::{Resource, Subresource, VERSION, all, api_version, group_path, groups};

const VERBS: [&str; 8] = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];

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
        "verbs": VERBS,
        "shortNames": resource.short_names,
        "categories": resource.categories,
    });
    let subresources = resource.subresources.iter().map(|subresource| {
        let mut entry = json!({
            "name": format!("{}/{}", resource.plural, subresource.name()),
            "singularName": "",
            "namespaced": resource.namespaced,
            "kind": resource.kind,
            "verbs": subresource.verbs().iter().map(|verb| verb.name()).collect::<Vec<_>>(),
        });
        if *subresource == Subresource::Scale {
            json_patch::merge(&mut entry, &json!({"group": "autoscaling", "version": "v1", "kind": "Scale"}));
        }
        entry
    });
    std::iter::once(main).chain(subresources)
}
