//! The flags of `hearth deploy`.

use std::path::PathBuf;
use std::str::FromStr;

use hearth_types::machine::{EnvVar, Isolation, literal};
use hearth_types::{Duration, Quantity};

use super::attachments::{SecretFlag, VolumeFlag};
use super::serving::Serving;
use crate::apps::app_name;
use crate::images::dockerfile::Builder;
use crate::objects::Connection;

// What no flag names stays as the App has it.
#[derive(clap::Args)]
pub struct Deploy {
    /// The project's folder
    #[arg(default_value = ".")]
    pub(super) folder: PathBuf,
    /// The App, and its Image [default: the folder's name]
    #[arg(long, value_parser = app_name)]
    pub(super) name: Option<String>,
    /// The base: an OCI image, image/NAME, or host [default: the build file's, or else host]
    #[arg(long, value_name = "BASE")]
    pub(super) image: Option<String>,
    /// Set a variable of the app, or with NAME- remove it
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub(super) env: Vec<Variable>,
    /// Give the app the variables in a .env file, through a Secret, in place of those of an earlier one
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    pub(super) env_file: Vec<PathBuf>,
    /// Take away the variables of an earlier --env-file
    #[arg(long, conflicts_with = "env_file")]
    pub(super) no_env_file: bool,
    /// Give the app a Secret: NAME as variables, NAME:/FOLDER as files, or NAME/KEY:/FILE; NAME- takes it away
    #[arg(long, value_name = "SECRET")]
    pub(super) secret: Vec<SecretFlag>,
    /// Mount a Volume, which is created with 1Gi if need be; NAME- takes it away, and keeps its data
    #[arg(long, value_name = "NAME:/FOLDER[:SIZE]")]
    pub(super) volume: Vec<VolumeFlag>,
    #[command(flatten)]
    pub(super) serving: Serving,
    /// A shell command, such as a migration, that must succeed before each new version starts; '' takes it away
    #[arg(long, value_name = "COMMAND")]
    pub(super) release: Option<String>,
    /// Set a variable of the build, or an ARG of a Dockerfile, or with NAME- remove it
    #[arg(long, value_name = "NAME=VALUE")]
    pub(super) build_env: Vec<Variable>,
    /// Container or MicroVM, for the app and its build [default: Container]
    #[arg(long, value_parser = crate::sandbox::isolation)]
    pub(super) isolation: Option<Isolation>,
    /// How many Machines to run [default: 1]
    #[arg(long)]
    pub(super) replicas: Option<u16>,
    /// The share of CPU that each reserves
    #[arg(long, value_name = "QUANTITY")]
    pub(super) cpu: Option<Quantity>,
    /// The memory that each may use [default: 256Mi]
    #[arg(long, value_name = "QUANTITY")]
    pub(super) memory: Option<Quantity>,
    /// Suspend each that has had no traffic for this long
    #[arg(long, value_name = "DURATION")]
    pub(super) suspend_after_idle: Option<Duration>,
    /// How long the new version has to get ready [default: 1m]
    #[arg(long, value_name = "DURATION")]
    pub(super) deadline: Option<Duration>,
    /// How long the build may take [default: 30m]
    #[arg(long, value_name = "DURATION")]
    pub(super) build_deadline: Option<Duration>,
    /// A Secret with the credentials for the base's registry
    #[arg(long, value_name = "NAME")]
    pub(super) image_pull_secret: Option<String>,
    /// Build without what has been cached
    #[arg(long)]
    pub(super) rebuild: bool,
    /// Take the source from this repository, and only a build file from the folder
    #[arg(long, value_name = "URL")]
    pub(super) git: Option<String>,
    /// Its branch, tag or commit
    #[arg(long, value_name = "REF", requires = "git")]
    pub(super) git_ref: Option<String>,
    /// The folder in it
    #[arg(long, value_name = "PATH", requires = "git")]
    pub(super) git_path: Option<String>,
    /// A Secret with its credentials
    #[arg(long, value_name = "NAME", requires = "git")]
    pub(super) git_secret: Option<String>,
    /// Go back from a repository to the folder
    #[arg(long, conflicts_with = "git")]
    pub(super) no_git: bool,
    /// The Dockerfile, from the top of the folder or of --git-path [default: Dockerfile]
    #[arg(long, value_name = "PATH", conflicts_with = "image")]
    pub(super) dockerfile: Option<String>,
    /// The stage of the Dockerfile to build [default: the last]
    #[arg(long, value_name = "STAGE")]
    pub(super) target: Option<String>,
    /// What builds a Dockerfile [default: the first that works]
    #[arg(long)]
    pub(super) builder: Option<Builder>,
    /// Print the manifests, and contact no cluster
    #[arg(long)]
    pub(super) dry_run: bool,
    /// The form in which they are printed
    #[arg(short, long, default_value = "yaml", requires = "dry_run")]
    pub(super) output: Format,
    #[command(flatten)]
    pub(super) connection: Connection,
    /// The app's command [default: the build file's `start`, or else the base's]
    #[arg(last = true)]
    pub(super) command: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Yaml,
    Json,
}

/// A variable to set or, with no value, to remove.
#[derive(Clone)]
pub struct Variable(pub String, pub Option<String>);

impl FromStr for Variable {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        match (text.split_once('='), text.strip_suffix('-')) {
            (Some((name, value)), _) => Ok(Self(name.into(), Some(value.into()))),
            (None, Some(name)) => Ok(Self(name.into(), None)),
            (None, None) => Err("must be NAME=VALUE, or NAME- to remove it"),
        }
    }
}

impl Variable {
    /// One that is there keeps its place, so that setting it to what it is changes nothing.
    pub fn apply(&self, env: &mut Vec<EnvVar>) {
        let Self(name, value) = self;
        let Some(value) = value else { return env.retain(|variable| variable.name != *name) };
        let new = EnvVar { name: name.clone(), value: Some(literal(value)), value_from: None };
        match env.iter_mut().rfind(|variable| variable.name == *name) {
            Some(old) => *old = new,
            None => env.push(new),
        }
    }
}
