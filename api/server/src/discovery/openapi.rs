//! OpenAPI v3, which `kubectl explain` prints, and from which clients learn that the server validates.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::groups::{Group, Version};
use crate::raw;
use crate::registry::Resource;

const KEPT_DOCUMENTS: usize = 12;

/// An empty body is a valid message of this type, and kubectl needs one to apply a `List`.
pub const V2_CONTENT_TYPE: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

/// A client asks for a document again for each object that it sends, and one takes tens of milliseconds to make.
#[derive(Default)]
pub struct Documents(Mutex<VecDeque<Document>>);

struct Document {
    /// What it describes. A kind that is defined anew is another [`Resource`].
    resources: Vec<Arc<Resource>>,
    json: Bytes,
}

impl Documents {
    /// `path` is what follows `openapi/v3`.
    pub fn get(&self, groups: &[Group<'_>], path: &str) -> Option<Bytes> {
        let mut versions = groups.iter().flat_map(|group| &group.versions);
        if path.is_empty() {
            let link =
                |path: String| (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}")}));
            let paths: Map<String, Value> = versions.map(Version::path).map(link).collect();
            return Some(json!({"paths": paths}).to_string().into());
        }
        let version = versions.find(|version| path.strip_prefix('/') == Some(&version.path()))?;
        let describes_it = |document: &&Document| {
            document.resources.iter().map(Arc::as_ptr).eq(version.resources.iter().copied().map(Arc::as_ptr))
        };
        if let Some(document) = self.0.lock().iter().find(describes_it) {
            return Some(document.json.clone());
        }
        let json = Bytes::from(raw::encode(&of_version(version)).into_boxed_slice());
        let resources = version.resources.iter().copied().cloned().collect();
        let mut kept = self.0.lock();
        kept.push_front(Document { resources, json: json.clone() });
        kept.truncate(KEPT_DOCUMENTS);
        Some(json)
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
