//! Reads ignore files. A rule that was lost would let a secret be uploaded, so what cannot be read is an error.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use hearth_types::text;
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder, Glob};

use crate::output::Coded;

/// Git knows these within brackets, and the library does not.
const CLASSES: [(&str, &str); 6] = [
    ("[:alnum:]", "a-zA-Z0-9"),
    ("[:alpha:]", "a-zA-Z"),
    ("[:digit:]", "0-9"),
    ("[:lower:]", "a-z"),
    ("[:upper:]", "A-Z"),
    ("[:xdigit:]", "0-9a-fA-F"),
];

pub struct Rule {
    /// The file and the line.
    pub origin: String,
    pub text: String,
}

impl Rule {
    pub fn invalid(&self) -> Coded {
        Coded("invalid", format!("{}: {:?} is not a valid pattern", self.origin, self.text))
    }
}

/// The lines of a file that are neither blank nor comments. A missing file has none.
pub fn read(path: &Path) -> Result<Vec<Rule>> {
    let bytes = match fs::read(path) {
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let decoded = text::decode(&bytes);
    let mut rules = Vec::new();
    for (number, line) in (1..).zip(decoded.text.lines().flat_map(split_at_returns)) {
        let origin = format!("{}, line {number}", path.display());
        let text = trimmed(line);
        let is_comment = text.starts_with('#');
        if line.contains('\0') || (!is_comment && line.contains(char::REPLACEMENT_CHARACTER)) {
            bail!(Coded("invalid", format!("{origin}: the text is not UTF-8; save it as UTF-8")));
        }
        if !is_comment && !text.is_empty() {
            rules.push(Rule { origin, text: text.into() });
        }
    }
    Ok(rules)
}

/// macOS keeps a folder's icon in a file whose name ends in a carriage return, and many people have a rule for it.
fn is_icon_rule(line: &str) -> bool {
    line == "Icon\r" || line.starts_with("Icon[\r")
}

fn split_at_returns(line: &str) -> Vec<&str> {
    if is_icon_rule(line) { vec![line] } else { line.split('\r').collect() }
}

fn trimmed(line: &str) -> &str {
    if is_icon_rule(line) || line.trim_end().ends_with('\\') { line.trim_start() } else { line.trim() }
}

/// Files of rules in Git's syntax. Of those that name a path, the last decides.
#[derive(Clone, Default)]
pub struct Stack(Vec<Rc<Gitignore>>);

impl Stack {
    /// Adds the rules of `file`, which count from `folder` down. Gives those that are not valid.
    pub fn push(&mut self, folder: &Path, file: &Path) -> Result<Vec<Rule>> {
        let mut builder = GitignoreBuilder::new(folder);
        let mut invalid = Vec::new();
        for rule in read(file)? {
            if builder.add_line(None, &as_glob(&rule.text)).is_err() {
                invalid.push(rule);
            }
        }
        let rules = builder.build().with_context(|| format!("cannot use {}", file.display()))?;
        if !rules.is_empty() {
            self.0.push(rules.into());
        }
        Ok(invalid)
    }

    pub fn matched(&self, path: &Path, is_folder: bool) -> Match<&Glob> {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).unwrap_or(Match::None)
    }
}

/// To Git a brace is a character like any other, and the library would read a choice.
fn as_glob(rule: &str) -> String {
    let mut glob = String::new();
    let mut is_escaped = false;
    for character in rule.chars() {
        if !is_escaped && matches!(character, '{' | '}') {
            glob.push('\\');
        }
        is_escaped = !is_escaped && character == '\\';
        glob.push(character);
    }
    CLASSES.iter().fold(glob, |glob, (class, range)| glob.replace(class, range))
}
