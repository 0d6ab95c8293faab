//! Builds the Dockerfiles of a project into Images.

use anyhow::{Context, Result, bail};
use hearth_compose::{Build, marks};
use hearth_types::Image;
use hearth_types::image::ImageRef;
use kube::ResourceExt;

use super::stack::Stack;
use crate::images::dockerfile::{self, Builder, Recipe};
use crate::output::Coded;

/// The last build, if there has been one.
pub async fn latest(stack: &Stack, build: &Build) -> Result<Option<ImageRef>> {
    let Some(image) = stack.api::<Image>().get_opt(&build.name).await? else { return Ok(None) };
    if image.labels().get(marks::PROJECT) != Some(&marks::label(&stack.project)) {
        bail!(Coded(
            "already_exists",
            format!("{} needs the Image {}, which is not this project's", build.place, build.name)
        ));
    }
    Ok(image.pinned().ok())
}

pub async fn run(stack: &Stack, build: &Build) -> Result<ImageRef> {
    let work = async {
        let inline = tempfile::NamedTempFile::new()?;
        let mut file = build.context.join(&build.dockerfile);
        if let Some(text) = &build.inline {
            std::fs::write(&inline, text)?;
            file = inline.path().into();
        }
        let recipe = Recipe {
            context: build.context.clone(),
            file,
            target: build.target.clone(),
            args: build.args.clone(),
            is_fresh: build.ignores_cache,
            builder: Builder::choose(None)?,
        };
        let mark = |image: &mut Image| {
            image.labels_mut().insert(marks::PROJECT.into(), marks::label(&stack.project));
            image.labels_mut().insert(marks::SERVICE.into(), marks::label(&build.service));
        };
        dockerfile::build(&stack.cluster, &build.name, &recipe, mark).await
    };
    work.await.with_context(|| format!("{} is not built", build.place))
}
