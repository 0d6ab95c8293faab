//! One pass over the build of a Dockerfile: read it, plan all of it, and then find each step in the cache or wait for it.
//!
//! A `COPY` takes two Machines. The first packs the files that it names, and the second puts them in place. The cache
//! key of the second has only the digest of those files, so a change to any other file leaves it and later steps cached.

mod context;
mod files;
mod heredoc;
mod plan;
mod run;
mod settings;
mod state;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;

use hearth_sandbox::build_job::{Job, Work};
use hearth_types::image::Dockerfile;
use hearth_types::image::contents::{Contents, Execution, Form};

use self::context::Context;
use self::plan::{Plan, Stop};
use self::state::{Origin, Step};
use super::build::{Build, Halt, unusable};
use super::stage::Stage;

/// The files of all that a step can start from, or copy from.
struct Sources {
    context: Context,
    images: BTreeMap<String, Contents>,
    stages: BTreeMap<usize, Contents>,
}

impl Sources {
    fn files_of(&self, origin: &Origin) -> Contents {
        let found = match origin {
            Origin::Scratch => None,
            Origin::Context => Some(&self.context.files),
            Origin::Image(name) => self.images.get(name),
            Origin::Stage(index) => self.stages.get(index),
        };
        Contents { config: Execution::default(), ..found.cloned().unwrap_or_default() }
    }
}

pub async fn advance(build: &mut Build<'_>, dockerfile: &Dockerfile) -> Result<(), Halt> {
    let context = Context::fetch(build, dockerfile).await?;
    let text = context.read(build, dockerfile).await?;
    let mut sources = Sources { context, images: BTreeMap::new(), stages: BTreeMap::new() };
    let plan = make_plan(build, dockerfile, &text, &mut sources.images).await?;

    // A stage names only earlier ones.
    for (index, stage) in &plan.stages {
        let mut contents = sources.files_of(&stage.base);
        for step in &stage.steps {
            let title = format!("{}:{} {}", dockerfile.path(), step.line, step.shown);
            contents = take(build, &title, step, contents, &sources).await?;
        }
        sources.stages.insert(*index, contents);
    }
    let mut contents = sources.files_of(&Origin::Stage(plan.target));
    if contents.base.is_none() && contents.layers.is_empty() {
        return Err(unusable(format!("{} adds no file to scratch", dockerfile.path())));
    }
    contents.config = plan.config;
    build.finish(contents, sources.context.commit).await?;
    build.status.notes =
        plan.unused_args.iter().map(|name| format!("no ARG of the build is called {name}")).collect();
    Ok(())
}

/// What an instruction means depends on the variables of its base, so each base is looked at on the way.
async fn make_plan(
    build: &mut Build<'_>,
    dockerfile: &Dockerfile,
    text: &[u8],
    images: &mut BTreeMap<String, Contents>,
) -> Result<Plan, Halt> {
    let path = dockerfile.path();
    let file = syntax::parse(text).map_err(|fault| unusable(format!("{path}, {fault}")))?;
    loop {
        match plan::plan(&file, dockerfile, images) {
            Ok(plan) => return Ok(plan),
            Err(Stop::Fault(fault)) => return Err(unusable(format!("{path}, {fault}"))),
            Err(Stop::NoTarget(name)) => return Err(unusable(format!("{path} has no stage called {name}"))),
            Err(Stop::Needs(image)) => {
                let (contents, _) = build.stage(Stage::Inspect(&image), Contents::default()).await?;
                images.insert(image, contents);
            }
        }
    }
}

/// Gives `contents` with the layer of `step`.
async fn take(
    build: &mut Build<'_>,
    title: &str,
    step: &Step,
    mut contents: Contents,
    sources: &Sources,
) -> Result<Contents, Halt> {
    for (origin, pick) in &step.picks {
        let pick = if *origin == Origin::Context { sources.context.narrow(pick) } else { pick.clone() };
        let job = Job { work: Some(Work::Pick(pick)), ..Default::default() };
        contents.layers.extend(build.job(title, &job, sources.files_of(origin)).await?.layers);
    }
    contents.config.env = Some(step.env.clone());
    let mut result = build.job(title, &step.job, contents).await?;
    result.layers.retain(|layer| layer.form != Form::Staged);
    result.config = Execution::default();
    Ok(result)
}
