//! OpenAPI v3, which `kubectl explain` prints, and from which clients learn that the server validates.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::{Resource, VERSION, all, group_path, groups};

/// An empty body is a valid message of this type, and kubectl needs one to apply a `List`.
pub const V2_CONTENT_TYPE: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

/// The document at a path, given without its outer slashes.
pub fn document(path: &str) -> Option<Value> {
    match path.strip_prefix("openapi/v3")? {
        "" => {
            let link =
                |path: String| (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}));
            Some(json!({"paths": groups().into_iter().map(group_path).map(link).collect::<Map<_, _>>()}))
        }
        rest => {
            groups().into_iter().find(|name| rest.strip_prefix('/') == Some(&group_path(name))).map(group)
        }
    }
}

fn group(name: &str) -> Value {
    let mut generator = SchemaSettings::openapi3().into_generator();
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for resource in all().iter().filter(|resource| resource.group == name) {
        let kind = json!({"group": resource.group, "version": VERSION, "kind": resource.kind});
        let mut schema = (resource.schema)(&mut generator);
        schema["x-kubernetes-group-version-kind"] = json!([kind]);
        let scope = if resource.namespaced { "namespaces/{namespace}/" } else { "" };
        let path = format!("/{}/{scope}{}/{{name}}", group_path(name), resource.plural);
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
    format!("{}.{VERSION}.{}", group.rsplit('.').collect::<Vec<_>>().join("."), resource.kind)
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

/// For a kind of which Hearth has only the outside.
pub fn described(description: &str, generator: &mut SchemaGenerator) -> Value {
    let open = |what: &str| json!({"type": "object", "description": what, "x-kubernetes-preserve-unknown-fields": true});
    let properties = json!({"spec": open("As in Kubernetes."), "status": open("As in Kubernetes.")});
    with_metadata(json!({"type": "object", "description": description, "properties": properties}), generator)
}

/// Adds the fields that every object has, which a definition's own schema leaves out.
pub fn with_metadata(mut schema: Value, generator: &mut SchemaGenerator) -> Value {
    let fields = json!({"properties": {
        "apiVersion": {"type": "string", "description": "The group and version, such as `hearth.dev/v1`."},
        "kind": {"type": "string", "description": "The kind of this object."},
        "metadata": {"allOf": [generator.subschema_for::<ObjectMeta>()], "description": "Its name, labels and owners."},
    }});
    json_patch::merge(&mut schema, &fields);
    schema
}
