//! `.dockerignore`, which looks like Git's rules and differs from them. Only the one at the top counts. A pattern starts
//! at the top, so `*.log` names no `logs/a.log`. And `!` can bring a file back from a folder that is left out.

use std::path::Path;

use anyhow::{Context, Result};
use regex::{Regex, RegexSet};

use super::rules;

/// Whose view of the folder is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Hearth,
    /// A Dockerfile's builder, which heeds only Docker's rules.
    Builder,
}

/// The first of these that a folder has is read.
const NAMES: [&str; 3] = ["Dockerfile.dockerignore", ".containerignore", ".dockerignore"];
const WILDCARDS: [char; 4] = ['*', '?', '[', '\\'];

struct Pattern {
    text: String,
    is_exception: bool,
}

/// The last pattern that has matched a path or a folder above it.
#[derive(Clone, Copy, Default)]
pub struct Verdict(Option<usize>);

#[derive(Default)]
pub struct DockerRules {
    pub file: &'static str,
    patterns: Vec<Pattern>,
    expressions: RegexSet,
}

impl DockerRules {
    pub fn of(folder: &Path) -> Result<Self> {
        match NAMES.into_iter().find(|name| folder.join(name).exists()) {
            Some(name) => Self::read(&folder.join(name), name),
            None => Ok(Self::default()),
        }
    }

    /// Docker does not know `.containerignore`, so that keeps nothing from a builder for certain.
    pub fn of_context(folder: &Path, dockerfile: &Path) -> Result<Self> {
        let own = dockerfile.with_added_extension("dockerignore");
        Self::read(&if own.exists() { own } else { folder.join(".dockerignore") }, ".dockerignore")
    }

    fn read(path: &Path, file: &'static str) -> Result<Self> {
        let mut patterns = Vec::new();
        let mut expressions = Vec::new();
        for rule in rules::read(path)? {
            let exception = rule.text.strip_prefix('!');
            let text = cleaned(exception.unwrap_or(&rule.text).trim());
            let expression = expression(&text);
            Regex::new(&expression).map_err(|_| rule.invalid())?;
            expressions.push(expression);
            patterns.push(Pattern { text, is_exception: exception.is_some() });
        }
        let expressions = RegexSet::new(expressions).with_context(|| format!("cannot use {file}"))?;
        Ok(Self { file, patterns, expressions })
    }

    /// `above` is the verdict on the folder that holds `name`.
    pub fn judge(&self, name: &Path, above: Verdict) -> Verdict {
        let own = self.expressions.matches(&name.to_string_lossy()).iter().next_back();
        Verdict(own.max(above.0))
    }

    pub fn excludes(&self, verdict: Verdict) -> bool {
        verdict.0.is_some_and(|index| !self.patterns[index].is_exception)
    }

    /// Whether a later exception may name something in a folder.
    pub fn may_bring_back(&self, folder: &Path, verdict: Verdict) -> bool {
        let folder = format!("{}/", folder.display());
        let later = &self.patterns[verdict.0.unwrap_or(0)..];
        later.iter().filter(|pattern| pattern.is_exception).any(|Pattern { text, .. }| {
            let reaches_down =
                text.contains("**") || text.matches('/').count() >= folder.matches('/').count();
            let fixed = text.split(WILDCARDS).next().unwrap_or_default();
            reaches_down && (fixed.starts_with(&folder) || folder.starts_with(fixed))
        })
    }
}

/// Without `.`, `..` and spare slashes.
fn cleaned(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => _ = parts.pop(),
            part => parts.push(part),
        }
    }
    parts.join("/")
}

fn expression(pattern: &str) -> String {
    // Docker takes `**.log` for any path with that ending.
    if let Some(ending) =
        pattern.strip_prefix("**").filter(|rest| !rest.starts_with('/') && !rest.contains(WILDCARDS))
    {
        return format!("{}$", regex::escape(ending));
    }
    let mut expression = String::from("(?s)^");
    let mut characters = pattern.chars().peekable();
    let mut is_in_class = false;
    while let Some(character) = characters.next() {
        match character {
            '\\' => expression += &regex::escape(&characters.next().unwrap_or('\\').to_string()),
            '[' if !is_in_class => {
                is_in_class = true;
                expression.push('[');
            }
            ']' if is_in_class => {
                is_in_class = false;
                expression.push(']');
            }
            '^' | '-' if is_in_class => expression.push(character),
            '*' if !is_in_class && characters.next_if_eq(&'*').is_some() => {
                characters.next_if_eq(&'/');
                expression += if characters.peek().is_some() { "(.*/)?" } else { ".*" };
            }
            '*' if !is_in_class => expression += "[^/]*",
            '?' if !is_in_class => expression += "[^/]",
            _ => expression += &regex::escape(&character.to_string()),
        }
    }
    expression + "$"
}
