//! A stage as far as it has been planned: its steps, its variables, and how its image asks to be run.

use hearth_sandbox::build_job::{Folder, Job, Pick, Work};
use hearth_types::image::contents::Execution;

use super::syntax::{Command, Flag, Line};
use super::words::{self, Variables};
use crate::image::steps::joined;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const VALUES_BYTES: usize = 256 << 10;

/// Where files come from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Scratch,
    Context,
    Image(String),
    Stage(usize),
}

/// What makes one layer.
#[derive(Debug)]
pub struct Step {
    pub line: usize,
    pub shown: String,
    /// The files that its job needs.
    pub picks: Vec<(Origin, Pick)>,
    pub env: Vec<String>,
    pub job: Job,
}

#[derive(Debug)]
pub struct State {
    pub base: Origin,
    pub steps: Vec<Step>,
    pub config: Execution,
    /// Those of `ENV` and of `ARG`.
    pub variables: Variables,
    /// Whether the `CMD` is this stage's own, which an `ENTRYPOINT` does not take away.
    pub has_own_cmd: bool,
    escape: char,
    /// Those of `WORKDIR`, which the next step makes on its way.
    folders: Vec<Folder>,
}

impl State {
    pub fn new(base: Origin, config: Execution, escape: char) -> Self {
        let pairs = config.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let mut variables = Variables::from([("PATH".into(), DEFAULT_PATH.into())]);
        variables.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        Self { base, steps: Vec::new(), config, variables, has_own_cmd: false, escape, folders: Vec::new() }
    }

    pub fn expand(&self, word: &str) -> Result<String, String> {
        words::expand(word, &self.variables, self.escape)
    }

    pub fn split<'a>(&self, text: &'a str) -> Vec<&'a str> {
        words::split(text, self.escape)
    }

    pub fn declare(&mut self, name: &str, value: &str) -> Result<(), String> {
        self.variables.insert(name.into(), value.into());
        check_size(self.variables.iter().map(|(name, value)| name.len() + value.len()).sum())
    }

    pub fn user(&self) -> String {
        self.config.user.clone().filter(|user| !user.is_empty()).unwrap_or_else(|| "0".into())
    }

    /// From the working folder.
    pub fn absolute(&self, path: &str) -> String {
        joined(self.config.working_dir.as_deref().unwrap_or("/"), path)
    }

    pub fn words_of(&self, command: &Command) -> Vec<String> {
        match command {
            Command::Exec(words) => words.clone(),
            Command::Shell(text) => [self.config.declarations.shell(), vec![text.clone()]].concat(),
        }
    }

    pub fn enter(&mut self, folder: &str) -> Result<(), String> {
        let path = self.absolute(&self.expand(folder)?);
        self.folders.push(Folder { path: path.clone(), user: self.user() });
        self.config.working_dir = Some(path);
        Ok(())
    }

    pub fn has_folders_to_make(&self) -> bool {
        !self.folders.is_empty()
    }

    pub fn add_step(&mut self, line: &Line, picks: Vec<(Origin, Pick)>, work: Option<Work>) {
        // Only a command sees them, and so only it runs again when one changes.
        let seen = self.variables.iter().filter(|_| matches!(work, Some(Work::Run(_))));
        let env = seen.map(|(name, value)| format!("{name}={value}")).collect();
        let job = Job { folders: std::mem::take(&mut self.folders), work };
        self.steps.push(Step { line: line.number, shown: line.shown.clone(), picks, env, job });
    }
}

/// For the variables or the labels of a stage together.
pub fn check_size(bytes: usize) -> Result<(), String> {
    if bytes > VALUES_BYTES { Err("the values are past the limit of 256 KiB".into()) } else { Ok(()) }
}

pub fn unsupported(flag: &Flag) -> String {
    let value = if flag.value.is_empty() { String::new() } else { format!("={}", flag.value) };
    format!("--{}{value} is not supported", flag.name)
}

pub fn octal_mode(text: &str) -> Result<u32, String> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o7777);
    mode.ok_or_else(|| format!("the mode {text:?} must be octal, such as 755"))
}
