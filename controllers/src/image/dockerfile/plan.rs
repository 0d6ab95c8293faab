//! Turns a Dockerfile into the steps of those stages that its target needs. So what is refused is refused before any runs.

use std::collections::{BTreeMap, BTreeSet};

use hearth_types::image::Dockerfile;
use hearth_types::image::contents::{Contents, Execution, platform_name};
use hearth_types::machine::{HOST_IMAGE, oci_reference};

use super::state::{Origin, State, unsupported};
use super::syntax::{Fault, File, Instruction, Line, Section};
use super::{files, run, settings};

/// Docker gives these to every command, with no `ARG`. They may be in either case.
const PROXY_ARGS: [&str; 5] = ["ALL_PROXY", "FTP_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"];

#[derive(Debug)]
pub struct Plan {
    /// By their place in the file.
    pub stages: BTreeMap<usize, State>,
    pub target: usize,
    pub config: Execution,
    pub unused_args: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Stop {
    Fault(Fault),
    NoTarget(String),
    /// It can go on once it knows this image.
    Needs(String),
}

fn at(line: usize) -> impl Fn(String) -> Stop {
    move |cause| Stop::Fault(Fault { line, cause })
}

pub fn plan(file: &File, spec: &Dockerfile, images: &BTreeMap<String, Contents>) -> Result<Plan, Stop> {
    let target = match &spec.target {
        Some(name) => find_stage(file, name).ok_or_else(|| Stop::NoTarget(name.clone()))?,
        None => file.stages.len().saturating_sub(1),
    };
    let mut planner = Planner {
        file,
        spec,
        images,
        globals: State::new(Origin::Scratch, Execution::default(), file.escape),
        declared: BTreeSet::new(),
        stages: BTreeMap::new(),
    };
    planner.declare_globals()?;
    let config = planner.stage(target)?.config.clone();
    let is_used = |name: &String| planner.declared.contains(name) || is_proxy(name);
    let unused_args = spec.args.keys().filter(|name| !is_used(name)).cloned().collect();
    Ok(Plan { stages: planner.stages, target, config, unused_args })
}

fn is_proxy(name: &str) -> bool {
    PROXY_ARGS.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
}

fn find_stage(file: &File, name: &str) -> Option<usize> {
    file.stages.iter().position(|stage| stage.name == Some(name.to_lowercase()))
}

fn own_platform() -> String {
    platform_name("linux", std::env::consts::ARCH)
}

struct Planner<'a> {
    file: &'a File,
    spec: &'a Dockerfile,
    images: &'a BTreeMap<String, Contents>,
    /// What comes before the first `FROM`.
    globals: State,
    /// The names of all `ARG`s so far.
    declared: BTreeSet<String>,
    stages: BTreeMap<usize, State>,
}

