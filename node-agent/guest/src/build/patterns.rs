//! Docker's wildcards, and the rules of `.dockerignore`.

use std::io;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// Relative, and without `.` and `..`.
pub fn cleaned(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => cleaned.push(name),
            Component::ParentDir => drop(cleaned.pop()),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    cleaned
}

pub fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

pub struct Wildcard(Pattern);

impl Wildcard {
    /// The library has no `\`, writes `[^a]` as `[!a]`, and takes `**` only as a whole step.
    pub fn new(text: &str) -> io::Result<Self> {
        let mut glob = String::new();
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\\' => glob += &Pattern::escape(&characters.next().unwrap_or('\\').to_string()),
                '[' if characters.next_if_eq(&'^').is_some() => glob += "[!",
                '*' if characters.peek() == Some(&'*') => {
                    while characters.next_if_eq(&'*').is_some() {}
                    let starts_step = glob.is_empty() || glob.ends_with('/');
                    let ends_step = characters.peek().is_none_or(|next| *next == '/');
                    glob += match (starts_step, ends_step) {
                        (true, true) => "**",
                        (true, false) => "**/*",
                        (false, _) => "*",
                    };
                }
                character => glob.push(character),
            }
        }
        Pattern::new(&glob)
            .map(Self)
            .map_err(|_| io::Error::other(format!("{text:?} is not a valid pattern")))
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.0.matches_with(&path.to_string_lossy(), OPTIONS)
    }
}

/// Of the rules that name a path or a folder above it, the last decides.
#[derive(Default)]
pub struct Rules(Vec<Rule>);

struct Rule {
    wildcard: Wildcard,
    is_exception: bool,
}

impl Rules {
    pub fn new<'a>(lines: impl Iterator<Item = &'a str>) -> io::Result<Self> {
        let mut rules = Vec::new();
        for line in lines.map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let exception = line.strip_prefix('!');
            let pattern = cleaned(Path::new(exception.unwrap_or(line).trim()));
            let wildcard = Wildcard::new(&pattern.to_string_lossy())?;
            rules.push(Rule { wildcard, is_exception: exception.is_some() });
        }
        Ok(Self(rules))
    }

    /// `path` is relative.
    pub fn exclude(&self, path: &Path) -> bool {
        let names_it = |rule: &&Rule| {
            path.ancestors().any(|above| above != Path::new("") && rule.wildcard.matches(above))
        };
        self.0.iter().rev().find(names_it).is_some_and(|rule| !rule.is_exception)
    }

    pub fn have_exceptions(&self) -> bool {
        self.0.iter().any(|rule| rule.is_exception)
    }
}
