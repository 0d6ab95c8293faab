//! The Image and the App of a deploy, from its flags, its folder and what is stored.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail};

use hearth_types::image::{BuildFile, Git, SecretRef, Source};
use hearth_types::machine::{EnvVar, HOST_IMAGE, literal};
use hearth_types::validation::Problems;
use hearth_types::{App, Digest, Duration, Image, labels, name};
use kube::{Resource, ResourceExt};

use super::Deploy;
use crate::output::{Coded, usage};

const DEFAULT_PORT: u16 = 8080;
const DEFAULT_DEADLINE_SECONDS: u64 = 60;

pub struct Project {
    pub name: String,
    pub file: BuildFile,
    pub source: Option<Source>,
    /// In place of all else: the image that its Dockerfile gave.
    pub archive: Option<Digest>,
    /// The variables that the last deploy built with.
    pub build_env: Vec<EnvVar>,
    /// No flag has put a Dockerfile aside, so a later deploy may build one.
    pub takes_dockerfile: bool,
    /// The last deploy was not of a Dockerfile, so the App's command was meant for another image.
    pub is_first_dockerfile: bool,
}

/// A variable to set or, with no value, to remove.
#[derive(Clone)]
pub struct Variable(String, Option<String>);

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
    fn apply(&self, env: &mut Vec<EnvVar>) {
        let Self(name, value) = self;
        let Some(value) = value else { return env.retain(|variable| variable.name != *name) };
        let new = EnvVar { name: name.clone(), value: Some(literal(value)), value_from: None };
        match env.iter_mut().rfind(|variable| variable.name == *name) {
            Some(old) => *old = new,
            None => env.push(new),
        }
    }
}

fn set<T: Clone>(field: &mut Option<T>, flag: &Option<T>) {
    *field = flag.clone().or(field.take());
}

pub fn name_for(folder: &Path) -> Result<String> {
    let given = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let unfit = || usage(format_args!("{given:?} does not make a name for an App; give one with --name"));
    // Without its other letters, it might be the name of another folder's App.
    if !given.is_ascii() {
        return Err(unfit());
    }
    let words = given.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("-");
    name::dns_label(&name).map_err(|_| unfit())?;
    Ok(name)
}

impl Deploy {
    /// With no --git, the one that the stored Image has.
    pub(super) fn repository(&self, stored: Option<&Source>) -> Option<Git> {
        let Some(url) = self.git.clone() else { return stored?.git.clone().filter(|_| !self.no_git) };
        let secret_ref = self.git_secret.clone().map(|name| SecretRef { name });
        Some(Git { url, reference: self.git_ref.clone(), path: self.git_path.clone(), secret_ref })
    }

    /// The flags for a Dockerfile's builder.
    pub(super) fn builder_flags(&self, project: &Project) -> Vec<String> {
        let mut env = project.build_env.clone();
        for variable in &self.build_env {
            variable.apply(&mut env);
        }
        let mut flags = Vec::new();
        for EnvVar { name, value, .. } in env {
            if let Some(value) = value {
                flags.push(format!("--build-arg={name}={}", value.replace("$$", "$")));
            }
        }
        if self.rebuild {
            flags.push("--no-cache".into());
        }
        flags
    }

