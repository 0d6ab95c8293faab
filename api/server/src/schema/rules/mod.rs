//! The rules in a schema, which are written in CEL.

mod compile;
mod meter;
mod values;

use hearth_types::validation::Problems;
use kube_cel::cel::objects::OptionalValue;
use kube_cel::cel::{self, Context};
use serde_json::Value;

use self::compile::compile;
pub use self::meter::Budget;
use super::formats::shown;
use super::node::{Compiled, Rule, Schema};

const REASONS: [&str; 4] =
    ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

/// Judges the rules of one node of a schema.
pub fn check(schema: &Schema, is_root: bool, is_correlated: bool, problems: &mut Problems) {
    problems.each("x-kubernetes-validations", &schema.rules, |rule, problems| {
        match compile(&rule.rule, Some((schema, is_root))) {
            Err(why) => problems.invalid("rule", &rule.rule, format_args!("compilation failed: {why}")),
            Ok(compiled) if compiled.uses_old_self && !is_correlated => {
                problems.invalid("rule", &rule.rule, "oldSelf cannot be used inside a list that has no keys");
            }
            Ok(_) => {}
        }
        if let Some(source) = &rule.message_expression
            && let Err(why) = compile(source, Some((schema, is_root)))
        {
            problems.invalid("messageExpression", source, format_args!("compilation failed: {why}"));
        }
        if let Some(reason) = rule.reason.as_deref().filter(|reason| !REASONS.contains(reason)) {
            problems.not_supported("reason", reason, REASONS);
        }
    });
}

/// Holds a value to the rules of its own node. Only a rule that has `oldSelf` in it is asked about a value that has not changed.
pub fn apply(
    schema: &Schema,
    value: &Value,
    stored: Option<&Value>,
    budget: &Budget,
    problems: &mut Problems,
) {
    if schema.rules.is_empty() {
        return;
    }
    let is_unchanged = stored == Some(value);
    let mut scope: Option<Context<'_>> = None;
    for rule in &schema.rules {
        let compiled = match rule.compiled.get_or_init(|| compile(&rule.rule, None)) {
            Ok(compiled) => compiled,
            Err(why) => {
                return problems.invalid("", shown(value), format_args!("its rule does not compile: {why}"));
            }
        };
        let applies =
            if compiled.uses_old_self { stored.is_some() || rule.optional_old_self } else { !is_unchanged };
        if !applies {
            continue;
        }
        let scope = scope.get_or_insert_with(|| meter::scope(values::to_cel(value, Some(schema))));
        if compiled.uses_old_self {
            meter::bind(
                scope,
                "oldSelf",
                old_self(rule, stored.map(|stored| values::to_cel(stored, Some(schema)))),
            );
        }
        let verdict = budget.evaluate(&compiled.expression, scope);
        match verdict {
            _ if budget.is_spent() => {
                let why = format_args!(
                    "the rules cost more than the limit of {} steps, at: {}",
                    meter::MOST_STEPS,
                    rule.rule
                );
                return problems.invalid("", shown(value), why);
            }
            Ok(cel::Value::Bool(true)) => {}
            Ok(cel::Value::Bool(false)) => report(rule, value, &message(rule, scope, budget), problems),
            Ok(_) => problems.invalid(
                "",
                shown(value),
                format_args!("the rule gave no true or false: {}", rule.rule),
            ),
            Err(why) => {
                problems.invalid("", shown(value), format_args!("{why:.300} evaluating rule: {}", rule.rule))
            }
        }
    }
}

fn old_self(rule: &Rule, stored: Option<cel::Value>) -> cel::Value {
    match stored {
        Some(stored) if !rule.optional_old_self => stored,
        Some(stored) => cel::Value::Opaque(std::sync::Arc::new(OptionalValue::of(stored))),
        None => cel::Value::Opaque(std::sync::Arc::new(OptionalValue::none())),
    }
}

fn message(rule: &Rule, scope: &Context<'_>, budget: &Budget) -> String {
    let compiled = rule
        .message_expression
        .as_ref()
        .map(|source| rule.compiled_message.get_or_init(|| compile(source, None)));
    if let Some(Ok(Compiled { expression, .. })) = compiled
        && let Ok(cel::Value::String(text)) = budget.evaluate(expression, scope)
        && !text.trim().is_empty()
    {
        return format!("{text:.5000}");
    }
    rule.message.clone().unwrap_or_else(|| format!("failed rule: {}", rule.rule))
}

fn report(rule: &Rule, value: &Value, message: &str, problems: &mut Problems) {
    let field = rule.field_path.trim_start_matches('.');
    match rule.reason.as_deref() {
        Some("FieldValueForbidden") => problems.forbidden(field, message),
        Some("FieldValueRequired") => problems.required(field, message),
        Some("FieldValueDuplicate") => problems.duplicate(field, shown(value)),
        _ => problems.invalid(field, shown(value), message),
    }
}
