//! A CustomResourceDefinition. It takes effect with the commit that stores it, so it is established from the start.
//!
//! Hearth's own kinds are listed as definitions too, for the clients that look for them there.

mod check;

use hearth_store::Txn;
use hearth_types::clock;
use hearth_types::labels::DEFINITION_FINALIZER;
use hearth_types::name::{self, Verdict};
use hearth_types::validation::Problems;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionCondition, CustomResourceDefinitionNames,
    CustomResourceDefinitionSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::{Value, json};

use self::check::{check_group, check_spec};
use crate::admission::metadata::hold;
use crate::admission::{Admit, Rules};
use crate::auth::Identity;
use crate::cache::{Object, State};
use crate::error::{ApiError, Result};
use crate::guards::reads::rewritten;
use crate::layout::DEFINITION_GUARD;
use crate::names::Names;
use crate::registry::{Change, Column, Resource, Strategy, Write};
use crate::schema::Marker;
use crate::verb::Subresource;

/// A schema is mostly small maps, and the largest in wide use fill an object.
const TREE_BYTES: usize = 64 << 20;
const BUILT_IN: &str = "it describes a kind that is built in, and cannot be changed or deleted";

pub fn resource() -> Resource {
    let typed = Rules::of::<CustomResourceDefinition>();
    Resource {
        short_names: vec!["crd".into(), "crds".into()],
        categories: vec!["api-extensions".into()],
        subresources: vec![Subresource::Status],
        columns: vec![Column::name(), Column::path("Created At", "string", ".metadata.creationTimestamp")],
        markers: &[(".status.conditions", Marker::ByField("type"))],
        has_generation: true,
        tree_bytes: TREE_BYTES,
        presets,
        rules: Rules::new(move |sent, stored| {
            let mut admitted = typed.admit(sent, stored)?;
            restore_whole_numbers(&mut admitted.object["spec"]);
            Ok(admitted)
        }),
        strategy: Box::new(DefinitionStrategy),
        ..Resource::kubernetes::<CustomResourceDefinition>()
    }
}

fn presets() -> Vec<Value> {
    let mut presets = Vec::new();
    for (number, mut definition) in (1..).zip(hearth_types::definitions()) {
        definition.metadata.uid = Some(uuid::Uuid::from_u128(number).to_string());
        definition.metadata.generation = Some(1);
        definition.metadata.creation_timestamp = Some(Time(clock::now()));
        report(&mut definition);
        presets.push(json!(definition));
    }
    presets
}

/// The type has a float for each bound, and would turn `minimum: 1` into `1.0`.
fn restore_whole_numbers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(restore_whole_numbers),
        Value::Array(items) => items.iter_mut().for_each(restore_whole_numbers),
        Value::Number(number) if number.is_f64() => {
            if let Some(float) = number.as_f64().filter(|float| (*float as i64) as f64 == *float) {
                *value = (float as i64).into();
            }
        }
        _ => {}
    }
}

impl Admit for CustomResourceDefinition {
    const NAME: fn(&str) -> Verdict = name::dns_subdomain;

    fn admit(&mut self, stored: Option<&Self>, problems: &mut Problems) {
        fill_defaults(&mut self.spec);
        if stored.is_none_or(|stored| stored.spec != self.spec) {
            check_group(self, problems);
            problems.within("spec", |problems| check_spec(&self.spec, problems));
        }
        if let Some(stored) = stored {
            if stored.spec.scope != self.spec.scope {
                problems.invalid("spec.scope", &self.spec.scope, "field is immutable");
            }
            if stored.spec.names.kind != self.spec.names.kind {
                problems.invalid("spec.names.kind", &self.spec.names.kind, "field is immutable");
            }
            if self.metadata.deletion_timestamp.is_some() && stored.metadata.deletion_timestamp.is_none() {
                hold(&mut self.metadata, DEFINITION_FINALIZER);
            }
        }
        report(self);
        let stored_versions = self.status.iter().flat_map(|status| &status.stored_versions).flatten();
        for (index, name) in stored_versions.enumerate() {
            if self.spec.versions.iter().all(|version| version.name != *name) {
                problems.invalid(
                    format_args!("status.storedVersions[{index}]"),
                    name,
                    "must appear in spec.versions, since objects may be stored in it",
                );
            }
        }
    }
}

