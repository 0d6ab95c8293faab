//! Judges a schema itself. It must be structural, as Kubernetes calls it: every field has a type, stated in one place.

use hearth_types::validation::Problems;
use serde_json::Value;

use super::formats::shown;
use super::node::{Additional, Schema};
use super::rules::{self, Budget};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

#[derive(Clone, Copy)]
struct Place {
    is_root: bool,
    /// Whether a value here can be matched with its stored counterpart. In a list without keys it cannot.
    is_correlated: bool,
}

impl Schema {
    /// For the schema of a whole object.
    pub fn check(&self, problems: &mut Problems) {
        if self.kind != "object" {
            return problems.invalid("type", &self.kind, "must be object at the root");
        }
        if self.additional_properties.is_some() {
            problems.forbidden("additionalProperties", "must not be used at the root");
        }
        if let Some(metadata) = self.properties.get("metadata")
            && (metadata.default.is_some()
                || metadata.properties.keys().any(|name| name != "name" && name != "generateName"))
        {
            problems.forbidden(
                "properties[metadata]",
                "must not specify anything other than name and generateName",
            );
        }
        Budget::spend_on(|_| self.check_node(Place { is_root: true, is_correlated: true }, problems));
    }

    fn check_node(&self, place: Place, problems: &mut Problems) {
        self.check_type(problems);
        self.check_keywords(problems);
        self.check_merging(problems);
        self.check_default(place, problems);
        rules::check(self, place.is_root, place.is_correlated, problems);
        self.each_alternative(problems, |alternative, problems| {
            alternative.check_alternative(self, problems)
        });

        let inner = Place { is_root: false, ..place };
        for (name, field) in &self.properties {
            problems.within(format_args!("properties[{name}]"), |problems| field.check_node(inner, problems));
        }
        if let Some(values) = self.values() {
            problems.within("additionalProperties", |problems| values.check_node(inner, problems));
        }
        if let Some(items) = &self.items {
            let is_correlated = place.is_correlated && self.list_type.as_deref() == Some("map");
            problems.within("items", |problems| items.check_node(Place { is_correlated, ..inner }, problems));
        }
    }

    fn check_type(&self, problems: &mut Problems) {
        match self.kind.as_str() {
            "" if self.is_int_or_string || self.preserves_unknown_fields => {}
            "" => problems.required("type", "must not be empty for specified fields"),
            "array" if self.items.is_none() => problems.required("items", "must be specified for an array"),
            known if TYPES.contains(&known) => {}
            other => problems.not_supported("type", other, TYPES),
        }
        if self.is_embedded_resource && self.kind != "object" {
            problems.invalid("type", &self.kind, "must be object if x-kubernetes-embedded-resource is true");
        }
    }

    fn check_keywords(&self, problems: &mut Problems) {
        let unsupported = [
            ("$ref", self.reference.is_some()),
            ("definitions", self.definitions.is_some()),
            ("dependencies", self.dependencies.is_some()),
            ("patternProperties", self.pattern_properties.is_some()),
            ("additionalItems", self.additional_items.is_some()),
        ];
        for (keyword, _) in unsupported.iter().filter(|(_, is_used)| *is_used) {
            problems.forbidden(keyword, format_args!("{keyword} is not supported"));
        }
        if self.unique_items {
            problems.forbidden("uniqueItems", "use x-kubernetes-list-type: set");
        }
        if !self.properties.is_empty()
            && !matches!(self.additional_properties, None | Some(Additional::Allowed(true)))
        {
            problems.forbidden(
                "additionalProperties",
                "additionalProperties and properties are mutually exclusive",
            );
        }
        if let (Some(Err(error)), Some(pattern)) = (self.regex(), &self.pattern) {
            problems.invalid("pattern", pattern, format_args!("must be a valid regular expression: {error}"));
        }
    }

