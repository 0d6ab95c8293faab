//! The variables that a spec declares. Only these can be named with `$(NAME)`, and not the image's.

use regex::{Captures, Regex};
use std::collections::BTreeMap;
use std::sync::LazyLock;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Variables that name each other can double in size at each step. The kernel takes 128 KiB for one
/// variable, so a command that reaches this fails to start, and is never run with text cut short.
pub const EXPANSION_BYTES: usize = 8 << 20;

pub type Variables = BTreeMap<String, String>;

pub struct Scope {
    pub variables: Variables,
    budget: usize,
}

impl Default for Scope {
    fn default() -> Self {
        Self { variables: Variables::new(), budget: EXPANSION_BYTES }
    }
}

impl Scope {
    /// All that a command gets: these, over its image's and over the defaults.
    pub fn into_environment(self, hostname: &str, of_image: &[String]) -> Variables {
        let mut env =
            Variables::from([("PATH".into(), DEFAULT_PATH.into()), ("HOSTNAME".into(), hostname.into())]);
        env.extend(
            of_image
                .iter()
                .filter_map(|pair| pair.split_once('='))
                .map(|(name, value)| (name.into(), value.into())),
        );
        env.extend(self.variables);
        env
    }

    pub fn expand_all(&mut self, words: &[String]) -> Vec<String> {
        words.iter().map(|word| self.expand(word)).collect()
    }

    /// `$(NAME)` becomes the variable if there is one, and `$$` becomes `$`.
    pub fn expand(&mut self, mut text: &str) -> String {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            let reference = after.strip_prefix('(').and_then(|rest| rest.split_once(')'));
            let value = reference
                .and_then(|(name, _)| self.variables.get(name))
                .filter(|value| value.len() <= self.budget);
            match (reference, value) {
                (Some(_), Some(value)) => {
                    self.budget -= value.len();
                    expanded.push_str(value);
                }
                (Some((name, _)), None) => expanded.extend(["$(", name, ")"]),
                (None, _) => expanded.push('$'),
            }
            text = reference.map_or(after.strip_prefix('$').unwrap_or(after), |(_, rest)| rest);
        }
        expanded + text
    }
}

/// Sets each of `added` in an image's `env`. All are `NAME=VALUE`, and `$NAME` and `${NAME}` expand to what is set by then.
pub fn add_expanded(env: &mut Vec<String>, added: &[String]) {
    static MENTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\\$|\$\{([A-Za-z_][A-Za-z0-9_]*)\}|\$([A-Za-z_][A-Za-z0-9_]*)").expect("a pattern")
    });
    let mut allowance = EXPANSION_BYTES;
    for (name, value) in added.iter().filter_map(|variable| variable.split_once('=')) {
        let value = MENTION.replace_all(value, |found: &Captures<'_>| {
            let Some(wanted) = found.get(1).or(found.get(2)) else { return "$".to_owned() };
            let known = env
                .iter()
                .rev()
                .find_map(|variable| variable.strip_prefix(wanted.as_str())?.strip_prefix('='));
            let known = known
                .or((wanted.as_str() == "PATH").then_some(DEFAULT_PATH))
                .filter(|known| known.len() <= allowance);
            allowance -= known.map_or(0, str::len);
            known.unwrap_or_default().to_owned()
        });
        let start = format!("{name}=");
        env.retain(|variable| !variable.starts_with(&start));
        env.push(start + &value);
    }
}
