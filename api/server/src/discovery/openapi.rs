//! OpenAPI v3, which `kubectl explain` prints, and from which clients learn that the server validates.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::groups::{Group, Version};
use crate::registry::Resource;

/// An empty body is a valid message of this type, and kubectl needs one to apply a `List`.
pub const V2_CONTENT_TYPE: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

/// The document at a path, given without its outer slashes.
pub fn document(groups: &[Group<'_>], path: &str) -> Option<Value> {
    let mut versions = groups.iter().flat_map(|group| &group.versions);
    match path.strip_prefix("openapi/v3")? {
        "" => {
            let link =
                |path: String| (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}));
            Some(json!({"paths": versions.map(Version::path).map(link).collect::<Map<_, _>>()}))
        }
        rest => versions.find(|version| rest.strip_prefix('/') == Some(&version.path())).map(of_version),
    }
}

fn of_version(version: &Version<'_>) -> Value {
    let mut generator = SchemaSettings::openapi3().into_generator();
    let mut paths = Map::new();
    let mut schemas = Map::new();
    for resource in &version.resources {
        let kind = json!({"group": resource.group, "version": resource.version, "kind": resource.kind});
        let mut schema = (resource.schema)(&mut generator);
        schema["x-kubernetes-group-version-kind"] = json!([kind]);
        let scope = if resource.namespaced { "namespaces/{namespace}/" } else { "" };
        let path = format!("/{}/{scope}{}/{{name}}", version.path(), resource.plural);
        paths.insert(path, operations(resource, &kind));
        schemas.insert(schema_name(resource), schema);
    }
    schemas.extend(generator.take_definitions(false));
    json!({
        "openapi": "3.0.0",
        "info": {"title": "Hearth", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": schemas},
    })
}

fn schema_name(resource: &Resource) -> String {
    let group = if resource.group.is_empty() { "core.k8s.io" } else { &resource.group };
    format!("{}.{}.{}", group.rsplit('.').collect::<Vec<_>>().join("."), resource.version, resource.kind)
}

fn operations(resource: &Resource, kind: &Value) -> Value {
    let schema = json!({"schema": {"$ref": format!("#/components/schemas/{}", schema_name(resource))}});
    let responses = json!({"200": {"description": "OK", "content": {"application/json": schema}}});
    let parameters = ["dryRun", "fieldManager", "fieldValidation", "force"]
        .map(|name| json!({"name": name, "in": "query", "schema": {"type": "string"}}));
    // Strategic merge is left out although it works: told of it, kubectl would look in our schemas for
    // each list's merge key, and not in the types that it was built with.
    let patches = json!({"application/merge-patch+json": {}, "application/json-patch+json": {}, "application/apply-patch+yaml": {}});
    json!({
        "get": {"x-kubernetes-group-version-kind": kind, "responses": responses},
        "patch": {
            "x-kubernetes-group-version-kind": kind,
            "parameters": parameters,
            "requestBody": {"content": patches},
            "responses": responses,
        },
    })
}
