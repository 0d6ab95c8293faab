//! The kinds that users define. This one module serves them all, from their CustomResourceDefinitions.

use std::sync::Arc;

use hearth_store::Txn;
use hearth_types::validation::Problems;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, CustomResourceSubresourceScale,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admission::{self, Refused, Rules};
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::guards::reads::unchanged;
use crate::names::Names;
use crate::registry::{
    Change, Column, Conversion, ConversionWebhook, Definition, Resource, Scale, Strategy, Style,
};
use crate::schema::{self, Schema};
use crate::verb::Subresource;

/// One for each version that is served.
pub fn resources(object: &Object) -> Vec<Resource> {
    let Ok(definition) = object.typed::<CustomResourceDefinition>() else { return Vec::new() };
    let spec = &definition.spec;
    if spec.group == hearth_types::GROUP {
        return Vec::new();
    }
    let documents = &object.value()["spec"]["versions"];
    let mut versions = Vec::new();
    for (index, version) in spec.versions.iter().enumerate() {
        let document = documents[index]["schema"]["openAPIV3Schema"].clone();
        // It would prune all that it does not understand.
        let Ok(schema) = Schema::deserialize(&document) else { return Vec::new() };
        versions.push(Version {
            api_version: format!("{}/{}", spec.group, version.name),
            is_storage: version.storage,
            schema,
            document,
        });
    }
    let versions: Arc<[Version]> = versions.into();
    // A deleted definition's objects must be within reach, to be deleted.
    let is_served =
        |version: &CustomResourceDefinitionVersion| version.served || (version.storage && object.is_deleting);
    let served = spec.versions.iter().enumerate().filter(|(_, version)| is_served(version));
    served
        .map(|(index, version)| {
            resource(object, &definition, version, Served { versions: versions.clone(), index })
        })
        .collect()
}

fn resource(
    object: &Object,
    definition: &CustomResourceDefinition,
    version: &CustomResourceDefinitionVersion,
    served: Served,
) -> Resource {
    let spec = &definition.spec;
    let names = Names {
        group: spec.group.clone().into(),
        plural: spec.names.plural.clone().into(),
        kind: spec.names.kind.clone().into(),
    };
    let defined_by = Definition {
        kind: Names::of::<CustomResourceDefinition>(),
        key: object.key.clone(),
        revision: object.revision,
    };
    let declared = version.subresources.clone().unwrap_or_default();
    let subresources = [
        declared.status.as_ref().map(|_| Subresource::Status),
        declared.scale.as_ref().map(|_| Subresource::Scale),
    ];
    let selectable = version.selectable_fields.iter().flatten();
    let columns = match version.additional_printer_columns.clone() {
        Some(columns) if !columns.is_empty() => Resource::printer_columns(columns),
        _ => vec![Column::name(), Column::age()],
    };
    let deprecation = || format!("{} {} is deprecated", served.version().api_version, spec.names.kind);
    let described = served.clone();
    Resource {
        version: version.name.clone(),
        singular: spec.names.singular.clone().unwrap_or_default(),
        list_kind: spec.names.list_kind.clone().unwrap_or_default(),
        namespaced: spec.scope == "Namespaced",
        short_names: spec.names.short_names.clone().unwrap_or_default(),
        categories: spec.names.categories.clone().unwrap_or_default(),
        subresources: subresources.into_iter().flatten().collect(),
        scale: declared.scale.as_ref().map(scale),
        selectable: selectable.map(|field| field.json_path.trim_start_matches('.').to_owned()).collect(),
        columns,
        style: Style::Custom,
        has_generation: true,
        warning: (version.deprecated == Some(true))
            .then(|| version.deprecation_warning.clone().unwrap_or_else(deprecation)),
        rules: rules(served.clone(), declared.scale),
        strategy: Box::new(CustomStrategy(defined_by.clone())),
        conversion: Some(Box::new(served)),
        conversion_webhook: conversion_webhook(definition),
        definition: Some(defined_by),
        schema: Box::new(move |generator| {
            schema::with_metadata(described.version().document.clone(), generator)
        }),
        ..Resource::new(names, "")
    }
}