    fn check_merging(&self, problems: &mut Problems) {
        match self.map_type.as_deref() {
            None => {}
            Some("atomic" | "granular") if self.kind == "object" => {}
            Some("atomic" | "granular") => {
                problems.invalid("type", &self.kind, "must be object if x-kubernetes-map-type is specified")
            }
            Some(other) => problems.not_supported("x-kubernetes-map-type", other, ["atomic", "granular"]),
        }
        let list_type = self.list_type.as_deref();
        if list_type != Some("map") && !self.list_map_keys.is_empty() {
            problems
                .required("x-kubernetes-list-type", "must be map if x-kubernetes-list-map-keys is not empty");
        }
        match (list_type, &self.items) {
            (None, _) | (Some("atomic"), Some(_)) => {}
            (Some(_), None) => {
                problems.invalid("type", &self.kind, "must be array if x-kubernetes-list-type is specified")
            }
            (Some("map"), Some(items)) => self.check_list_keys(items, problems),
            (Some("set"), Some(items)) => {
                if items.kind == "object" && items.map_type.as_deref() != Some("atomic") {
                    problems.required("items.x-kubernetes-map-type", "must be atomic as item of a set");
                }
            }
            (Some(other), _) => {
                problems.not_supported("x-kubernetes-list-type", other, ["atomic", "map", "set"])
            }
        }
    }

    fn check_list_keys(&self, items: &Self, problems: &mut Problems) {
        if self.list_map_keys.is_empty() {
            problems
                .required("x-kubernetes-list-map-keys", "must not be empty if x-kubernetes-list-type is map");
        }
        for key in &self.list_map_keys {
            match items.properties.get(key) {
                None => problems.invalid(
                    "x-kubernetes-list-map-keys",
                    key,
                    "entries must all be names of item properties",
                ),
                Some(field) if field.kind == "array" || field.kind == "object" => {
                    problems.invalid(
                        format_args!("items.properties[{key}].type"),
                        &field.kind,
                        "must be a scalar type, as it is a key",
                    );
                }
                Some(field) if field.default.is_none() && !items.required.contains(key) => {
                    problems.required(
                        format_args!("items.properties[{key}].default"),
                        "a key must have a default or be required",
                    );
                }
                Some(_) => {}
            }
        }
    }

    fn check_default(&self, place: Place, problems: &mut Problems) {
        let Some(default) = &self.default else { return };
        let mut value: Value = default.clone();
        let mut dropped = Vec::new();
        self.prune_at(&mut value, place.is_root || self.is_embedded_resource, &String::new, &mut dropped);
        if !dropped.is_empty() {
            return problems.invalid("default", shown(default), "must not have unknown fields");
        }
        self.fill_defaults(&mut value);
        problems.within("default", |problems| self.check_values(&value, None, problems));
    }

    fn each_alternative(&self, problems: &mut Problems, check: impl Fn(&Self, &mut Problems)) {
        for (keyword, alternatives) in
            [("allOf", &self.all_of), ("anyOf", &self.any_of), ("oneOf", &self.one_of)]
        {
            problems.each(keyword, alternatives, &check);
        }
        if let Some(not) = &self.not {
            problems.within("not", |problems| check(not, problems));
        }
    }

    /// What is under `allOf`, `anyOf`, `oneOf` or `not` may only narrow the values of fields that `outer` has.
    fn check_alternative(&self, outer: &Self, problems: &mut Problems) {
        let structure = [
            ("type", !self.kind.is_empty() && !outer.is_int_or_string),
            ("default", self.default.is_some()),
            ("description", self.description.is_some()),
            ("nullable", self.nullable),
            ("additionalProperties", self.additional_properties.is_some()),
            ("x-kubernetes-preserve-unknown-fields", self.preserves_unknown_fields),
            ("x-kubernetes-validations", !self.rules.is_empty()),
        ];
        for (keyword, _) in structure.iter().filter(|(_, is_used)| *is_used) {
            problems.forbidden(keyword, "must be empty to be structural");
        }
        self.check_keywords(problems);
        self.each_alternative(problems, |alternative, problems| {
            alternative.check_alternative(outer, problems)
        });
        for (name, field) in &self.properties {
            problems.within(format_args!("properties[{name}]"), |problems| match outer.field(name) {
                Some(known) => field.check_alternative(known, problems),
                None if outer.is_open() => field.check_alternative(outer, problems),
                None => problems.forbidden("", "must also be specified outside allOf, anyOf, oneOf and not"),
            });
        }
        if let (Some(items), Some(known)) = (&self.items, &outer.items) {
            problems.within("items", |problems| items.check_alternative(known, problems));
        }
    }
}
