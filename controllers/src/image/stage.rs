//! The parts of a build that take a Machine: what each runs, what it depends on, and what its log says.

use hearth_sandbox::build_job::{self, Job, Work};
use hearth_types::image::contents::Contents;
use hearth_types::image::{Git, ImageRef, SOURCE_FOLDER, Step};
use hearth_types::machine::{Files, Ingress, Isolation, Network, Resources, User, literal};
use hearth_types::{Digest, Duration, Image, ImageSpec, MachineSpec, Quantity, labels};
use kube::ResourceExt;
use serde_json::json;

const PACKAGES: &str = include_str!("scripts/packages.sh");
const GIT_TOOLS: &str = include_str!("scripts/git-tools.sh");
const CHECKOUT: &str = concat!(include_str!("scripts/checkout.sh"), include_str!("scripts/publish.sh"));
const RUN: &str = include_str!("scripts/run.sh");
const STEP: &str = include_str!("scripts/step.sh");
const COPY: &str = include_str!("scripts/copy.sh");
const GIT_KEYS: &str = "/run/git-keys";

#[derive(Clone, Copy)]
pub enum Stage<'a> {
    /// Has a host pull this image and say its digest. Nothing of it runs.
    Base(&'a str),
    Packages,
    /// Makes the image in which the checkout runs, and which is no part of the result.
    GitTools(&'a Git),
    Checkout(&'a Git),
    Run,
    /// The files of the Snapshot with this name, on its own image.
    Snapshot(&'a str),
    /// One that runs or copies, with its number and the user that earlier ones have set.
    Step(usize, &'a Step, &'a str),
    /// Has a host pull this image, and say its digest and how it asks to be run.
    Inspect(&'a str),
    /// A part of a Dockerfile, with its title.
    Job(&'a str, &'a Job),
}

fn uses_ssh(git: &Git) -> bool {
    git.url.split_once("://").is_none_or(|(scheme, _)| scheme == "ssh")
}

impl Stage<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Base(_) => "base",
            Self::Packages => "packages",
            Self::GitTools(_) => "git",
            Self::Checkout(_) => "source",
            Self::Run => "run",
            Self::Snapshot(_) => "snapshot",
            Self::Step(..) => "step",
            Self::Inspect(_) => "from",
            Self::Job(_, Job { work: Some(Work::Pick(_)), .. }) => "files",
            Self::Job(..) => "line",
        }
    }

    pub fn activity(self) -> String {
        match self {
            Self::Base(image) | Self::Inspect(image) => format!("getting the base {image}"),
            Self::Packages => "installing its packages".into(),
            Self::GitTools(_) => "installing Git".into(),
            Self::Checkout(git) => format!("fetching {}", git.url),
            Self::Run => "running its steps".into(),
            Self::Snapshot(name) => format!("reading the Snapshot {name}"),
            Self::Step(number, ..) => format!("running the step {number}"),
            Self::Job(..) => "running the steps of its Dockerfile".into(),
        }
    }

    /// What the host of its Machine stores.
    pub fn saves(self) -> Option<&'static str> {
        Some(match self {
            Self::Base(_) => return None,
            Self::Inspect(_) => labels::SAVES_CONFIG,
            Self::Checkout(_) => labels::SAVES_SOURCE,
            Self::Job(_, Job { work: Some(Work::Pick(_)), .. }) => labels::SAVES_PICKED,
            Self::Job(_, job) if !job.caches().is_empty() => labels::SAVES_BOTH,
            Self::Packages
            | Self::GitTools(_)
            | Self::Run
            | Self::Snapshot(_)
            | Self::Step(..)
            | Self::Job(..) => labels::SAVES_CHANGES,
        })
    }

    /// A hash of all that its result depends on. A release that changed it would build every Image again.
    pub fn key(self, image: &Image, input: &Contents) -> String {
        let spec = &image.spec;
        let setting = json!([spec.env, spec.isolation.unwrap_or_default()]);
        let own = match self {
            // A tag and a branch move, so what they meant to one Image says nothing to another.
            Self::Base(from) | Self::Inspect(from) => json!([from, spec.image_pull_secret, image.uid()]),
            Self::Checkout(git) if !git.is_commit() => json!([git, image.uid(), image.metadata.generation]),
            Self::Checkout(git) => json!(git),
            Self::Packages => json!([spec.packages, setting]),
            Self::GitTools(git) => json!([uses_ssh(git), setting]),
            Self::Run => json!([spec.run, setting]),
            Self::Snapshot(name) => json!([name, image.uid()]),
            Self::Step(_, step, _) => json!([step, setting]),
            Self::Job(_, job @ Job { work: Some(Work::Run(_)), .. }) => json!([job, setting]),
            Self::Job(_, job) => json!(job),
        };
        Digest::of(json!([self.name(), spec.rebuild, input, own]).to_string().as_bytes()).hex()[..32].into()
    }

    /// `input` is what it starts from, unless it is the first.
    pub fn machine(self, spec: &ImageSpec, input: Option<ImageRef>, is_on_host: bool) -> MachineSpec {
        let common = MachineSpec {
            user: Some(User::String("0:0".into())),
            grace_period: Some(Duration::from_secs(1)),
            network: Network { ingress: Some(Ingress::None), ..Default::default() },
            ..Default::default()
        };
        let script = |script: &str, arguments: &[String]| MachineSpec {
            image_ref: input.as_ref().map(ImageRef::to_string),
            isolation: spec.isolation,
            command: ["/bin/sh", "-c", script, self.name()].map(literal).into(),
            args: arguments.iter().map(|argument| literal(argument)).collect(),
            env: spec.env.clone(),
            resources: spec.resources(),
            ..common.clone()
        };
        let job = |title: &str, job: &Job| MachineSpec {
            isolation: spec.isolation,
            command: build_job::COMMAND.map(String::from).into(),
            args: vec![literal(title), literal(&json!(job).to_string())],
            working_dir: Some("/".into()),
            resources: spec.resources(),
            ..common.clone()
        };
        match self {
            Self::Inspect(image) => MachineSpec {
                image: Some(image.into()),
                image_pull_secret: spec.image_pull_secret.clone(),
                ..job(&format!("FROM {image}"), &Job::default())
            },
            Self::Job(title, own) => MachineSpec {
                image_ref: input.as_ref().map(ImageRef::to_string),
                env: if matches!(own.work, Some(Work::Run(_))) { spec.env.clone() } else { Vec::new() },
                // Files are picked anew after each edit, mostly to find that they are the same.
                ..job(if matches!(own.work, Some(Work::Pick(_))) { "" } else { title }, own)
            },
            // Its namespace may not be allowed containers. With the size of the other stages, it shares their template.
            Self::Base(image) if spec.isolation == Some(Isolation::MicroVM) => MachineSpec {
                image: Some(image.into()),
                image_pull_secret: spec.image_pull_secret.clone(),
                sandbox: true,
                isolation: spec.isolation,
                resources: spec.resources(),
                ..common
            },
            Self::Base(image) => MachineSpec {
                image: Some(image.into()),
                image_pull_secret: spec.image_pull_secret.clone(),
                sandbox: true,
                isolation: Some(Isolation::Container),
                resources: Resources {
                    cpu: Some(Quantity::from_millis(10)),
                    memory: Some(Quantity::from_bytes(32 << 20)),
                    disk: Some(Quantity::from_bytes(1 << 20)),
                    ..Default::default()
                },
                ..common
            },
            Self::Snapshot(name) => MachineSpec { snapshot_ref: Some(name.into()), ..Default::default() },
            Self::Step(number, step, current) => {
                let user = step.user.as_deref().unwrap_or(current);
                match &step.copy {
                    Some(copy) => {
                        let mode = copy.mode.as_deref().unwrap_or_default();
                        script(
                            COPY,
                            &[&*copy.from, &copy.to, user, mode, current, &number.to_string()]
                                .map(String::from),
                        )
                    }
                    None => MachineSpec {
                        user: Some(User::String(user.into())),
                        ..script(STEP, &[step.run.clone().unwrap_or_default(), number.to_string()])
                    },
                }
            }
            Self::Packages => script(PACKAGES, &spec.packages),
            Self::GitTools(git) => {
                script(&[GIT_TOOLS, PACKAGES].concat(), uses_ssh(git).then(|| "ssh".into()).as_slice())
            }
            Self::Checkout(git) => {
                let arguments = [
                    git.url.as_str(),
                    git.reference.as_deref().unwrap_or("HEAD"),
                    git.path.as_deref().unwrap_or("."),
                    GIT_KEYS,
                    if is_on_host { "" } else { PACKAGES },
                ];
                let keys = git.secret_ref.iter().map(|secret| Files {
                    path: GIT_KEYS.into(),
                    secret: Some(secret.name.clone()),
                    mode: Some(0o600),
                    ..Default::default()
                });
                MachineSpec {
                    files: keys.collect(),
                    working_dir: Some("/".into()),
                    ..script(CHECKOUT, &arguments.map(String::from))
                }
            }
            Self::Run => MachineSpec {
                working_dir: spec.source.as_ref().map(|_| SOURCE_FOLDER.into()),
                ..script(RUN, &spec.run)
            },
        }
    }

    /// The step that it had come to, by the end of its log.
    pub fn step(self, spec: &ImageSpec, lines: &[String]) -> String {
        let numbered = |line: &String| {
            let number: usize = line.split_once("==> run ")?.1.split_once(':')?.0.parse().ok()?;
            Some((number, spec.run.get(number.checked_sub(1)?)?))
        };
        match (self, lines.iter().rev().find_map(numbered)) {
            (Self::Run, Some((number, step))) => {
                format!("run {number} ({})", String::from_iter(step.chars().take(200)))
            }
            (Self::Step(number, step, _), _) => {
                let shown = step.run.as_deref().unwrap_or("copy");
                format!("{number} ({})", String::from_iter(shown.chars().take(200)))
            }
            (Self::Job(title, _), _) => title.into(),
            (Self::Inspect(image), _) => format!("FROM {image}"),
            _ => self.name().into(),
        }
    }
}

/// The keys under which an Image's cache has what was left in the cache mounts of `job`.
pub fn mount_keys(image: &Image, job: &Job) -> Vec<String> {
    let key = |name| {
        Digest::of(json!(["mount", image.spec.rebuild, name]).to_string().as_bytes()).hex()[..32].into()
    };
    job.caches().into_iter().map(key).collect()
}

/// The commit that a checkout's log ends with.
pub fn commit(lines: &[String]) -> Option<String> {
    let id = lines.last()?.strip_prefix("==> commit ")?;
    (id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.into())
}

/// Whether a line is the one that `run.sh` adds after a step has failed.
pub fn is_epilogue(line: &str) -> bool {
    line.starts_with("==> run ") && line.ends_with(": failed")
}