fn conversion_webhook(definition: &CustomResourceDefinition) -> Option<ConversionWebhook> {
    let spec = &definition.spec;
    let webhook =
        spec.conversion.as_ref().filter(|conversion| conversion.strategy == "Webhook")?.webhook.as_ref()?;
    let has_v1 = webhook.conversion_review_versions.iter().any(|version| version == "v1");
    let storage = spec.versions.iter().find(|version| version.storage)?;
    Some(ConversionWebhook {
        client_config: serde_json::from_value(json!(webhook.client_config)).ok()?,
        review_version: if has_v1 { "apiextensions.k8s.io/v1" } else { "apiextensions.k8s.io/v1beta1" },
        storage_version: format!("{}/{}", spec.group, storage.name),
    })
}

fn pointer(path: &str) -> String {
    path.replace('.', "/")
}

fn scale(paths: &CustomResourceSubresourceScale) -> Scale {
    Scale {
        wanted: pointer(&paths.spec_replicas_path),
        found: pointer(&paths.status_replicas_path),
        selector: paths.label_selector_path.as_deref().map(pointer),
    }
}

fn rules(served: Served, scale: Option<CustomResourceSubresourceScale>) -> Rules {
    Rules::new(move |sent, stored| {
        let admitted = admission::custom::admit(&served.version().schema, sent, stored)?;
        let mut problems = Problems::default();
        for path in scale.iter().flat_map(|scale| [&scale.spec_replicas_path, &scale.status_replicas_path]) {
            if let Some(count) = admitted.object.pointer(&pointer(path))
                && count.as_u64().is_none_or(|count| count > i32::MAX as u64)
                && stored.and_then(|stored| stored.pointer(&pointer(path))) != Some(count)
            {
                problems.invalid(&path[1..], count, "should be a non-negative integer");
            }
        }
        match problems.into_result() {
            Ok(()) => Ok(admitted),
            Err(problems) => Err(Refused { problems, unknown_fields: admitted.unknown_fields }),
        }
    })
}

struct Version {
    api_version: String,
    is_storage: bool,
    schema: Schema,
    /// The schema as it was written.
    document: Value,
}

impl Version {
    /// With no webhook, versions differ only in their fields' schemas, so that is all there is to a conversion.
    fn adopt(&self, object: &mut Value) {
        if object["apiVersion"] != self.api_version {
            object["apiVersion"] = json!(self.api_version);
            self.schema.prune(object);
        }
    }
}

/// One version among all those of its kind.
#[derive(Clone)]
struct Served {
    versions: Arc<[Version]>,
    index: usize,
}

impl Served {
    fn version(&self) -> &Version {
        &self.versions[self.index]
    }
}

impl Conversion for Served {
    fn to_served(&self, mut object: Value) -> Value {
        // The schema may have changed since the object was stored.
        if let Some(stored_in) =
            self.versions.iter().find(|version| object["apiVersion"] == version.api_version)
        {
            stored_in.schema.prune(&mut object);
            stored_in.schema.fill_defaults(&mut object);
        }
        self.version().adopt(&mut object);
        object
    }

    fn to_stored(&self, mut object: Value) -> Value {
        if let Some(storage) = self.versions.iter().find(|version| version.is_storage) {
            // A webhook may have converted it, and added anything.
            if !self.version().is_storage && object["apiVersion"] == storage.api_version {
                storage.schema.prune(&mut object);
            }
            storage.adopt(&mut object);
        }
        object
    }
}

struct CustomStrategy(Definition);

impl Strategy for CustomStrategy {
    /// No object is created behind the back of its definition's deletion.
    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        if change.stored.is_some() {
            return Ok(txn);
        }
        let definition = state.get(&self.0.kind, &self.0.key).ok_or_else(ApiError::no_route)?;
        if definition.is_deleting {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(ApiError::forbidden(change.kind, change.key.name(), why));
        }
        Ok(unchanged(txn, &self.0.kind, &definition))
    }
}
