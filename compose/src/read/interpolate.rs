//! `$NAME`, `${NAME}` and the forms with a default, an alternative or an error.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::error::Fault;

pub type Variables = BTreeMap<String, String>;

const MOST_LEVELS: usize = 32;
/// What all variables of a project may expand to. Each can be twice as long as the one before.
const MOST_BYTES: usize = 16 << 20;
const MALFORMED: &str =
    "a `${` starts no variable such as `${NAME}` or `${NAME:-default}`; write `$$` for a `$`";

#[derive(Default)]
pub struct Expander {
    /// Those that were taken to be empty.
    pub unset: BTreeSet<String>,
    spent: usize,
}

impl Expander {
    /// Keys stay as they are.
    pub fn value(&mut self, value: &mut Value, variables: &Variables) -> Result<(), Fault> {
        match value {
            Value::String(text) => *text = self.text(text, &[variables])?,
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.value(item, variables))?,
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.value(field, variables).map_err(|fault| fault.within(key))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The first of `scopes` that has a variable wins.
    pub fn text(&mut self, text: &str, scopes: &[&Variables]) -> Result<String, String> {
        self.expand(text, scopes, 0)
    }

    fn expand(&mut self, mut text: &str, scopes: &[&Variables], level: usize) -> Result<String, String> {
        if level > MOST_LEVELS {
            return Err(format!("variables are nested deeper than the limit of {MOST_LEVELS} levels"));
        }
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            let (inner, rest) = match after.strip_prefix('{') {
                Some(open) => until_closed(open).ok_or(MALFORMED)?,
                None => after.split_at(name_length(after)),
            };
            if inner.is_empty() && !after.starts_with('{') {
                expanded.push('$');
                text = after.strip_prefix('$').unwrap_or(after);
                continue;
            }
            let value = self.substitute(inner, scopes, level)?;
            self.spent += value.len();
            if self.spent > MOST_BYTES {
                return Err("the project's variables expand to more than the limit of 16 MiB".into());
            }
            expanded.push_str(&value);
            text = rest;
        }
        Ok(expanded + text)
    }

    fn substitute(&mut self, inner: &str, scopes: &[&Variables], level: usize) -> Result<String, String> {
        let (name, rest) = inner.split_at(name_length(inner));
        if name.is_empty() {
            return Err(MALFORMED.into());
        }
        let mut value = scopes.iter().find_map(|scope| scope.get(name));
        if rest.is_empty() {
            if value.is_none() {
                self.unset.insert(name.into());
            }
            return Ok(value.cloned().unwrap_or_default());
        }
        if rest.starts_with(':') {
            value = value.filter(|value| !value.is_empty());
        }
        match (rest.strip_prefix(':').unwrap_or(rest).split_at_checked(1), value) {
            (Some(("-" | "?", _)), Some(value)) => Ok(value.clone()),
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                self.expand(other, scopes, level + 1)
            }
            (Some(("+", _)), None) => Ok(String::new()),
            (Some(("?", why)), None) => {
                let colon = if why.is_empty() { "" } else { ": " };
                Err(format!("the variable {name} is required{colon}{}", self.expand(why, scopes, level + 1)?))
            }
            _ => Err(MALFORMED.into()),
        }
    }
}

fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()
}

/// What is before and after the brace that closes one just opened. If the braces do not pair up, that is the last.
fn until_closed(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    for (at, brace) in text.match_indices(['{', '}']) {
        open += if brace == "{" { 1 } else { -1 };
        if open == 0 {
            return Some((&text[..at], &text[at + 1..]));
        }
    }
    text.rsplit_once('}')
}
