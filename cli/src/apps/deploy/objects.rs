//! The Image and the App of a deploy, from its flags, its folder and what is stored.

use std::path::Path;

use anyhow::{Result, bail};
use hearth_types::image::contents::Declarations;
use hearth_types::image::{BuildFile, Dockerfile, Source};
use hearth_types::machine::{HOST_IMAGE, Isolation, literal};
use hearth_types::validation::Problems;
use hearth_types::{App, Digest, Duration, Image, ImageSpec, labels, name};
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::env_file;
use super::flags::{Deploy, Variable};
use super::origin::{Origin, Project};
use crate::output::{Coded, usage};

const DEFAULT_DEADLINE_SECONDS: u64 = 60;
/// What Git runs in for a Dockerfile, where `host` cannot be had.
const MICROVM_GIT_BASE: &str = "debian:12-slim";

/// What an Image has of the things on this computer.
pub struct Upload {
    pub digest: Option<Digest>,
    pub dockerfile: String,
}

/// What an App is made of, beside the flags.
#[derive(Default)]
pub struct Parts {
    pub image_ref: String,
    /// What the image's Dockerfile says.
    pub declared: Declarations,
    /// The Secret with the values of --env-file.
    pub env_secret: Option<String>,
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

fn annotate(image: &mut Image, key: &str, value: Option<String>) {
    if let Some(value) = value {
        image.annotations_mut().insert(key.into(), value);
    } else if let Some(annotations) = &mut image.metadata.annotations {
        annotations.remove(key);
    }
}

impl Deploy {
    pub(super) fn image(
        &self,
        project: &Project,
        upload: &Upload,
        stored: Option<Image>,
        app: Option<&App>,
    ) -> Image {
        let mut image = stored.unwrap_or_else(|| Image::new(&project.name, Default::default()));
        image.spec.attempt = image.next_attempt();
        self.adjust_image(project, &mut image, app);
        let spec = &mut image.spec;
        match &project.origin {
            Origin::Dockerfile(recipe) => recipe.describe(spec, &upload.dockerfile, upload.digest.clone()),
            Origin::Folder(_) => {
                self.describe(spec, project, Source { blob: upload.digest.clone(), git: None }, None)
            }
            Origin::Repository(git, dockerfile) => {
                self.describe(
                    spec,
                    project,
                    Source { git: Some(git.clone()), blob: None },
                    dockerfile.clone(),
                );
                let is_on_branch = image.status.is_some() && !git.is_commit();
                spec.attempt = spec.attempt.wrapping_add(is_on_branch.into());
            }
        }
        image
    }

    /// Sets all but what it is built from.
    pub(super) fn adjust_image(&self, project: &Project, image: &mut Image, app: Option<&App>) {
        image.labels_mut().insert(labels::APP.into(), project.name.clone());
        let takes_dockerfile = project.takes_dockerfile && matches!(project.origin, Origin::Folder(_));
        annotate(image, labels::TAKES_DOCKERFILE, takes_dockerfile.then(|| "true".into()));
        let has_named = project.named != Dockerfile::default();
        annotate(image, labels::DOCKERFILE, has_named.then(|| json!(project.named).to_string()));
        image.metadata.owner_references = app.and_then(|app| app.owner_ref(&())).map(|owner| vec![owner]);

        let spec = &mut image.spec;
        spec.isolation =
            self.isolation.or(app.map_or(spec.isolation, |app| app.spec.template.spec.isolation));
        set(&mut spec.deadline, &self.build_deadline);
        set(&mut spec.image_pull_secret, &self.image_pull_secret);
        spec.env = project.build_env.clone();
    }

    fn describe(
        &self,
        spec: &mut ImageSpec,
        project: &Project,
        source: Source,
        dockerfile: Option<Dockerfile>,
    ) {
        // `from` means another thing with a Dockerfile than without.
        if spec.dockerfile.is_some() != dockerfile.is_some() {
            spec.from = None;
            spec.from_ref = None;
        }
        let BuildFile { base, packages, run, start } = project.file.clone();
        spec.source = Some(source);
        spec.dockerfile = dockerfile;
        spec.archive = None;
        spec.packages = packages;
        spec.run = run;
        spec.start = start;
        spec.rebuild = spec.rebuild.wrapping_add(self.rebuild.into());
        if let Some(base) = self.image.clone().or(base) {
            // The checks say what is wrong with it.
            spec.set_base(&base).unwrap_or_else(|_| (spec.from, spec.from_ref) = (Some(base), None));
        } else if spec.from_ref.is_none() && spec.dockerfile.is_none() {
            spec.from.get_or_insert(HOST_IMAGE.into());
        } else if spec.from_ref.is_none() && spec.isolation == Some(Isolation::MicroVM) {
            spec.from.get_or_insert(MICROVM_GIT_BASE.into());
        }
    }

    pub(super) fn app(&self, project: &Project, stored: Option<App>, parts: &Parts) -> App {
        let is_new = stored.is_none();
        let mut app = stored.unwrap_or_else(|| {
            let mut app = App::new(&project.name, Default::default());
            app.spec.rollout.deadline = Some(Duration::from_secs(DEFAULT_DEADLINE_SECONDS));
            app
        });
        set(&mut app.spec.replicas, &self.replicas.map(i32::from));
        set(&mut app.spec.suspend_after_idle, &self.suspend_after_idle);
        set(&mut app.spec.rollout.deadline, &self.deadline);
        match self.release.as_deref() {
            Some("") => app.spec.release = None,
            Some(line) => {
                app.spec.release.get_or_insert_default().command =
                    vec!["/bin/sh".into(), "-c".into(), literal(line)];
            }
            None => {}
        }

        let spec = &mut app.spec.template.spec;
        spec.image = None;
        spec.snapshot_ref = None;
        spec.image_ref = Some(parts.image_ref.clone());
        if !self.command.is_empty() || project.file.start.is_some() || project.is_first_dockerfile {
            spec.command = self.command.iter().map(|word| literal(word)).collect();
            spec.args = Vec::new();
        }
        set(&mut spec.isolation, &self.isolation);
        set(&mut spec.resources.cpu, &self.cpu);
        set(&mut spec.resources.memory, &self.memory);
        let had_port = spec.port.is_some();
        self.serving.apply(&mut app, is_new, &parts.declared);

        let spec = &mut app.spec.template.spec;
        if had_port || spec.port.is_some() {
            Variable("PORT".into(), spec.port.map(|port| port.to_string())).apply(&mut spec.env);
        }
        for variable in &self.env {
            variable.apply(&mut spec.env);
        }
        if self.no_env_file || parts.env_secret.is_some() {
            env_file::attach(spec, &project.name, parts.env_secret.as_deref());
        }
        for secret in &self.secret {
            secret.apply(spec);
        }
        for volume in &self.volume {
            volume.apply(spec);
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
