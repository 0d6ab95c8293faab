//! Which Dockerfile, if any, gives a service its image.

use std::path::PathBuf;

use super::service::Service;
use crate::error::Result;
use crate::files::Kind;
use crate::plan::Build;
use crate::project::entries;

/// It is named after the first service that has the same `build`. A service also runs what another builds under the name
/// of its `image`.
pub fn of(service: &Service<'_>) -> Result<Option<Build>> {
    let image = |service: &Service<'_>| {
        service.text("image").map(|image| image.trim_end_matches(":latest").to_owned())
    };
    let builds_its_image = |other: &Service<'_>| {
        other.has("build")
            && image(service) == image(other).or(Some(format!("{}-{}", service.project.name, other.name)))
    };
    let builder = if service.has("build") { Some(*service) } else { service.all().find(builds_its_image) };
    let Some(builder) = builder else { return Ok(None) };
    let first = service.all().find(|other| other.get("build") == builder.get("build")).unwrap_or(builder);

    let context = PathBuf::from(first.text("build.context").unwrap_or_default());
    if !context.is_absolute() {
        return Err(first.refuse("build.context", "it must be a folder, and no URL"));
    }
    let kind = |path: &PathBuf| {
        service
            .files
            .entry(path)
            .map(|found| found.map(|found| found.kind))
            .map_err(|error| first.refuse("build", error))
    };
    let shown = |path: &PathBuf| crate::files::relative(&service.project.folder, path);
    if kind(&context)? != Some(Kind::Folder) {
        return Err(first.refuse("build.context", format_args!("there is no folder {}", shown(&context))));
    }
    let inline = first.text("build.dockerfile_inline").map(String::from);
    let dockerfile = crate::files::join(&context, first.text("build.dockerfile").unwrap_or("Dockerfile"));
    if inline.is_none() && kind(&dockerfile)? != Some(Kind::File) {
        return Err(first.refuse("build.dockerfile", format_args!("there is no file {}", shown(&dockerfile))));
    }
    let args = entries(first.get("build.args"))
        .map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().to_owned()));
    Ok(Some(Build {
        name: first.object_name(),
        dockerfile: crate::files::relative(&context, &dockerfile),
        context,
        inline,
        target: first.text("build.target").map(String::from),
        args: args.collect(),
        ignores_cache: first.has("build.no_cache"),
        service: first.name.into(),
        place: first.refuse("build", "it"),
    }))
}
