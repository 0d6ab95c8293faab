//! The flags that say which project is meant.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_compose::{Disk, Options, Project};

use crate::output::{self, Coded, remark};

#[derive(clap::Args, Default)]
pub struct Source {
    /// A compose file, or - for standard input; each overrides those before it [default: compose.yaml and its override]
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The project's name [default: its `name`, or else its folder's]
    #[arg(short, long, value_name = "NAME")]
    project_name: Option<String>,
    /// Run the services of this profile too
    #[arg(long = "profile", value_name = "NAME", global = true)]
    profiles: Vec<String>,
    /// A file of variables [default: .env]
    #[arg(long = "env-file", value_name = "FILE")]
    env_files: Vec<PathBuf>,
    /// Where relative paths start [default: the first file's folder]
    #[arg(long, value_name = "DIR")]
    project_directory: Option<PathBuf>,
}

impl Source {
    pub fn of(files: Vec<PathBuf>) -> Self {
        Self { files, ..Default::default() }
    }

    fn options(&self, services: &[String]) -> Result<Options> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let file = |path: &PathBuf| if path.as_os_str() == "-" { "/dev/stdin".into() } else { path.clone() };
        Ok(Options {
            working_folder: std::env::current_dir().context("cannot find the current folder")?,
            looks_upwards: true,
            files: self.files.iter().map(file).collect(),
            project_folder: self.project_directory.clone(),
            env_files: self.env_files.clone(),
            name: self.project_name.clone(),
            default_name: None,
            profiles: self.profiles.clone(),
            services: services.into(),
            variables: variables.collect(),
        })
    }

    /// `services` are those that the command names.
    pub fn load(&self, services: &[String]) -> Result<Project> {
        let _reading = output::notice("Reading the compose file");
        hearth_compose::load(&self.options(services)?, &Disk).map_err(invalid)
    }

    pub fn name(&self) -> Result<String> {
        hearth_compose::project_name(&self.options(&[])?, &Disk).map_err(invalid)
    }
}

pub fn invalid(error: hearth_compose::Error) -> anyhow::Error {
    Coded("invalid", error.to_string()).into()
}

pub fn note(text: impl std::fmt::Display) {
    remark(format_args!("hearth: {text}"));
    let _ = output::event("note", serde_json::json!({"text": text.to_string()}));
}