impl Planner<'_> {
    fn declare_globals(&mut self) -> Result<(), Stop> {
        let platform = own_platform();
        let (os, architecture) = platform.split_once('/').unwrap_or_default();
        let mut globals = State::new(Origin::Scratch, Execution::default(), self.file.escape);
        globals.variables.clear();
        for side in ["BUILD", "TARGET"] {
            for (part, value) in
                [("PLATFORM", &*platform), ("OS", os), ("ARCH", architecture), ("VARIANT", "")]
            {
                globals.variables.insert(format!("{side}{part}"), value.into());
            }
        }
        self.globals.variables.clear();
        for (line, arguments) in &self.file.args {
            self.declare(&mut globals, arguments).map_err(at(*line))?;
        }
        self.globals = globals;
        Ok(())
    }

    fn declare(&mut self, state: &mut State, arguments: &str) -> Result<(), String> {
        for word in state.split(arguments) {
            let (name, default) =
                word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let value = match (self.spec.args.get(name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(state.expand(default)?),
                (None, None) => self.globals.variables.get(name).cloned(),
            };
            if let Some(value) = value {
                state.declare(name, &value)?;
            }
            self.declared.insert(name.into());
        }
        Ok(())
    }

    fn stage(&mut self, index: usize) -> Result<&State, Stop> {
        if !self.stages.contains_key(&index) {
            let section = &self.file.stages[index];
            let mut state = self.start(index, section)?;
            for line in &section.lines {
                self.apply(index, &mut state, line)?;
            }
            let last_entered =
                section.lines.iter().rfind(|line| matches!(line.instruction, Instruction::Workdir(_)));
            if let Some(line) = last_entered.filter(|_| state.has_folders_to_make()) {
                state.add_step(line, Vec::new(), None);
            }
            self.stages.insert(index, state);
        }
        Ok(&self.stages[&index])
    }

    fn start(&mut self, index: usize, section: &Section) -> Result<State, Stop> {
        let fault = at(section.line);
        for flag in &section.flags {
            let value = self.globals.expand(&flag.value).map_err(&fault)?;
            if flag.name != "platform" {
                return Err(fault(unsupported(flag)));
            }
            if !value.is_empty() && value.trim_end_matches("/v8") != own_platform() {
                return Err(fault(format!(
                    "the platform {value} is not the cluster's, which is {}",
                    own_platform()
                )));
            }
        }
        let name = self.globals.expand(&section.image).map_err(&fault)?;
        let earlier = find_stage(self.file, &name).filter(|other| *other < index);
        let base = self.origin(&name, earlier, section.line)?;
        let config = match &base {
            Origin::Image(name) => self.images[name].config.clone(),
            Origin::Stage(other) => self.stages[other].config.clone(),
            Origin::Scratch | Origin::Context => Execution::default(),
        };
        if config.declarations.on_build.as_ref().is_some_and(|triggers| !triggers.is_empty()) {
            return Err(fault(format!("{name} has ONBUILD instructions, which are not supported")));
        }
        let mut state = State::new(base, config, self.file.escape);
        if let Some(other) = earlier {
            state.variables = self.stages[&other].variables.clone();
        }
        for (name, value) in self.spec.args.iter().filter(|(name, _)| is_proxy(name)) {
            state.declare(name, value).map_err(&fault)?;
        }
        Ok(state)
    }

    /// What `name` stands for, once that has been planned or is known. `stage` is the stage of that name.
    fn origin(&mut self, name: &str, stage: Option<usize>, line: usize) -> Result<Origin, Stop> {
        if let Some(index) = stage {
            return self.stage(index).map(|_| Origin::Stage(index));
        }
        match name {
            "scratch" => Ok(Origin::Scratch),
            HOST_IMAGE => {
                Err(at(line)("the base `host` is for build files; name an image in a registry".into()))
            }
            _ if self.images.contains_key(name) => Ok(Origin::Image(name.into())),
            _ => match oci_reference(name) {
                Ok(()) => Err(Stop::Needs(name.into())),
                Err(rule) => Err(at(line)(format!("the image {name:?} {rule}"))),
            },
        }
    }

    /// What the `from`s of a line stand for. One may name a stage by its number.
    fn origins(&mut self, index: usize, names: Vec<String>, line: usize) -> Result<Vec<Origin>, Stop> {
        let mut origins = Vec::new();
        for name in names {
            let name = self.globals.expand(&name).map_err(at(line))?;
            let stage = name.parse().ok().or_else(|| find_stage(self.file, &name));
            if stage.is_some_and(|other| other >= index) {
                return Err(at(line)(format!("the stage {name} must come before this one")));
            }
            origins.push(self.origin(&name, stage, line)?);
        }
        Ok(origins)
    }

    fn apply(&mut self, index: usize, state: &mut State, line: &Line) -> Result<(), Stop> {
        let applied = match &line.instruction {
            Instruction::Run(command) => {
                let origins = self.origins(index, run::origins(line), line.number)?;
                run::plan(state, line, command, &origins)
            }
            Instruction::Copy(transfer) => {
                let origins = self.origins(index, files::origins(line, transfer), line.number)?;
                files::plan(state, line, transfer, &origins)
            }
            Instruction::Workdir(folder) => state.enter(folder),
            Instruction::Arg(arguments) => self.declare(state, arguments),
            Instruction::Set(setting) => settings::apply(state, setting, &line.flags),
            Instruction::Unsupported(what) => Err(format!("{what} is not supported")),
        };
        applied.map_err(at(line.number))
    }
}