    pub(super) fn image(&self, project: &Project, stored: Option<Image>, app: Option<&App>) -> Image {
        let mut image = stored.unwrap_or_else(|| Image::new(&project.name, Default::default()));
        let attempt = image.next_attempt();
        let is_on_branch = image.status.is_some()
            && project
                .source
                .as_ref()
                .and_then(|source| source.git.as_ref())
                .is_some_and(|git| !git.is_commit());
        image.labels_mut().insert(labels::APP.into(), project.name.clone());
        if project.takes_dockerfile && project.source.as_ref().is_some_and(|source| source.blob.is_some()) {
            image.annotations_mut().insert(labels::TAKES_DOCKERFILE.into(), "true".into());
        } else if let Some(annotations) = &mut image.metadata.annotations {
            annotations.remove(labels::TAKES_DOCKERFILE);
        }
        image.metadata.owner_references = app.and_then(|app| app.owner_ref(&())).map(|owner| vec![owner]);

        let spec = &mut image.spec;
        let BuildFile { base, packages, run, start } = project.file.clone();
        spec.source = project.source.clone();
        spec.archive = project.archive.clone();
        spec.packages = packages;
        spec.run = run;
        spec.start = start;
        match self.image.clone().or(base) {
            _ if spec.archive.is_some() => (spec.from, spec.from_ref) = (None, None),
            // The checks say what is wrong with it.
            Some(base) => {
                spec.set_base(&base).unwrap_or_else(|_| (spec.from, spec.from_ref) = (Some(base), None))
            }
            None if spec.from_ref.is_none() => drop(spec.from.get_or_insert(HOST_IMAGE.into())),
            None => {}
        }
        spec.isolation =
            self.isolation.or(app.map_or(spec.isolation, |app| app.spec.template.spec.isolation));
        set(&mut spec.deadline, &self.build_deadline);
        set(&mut spec.image_pull_secret, &self.image_pull_secret);
        for variable in &self.build_env {
            variable.apply(&mut spec.env);
        }
        spec.attempt = attempt.wrapping_add(is_on_branch.into());
        spec.rebuild = spec.rebuild.wrapping_add(self.rebuild.into());
        image
    }

    pub(super) fn app(&self, project: &Project, stored: Option<App>, image_ref: String) -> App {
        let mut app = stored.unwrap_or_else(|| {
            let mut app = App::new(&project.name, Default::default());
            app.spec.expose = Some(Default::default());
            app.spec.rollout.deadline = Some(Duration::from_secs(DEFAULT_DEADLINE_SECONDS));
            app
        });
        set(&mut app.spec.replicas, &self.replicas.map(i32::from));
        set(&mut app.spec.suspend_after_idle, &self.suspend_after_idle);
        set(&mut app.spec.rollout.deadline, &self.deadline);

        let spec = &mut app.spec.template.spec;
        spec.image = None;
        spec.snapshot_ref = None;
        spec.image_ref = Some(image_ref);
        if !self.command.is_empty() || project.file.start.is_some() || project.is_first_dockerfile {
            spec.command = self.command.iter().map(|word| literal(word)).collect();
            spec.args = Vec::new();
        }
        set(&mut spec.isolation, &self.isolation);
        set(&mut spec.resources.cpu, &self.cpu);
        set(&mut spec.resources.memory, &self.memory);
        // An App that serves nothing, such as a worker, is left without a port.
        set(&mut spec.port, &self.port);
        spec.port = spec.port.or(app.spec.expose.as_ref().map(|_| DEFAULT_PORT));
        let port = spec.port.map(|port| Variable("PORT".into(), Some(port.to_string())));
        for variable in port.iter().chain(&self.env) {
            variable.apply(&mut spec.env);
        }
        app
    }
}

pub fn require_command(image: &Image, app: &App, base_has_one: bool) -> Result<()> {
    if !base_has_one && image.spec.start.is_none() && app.spec.template.spec.command.is_empty() {
        return Err(usage(
            "nothing says how to start the app: give its command after --, or as `start` in a build file, which `hearth init` writes",
        ));
    }
    Ok(())
}

/// What the server would check, for a run that asks none.
pub fn validate(image: &Image, app: &App) -> Result<()> {
    let mut problems = Problems::default();
    problems.within("Image.spec", |problems| image.spec.validate(problems));
    problems.within("App.spec", |problems| app.spec.validate(problems));
    if let Err(problems) = problems.into_result() {
        bail!(Coded("invalid", Vec::from_iter(problems.iter().map(ToString::to_string)).join("; ")));
    }
    require_command(image, app, image.spec.from.as_deref() != Some(HOST_IMAGE))
}
