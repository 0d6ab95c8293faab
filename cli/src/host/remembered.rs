//! The flags of the last `hearth up --detach`, which an `up` with no flags of its own takes again.
//!
//! They are kept in the data folder as the variables that stand for them, since a command line is for all to see.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use hearth_disk::Survives;

const FILE: &str = "flags.json";
/// These say which Hearth is meant and how it is run, and not what it is.
const NOT_SETTINGS: [&str; 2] = ["HEARTH_DATA_DIR", "HEARTH_DETACH"];

#[derive(Clone, Default)]
pub struct Flags(BTreeMap<String, String>);

impl Flags {
    /// Those that were given to a command, on its line or as variables.
    pub fn given(command: &Command, matches: &ArgMatches) -> Self {
        let mut flags = BTreeMap::new();
        for argument in command.get_arguments() {
            let id = argument.get_id().as_str();
            let Some(variable) = argument.get_env().and_then(|name| name.to_str()) else { continue };
            if NOT_SETTINGS.contains(&variable)
                || matches.value_source(id).is_none_or(|source| source == ValueSource::DefaultValue)
            {
                continue;
            }
            // The next `up` may be run in another folder.
            let path = matches
                .try_get_one::<PathBuf>(id)
                .ok()
                .flatten()
                .and_then(|path| std::path::absolute(path).ok());
            let values: Vec<String> = match path {
                Some(path) => vec![path.display().to_string()],
                None => matches
                    .get_raw(id)
                    .into_iter()
                    .flatten()
                    .map(|value| value.display().to_string())
                    .collect(),
            };
            flags.insert(variable.to_owned(), values.join(","));
        }
        Self(flags)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn recall(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let Ok(bytes) = std::fs::read(&path) else { return Ok(Self::default()) };
        serde_json::from_slice(&bytes)
            .map(Self)
            .with_context(|| format!("cannot read {}; remove it, and give the flags again", path.display()))
    }

    /// The process must have one thread.
    pub fn put_in_force(&self, folder: &Path) {
        let names: Vec<&str> = self.0.keys().map(String::as_str).collect();
        crate::output::waits::tell(&format!(
            "Using {} from the last `hearth up --detach`, as kept in {}",
            names.join(", "),
            folder.join(FILE).display()
        ));
        for (variable, value) in &self.0 {
            // SAFETY: no other thread exists that could read the environment meanwhile.
            unsafe { std::env::set_var(variable, value) };
        }
    }

    pub fn remember(&self, folder: &Path) {
        let bytes = serde_json::to_vec_pretty(&self.0).unwrap_or_default();
        if let Err(error) = hearth_disk::replace(&folder.join(FILE), &bytes, 0o600, Survives::PowerLoss) {
            tracing::warn!("cannot remember the flags: {error}");
        }
    }
}