fn fill_defaults(spec: &mut CustomResourceDefinitionSpec) {
    let names = &mut spec.names;
    if names.singular.as_ref().is_none_or(String::is_empty) {
        names.singular = Some(names.kind.to_lowercase());
    }
    if names.list_kind.as_ref().is_none_or(String::is_empty) {
        names.list_kind = Some(format!("{}List", names.kind));
    }
    names.short_names.take_if(|names| names.is_empty());
    names.categories.take_if(|names| names.is_empty());
    spec.preserve_unknown_fields.take_if(|preserves| !*preserves);
    let conversion = spec.conversion.get_or_insert_default();
    if conversion.strategy.is_empty() {
        conversion.strategy = "None".into();
    }
    let client_config = conversion.webhook.as_mut().and_then(|webhook| webhook.client_config.as_mut());
    if let Some(service) = client_config.and_then(|config| config.service.as_mut()) {
        service.port.get_or_insert(443);
    }
    for version in &mut spec.versions {
        version.additional_printer_columns.take_if(|columns| columns.is_empty());
    }
}

/// Brings the status up to date with the rest.
fn report(definition: &mut CustomResourceDefinition) {
    let status = definition.status.get_or_insert_default();
    status.accepted_names = Some(definition.spec.names.clone());
    let stored_versions = status.stored_versions.get_or_insert_default();
    for version in definition.spec.versions.iter().filter(|version| version.storage) {
        if !stored_versions.contains(&version.name) {
            stored_versions.push(version.name.clone());
        }
    }
    let mut facts = vec![
        ("NamesAccepted", "NoConflicts", "no other kind of its group has these names"),
        ("Established", "InitialNamesAccepted", "the kind is served"),
    ];
    if definition.metadata.deletion_timestamp.is_some() {
        facts.push(("Terminating", "InstanceDeletionInProgress", "its objects are being deleted"));
    }
    let conditions = status.conditions.get_or_insert_default();
    for (kind, reason, message) in facts {
        if conditions.iter().all(|condition| condition.type_ != kind) {
            conditions.push(CustomResourceDefinitionCondition {
                type_: kind.into(),
                status: "True".into(),
                reason: Some(reason.into()),
                message: Some(message.into()),
                last_transition_time: Some(Time(clock::now())),
            });
        }
    }
}

struct DefinitionStrategy;

fn is_built_in(name: &str) -> bool {
    name.split_once('.').is_some_and(|(_, group)| group == hearth_types::GROUP)
}

/// All that clients may call the kind of a definition.
fn names_of(definition: &Value) -> Vec<String> {
    let names = CustomResourceDefinitionNames::deserialize(&definition["spec"]["names"]).unwrap_or_default();
    let optional =
        names.singular.into_iter().chain(names.list_kind).chain(names.short_names.into_iter().flatten());
    [names.plural, names.kind].into_iter().chain(optional).collect()
}

impl Strategy for DefinitionStrategy {
    fn authorise_write(&self, _: &State, write: &Write<'_>) -> Result<(), String> {
        if is_built_in(write.object["metadata"]["name"].as_str().unwrap_or_default()) {
            Err(BUILT_IN.into())
        } else {
            Ok(())
        }
    }

    /// No two kinds of a group share a name.
    fn guard(&self, txn: Txn, state: &State, change: &mut Change<'_>) -> Result<Txn> {
        let wanted = names_of(change.object);
        if change.stored.is_some_and(|stored| names_of(stored) == wanted) {
            return Ok(txn);
        }
        let group = change.object["spec"]["group"].as_str();
        let is_sibling = |other: &Object| {
            other.key != *change.key && other.key.name().split_once('.').map(|(_, group)| group) == group
        };
        for other in state.table(change.kind).objects().filter(|other| is_sibling(other)) {
            if let Some(name) = names_of(&other.value()).into_iter().find(|name| wanted.contains(name)) {
                let why = format_args!("spec.names: {name:?} is already in use by {}", other.key.name());
                return Err(ApiError::forbidden(change.kind, change.key.name(), why));
            }
        }
        Ok(rewritten(txn, state, DEFINITION_GUARD))
    }

    fn guard_delete(&self, txn: Txn, _: &State, _: &Identity, object: &Object) -> Result<Txn> {
        if is_built_in(object.key.name()) {
            return Err(ApiError::forbidden(
                &Names::of::<CustomResourceDefinition>(),
                object.key.name(),
                BUILT_IN,
            ));
        }
        Ok(txn)
    }
}
