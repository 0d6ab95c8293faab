//! What a deploy tells of the files that it does not take as they are: one line for each cause.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::json;

use super::IGNORE_FILE;
use crate::output;

const LISTED_NAMES: usize = 10;

/// Tells people and programs alike.
pub fn note(message: impl Display) {
    output::remark(format_args!("hearth: {message}"));
    // If standard output has gone, the next write to it says so.
    let _ = output::event("note", json!({"message": message.to_string()}));
}

pub fn listed(names: &[String]) -> String {
    match names.split_at_checked(LISTED_NAMES) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    Secret,
    /// With the name of Docker's file of rules.
    DockerIgnored(&'static str),
    /// By Git's rules, in a folder that is itself ignored, and for which they may not be meant.
    GitIgnored,
    Special,
    Unreadable,
    BrokenLink,
    EmptySubmodule,
    NotCheckedOut,
    BadRule,
    GitFailed,
}

#[derive(Default)]
pub struct Notes(BTreeMap<Note, Vec<String>>);

impl Notes {
    pub fn add(&mut self, note: Note, name: impl Display) {
        self.0.entry(note).or_default().push(name.to_string());
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |note: Note, names: String| match note {
            Note::Secret => format!(
                "left out as a .env file or a private key: {names}; give the app a Secret or --env-file, or upload one \
                 with `!NAME` in {IGNORE_FILE}"
            ),
            Note::DockerIgnored(file) => format!("left out by {file}: {names}"),
            Note::GitIgnored => format!("left out by Git's rules: {names}"),
            Note::Special => format!("left out as a socket, a pipe or a device: {names}"),
            Note::Unreadable => format!("a folder cannot be read, and is uploaded empty: {names}"),
            Note::BrokenLink => format!("a link leads to nothing that is uploaded: {names}"),
            Note::EmptySubmodule => {
                format!("a submodule is empty: {names}; `git submodule update --init --recursive` fills it")
            }
            Note::NotCheckedOut => format!("missing from this sparse checkout: {names}"),
            Note::BadRule => format!("a rule is not a valid pattern, and is passed over: {names}"),
            Note::GitFailed => {
                format!("files that are both tracked and ignored are left out, since git failed: {names}")
            }
        };
        self.0.iter().map(|(note, names)| line(*note, listed(names))).collect()
    }
}
