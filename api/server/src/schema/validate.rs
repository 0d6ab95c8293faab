//! Holds a value to its schema.
//!
//! A part that a write leaves as it was is not judged again, so an object can still be changed after its schema got stricter.

use std::collections::{HashMap, HashSet};

use hearth_types::validation::Problems;
use serde_json::{Map, Value};

use super::formats::{self, shown, type_of};
use super::node::Schema;
use super::rules::{self, Budget};

impl Schema {
    /// For a whole object that has been pruned and has its defaults.
    pub fn validate(&self, object: &Value, stored: Option<&Value>, problems: &mut Problems) {
        self.check_values(object, stored, problems);
        // Rules count on the types being right.
        if problems.is_empty() {
            Budget::spend_on(|budget| self.check_rules(object, stored, budget, problems));
        }
    }

    pub(super) fn check_values(&self, value: &Value, stored: Option<&Value>, problems: &mut Problems) {
        if stored == Some(value) || (value.is_null() && self.nullable) {
            return;
        }
        if !self.has_type_of(value) {
            let wanted = if self.is_int_or_string { "integer or string" } else { &self.kind };
            return problems.invalid("", type_of(value), format_args!("must be of type {wanted}"));
        }
        if !self.allowed.is_empty() && !self.allowed.contains(value) {
            problems.not_supported("", shown(value), self.allowed.iter().map(Value::to_string));
        }
        match value {
            Value::String(text) => self.check_text(text, problems),
            Value::Number(number) => self.check_number(number.as_f64().unwrap_or_default(), problems),
            Value::Array(items) => self.check_list(items, problems),
            Value::Object(fields) => self.check_map(fields, problems),
            Value::Null | Value::Bool(_) => {}
        }
        self.check_alternatives(value, problems);
        self.each_part(value, stored, problems, Self::check_values);
    }

    fn check_rules(&self, value: &Value, stored: Option<&Value>, budget: &Budget, problems: &mut Problems) {
        if value.is_null() || budget.is_spent() {
            return;
        }
        rules::apply(self, value, stored.filter(|stored| !stored.is_null()), budget, problems);
        self.each_part(value, stored, problems, |schema, value, stored, problems| {
            schema.check_rules(value, stored, budget, problems);
        });
    }

    /// Visits each field or item that has a schema, with its stored counterpart.
    fn each_part(
        &self,
        value: &Value,
        stored: Option<&Value>,
        problems: &mut Problems,
        visit: impl Fn(&Self, &Value, Option<&Value>, &mut Problems),
    ) {
        for (name, part) in value.as_object().into_iter().flatten() {
            if let Some(schema) = self.field(name) {
                let before = stored.and_then(|stored| stored.get(name));
                problems
                    .within(format_args!("{name:.300}"), |problems| visit(schema, part, before, problems));
            }
        }
        let (Some(schema), Some(items)) = (&self.items, value.as_array()) else { return };
        let stored_items = stored.and_then(Value::as_array).into_iter().flatten();
        let by_identity: HashMap<String, &Value> =
            stored_items.filter_map(|item| Some((self.identity_of(item)?, item))).collect();
        let is_unchanged = stored == Some(value);
        for (index, item) in items.iter().enumerate() {
            let same = || by_identity.get(&self.identity_of(item)?).copied();
            let before = if is_unchanged { Some(item) } else { same() };
            problems.within(format_args!("[{index}]"), |problems| visit(schema, item, before, problems));
        }
    }

    fn has_type_of(&self, value: &Value) -> bool {
        let found = type_of(value);
        match self.kind.as_str() {
            _ if self.is_int_or_string => found == "integer" || found == "string",
            "" => true,
            "number" => value.is_number(),
            wanted => wanted == found,
        }
    }

    fn check_text(&self, text: &str, problems: &mut Problems) {
        let length = text.chars().count();
        if let Some(most) = self.max_length.filter(|most| length > *most) {
            problems.invalid("", text, format_args!("may not be more than {most} characters long"));
        }
        if let Some(least) = self.min_length.filter(|least| length < *least) {
            problems.invalid("", text, format_args!("should be at least {least} characters long"));
        }
        if let (Some(Ok(regex)), Some(pattern)) = (self.regex(), &self.pattern)
            && !regex.is_match(text)
        {
            problems.invalid("", text, format_args!("should match '{pattern}'"));
        }
        if !formats::has_format(text, &self.format) {
            problems.invalid("", text, format_args!("must be of type {}", self.format));
        }
    }

    fn check_number(&self, number: f64, problems: &mut Problems) {
        if let Some(most) = self.maximum
            && (number > most || (self.exclusive_maximum && number == most))
        {
            let or_equal = if self.exclusive_maximum { "" } else { " or equal to" };
            problems.invalid("", number, format_args!("should be less than{or_equal} {most}"));
        }
        if let Some(least) = self.minimum
            && (number < least || (self.exclusive_minimum && number == least))
        {
            let or_equal = if self.exclusive_minimum { "" } else { " or equal to" };
            problems.invalid("", number, format_args!("should be greater than{or_equal} {least}"));
        }
        if let Some(factor) = self.multiple_of {
            let times = number / factor;
            if (times - times.round()).abs() > 1e-9 {
                problems.invalid("", number, format_args!("should be a multiple of {factor}"));
            }
        }
    }

    fn check_list(&self, items: &[Value], problems: &mut Problems) {
        check_count(items.len(), self.min_items, self.max_items, "items", problems);
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if let Some(repeated) = self.identity_of(item).and_then(|identity| seen.replace(identity)) {
                problems.duplicate(format_args!("[{index}]"), repeated);
            }
        }
    }

    fn check_map(&self, fields: &Map<String, Value>, problems: &mut Problems) {
        check_count(fields.len(), self.min_properties, self.max_properties, "properties", problems);
        for name in self.required.iter().filter(|name| !fields.contains_key(*name)) {
            problems.required(name, "the schema requires it");
        }
        if self.is_embedded_resource {
            for name in ["apiVersion", "kind"] {
                if fields.get(name).and_then(Value::as_str).is_none_or(str::is_empty) {
                    problems.required(name, "an embedded resource has one");
                }
            }
        }
    }

    fn check_alternatives(&self, value: &Value, problems: &mut Problems) {
        let fits = |schema: &Self| {
            let mut found = Problems::default();
            schema.check_values(value, None, &mut found);
            found.is_empty()
        };
        for schema in &self.all_of {
            schema.check_values(value, None, problems);
        }
        if !self.any_of.is_empty() && !self.any_of.iter().any(fits) {
            problems.invalid("", shown(value), "must validate at least one schema (anyOf)");
        }
        if !self.one_of.is_empty() && self.one_of.iter().filter(|schema| fits(schema)).count() != 1 {
            problems.invalid("", shown(value), "must validate one and only one schema (oneOf)");
        }
        if self.not.as_deref().is_some_and(fits) {
            problems.invalid("", shown(value), "must not validate the schema (not)");
        }
    }
}

fn check_count(count: usize, least: Option<usize>, most: Option<usize>, what: &str, problems: &mut Problems) {
    if let Some(most) = most.filter(|most| count > *most) {
        problems.invalid("", count, format_args!("must have at most {most} {what}"));
    }
    if let Some(least) = least.filter(|least| count < *least) {
        problems.invalid("", count, format_args!("should have at least {least} {what}"));
    }
}
