//! Has helm render a folder that has a `Chart.yaml`.
//!
//! The charts that it depends on are fetched here, from judged addresses. helm itself gets no links and no sockets.

mod fetch;
mod index;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hearth_manifests::Origin;
use hearth_registry::Judge;
use hearth_types::git_sync::Failure;
use hearth_types::manifest;
use serde::Deserialize;
use serde_json::Value;

use super::tree::{Tree, join};
use super::{Documents, program};
use crate::git_sync::hooks;
use crate::git_sync::trouble::failure;

const CHART: &str = "Chart.yaml";
const LOCK: &str = "Chart.lock";
const KUBERNETES_VERSION: &str = "1.34.0";
/// With those that its own depend on.
const MOST_DEPENDENCIES: usize = 64;

/// What a chart is installed as.
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub judge: Judge,
}

#[derive(Default, Deserialize)]
struct Dependencies {
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    #[serde(default)]
    version: String,
    #[serde(default)]
    repository: String,
}

pub fn is_in(tree: &Tree, folder: &str) -> bool {
    tree.resolve(folder, CHART).is_ok_and(|found| tree.is_file(&found))
}

pub fn has_caused(failure: &Failure) -> bool {
    failure.file.ends_with(CHART)
}

pub async fn render(
    tree: &Tree,
    folder: &str,
    scratch: &Path,
    release: &Release,
) -> Result<Documents, Failure> {
    let origin = Origin { file: join(folder, CHART), line: 1 };
    let rendered = async {
        let chart = scratch.join("chart");
        stage(tree, folder, &chart, &release.judge).await?;
        let objects = template(&chart, release).await?;
        // Or each commit would change the password of a database that still has the old one.
        let again = template(&chart, release).await?;
        if let Some((object, _)) = objects.iter().zip(&again).find(|(first, second)| first != second) {
            let kind = object["kind"].as_str().unwrap_or_default();
            let name = &object["metadata"]["name"];
            bail!(
                "the chart makes the {kind} {name} differently each time; give it its passwords and certificates as values"
            );
        }
        Ok(objects.into_iter().filter_map(hooks::adapt).map(|object| (origin.clone(), object)).collect())
    };
    rendered.await.map_err(|error| failure(&origin, format_args!("{error:#}")))
}

/// Writes the chart to `place`, with those that it depends on.
async fn stage(tree: &Tree, top: &str, place: &Path, judge: &Judge) -> Result<()> {
    let mut pending: Vec<(String, PathBuf)> = vec![(top.into(), place.into())];
    let mut count = 0;
    while let Some((folder, place)) = pending.pop() {
        copy(tree, &folder, &place).await?;
        let locked = dependencies(&place.join(LOCK))?;
        for dependency in dependencies(&place.join(CHART))? {
            count += 1;
            ensure!(count <= MOST_DEPENDENCIES, "it depends on more than {MOST_DEPENDENCIES} charts");
            let Dependency { name, repository, .. } = &dependency;
            ensure!(is_plain(name), "{name:?} is not the name of a chart");
            let charts = place.join("charts");
            if repository.is_empty() || charts.join(name).exists() {
                continue;
            }
            if let Some(path) = repository.strip_prefix("file://") {
                let found = tree.resolve(&folder, path).with_context(|| repository.clone())?;
                ensure!(is_in(tree, &found), "{repository} has no {CHART}");
                pending.push((found, charts.join(name)));
                continue;
            }
            let version = exact_version(&dependency, &locked)?;
            let archive = charts.join(format!("{name}-{version}.tgz"));
            if !archive.exists() {
                let bytes = fetch::archive(repository, name, version, judge).await;
                fs::create_dir_all(&charts)?;
                fs::write(
                    archive,
                    bytes.with_context(|| format!("cannot fetch the chart {name} {version}"))?,
                )?;
            }
        }
    }
    Ok(())
}

async fn copy(tree: &Tree, folder: &str, place: &Path) -> Result<()> {
    let mut names = Vec::new();
    let mut targets = Vec::new();
    for path in tree.under(folder) {
        let target = tree.resolve("", path).with_context(|| path.to_owned())?;
        ensure!(tree.is_file(&target), "{path} is a link to what is not a file");
        names.push(place.join(&path[join(folder, "").len()..]));
        targets.push(target);
    }
    for (name, bytes) in names.into_iter().zip(tree.read(&targets).await?) {
        fs::create_dir_all(name.parent().unwrap_or(place))?;
        fs::write(name, bytes)?;
    }
    Ok(())
}

fn dependencies(file: &Path) -> Result<Vec<Dependency>> {
    let Ok(bytes) = fs::read(file) else { return Ok(Vec::new()) };
    let mut values = manifest::values(&bytes)?.into_iter().map(|(_, value)| value);
    let Some(fields) = values.find(Value::is_object) else { return Ok(Vec::new()) };
    let listed = Dependencies::deserialize(fields).context("cannot read its dependencies")?;
    Ok(listed.dependencies.unwrap_or_default())
}

fn is_plain(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && word.chars().all(|each| each.is_ascii_alphanumeric() || "-_.+".contains(each))
}

/// A commit must always mean the same objects, so a range is never looked up.
fn exact_version<'a>(dependency: &'a Dependency, locked: &'a [Dependency]) -> Result<&'a str> {
    let is_exact = |version: &&String| {
        let numbers = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default().split('.');
        is_plain(version) && numbers.map(|number| number.parse::<u64>().is_ok()).eq([true; 3])
    };
    let in_lock = locked.iter().filter(|each| each.name == dependency.name).map(|each| &each.version);
    let found = [&dependency.version].into_iter().chain(in_lock).find(is_exact);
    let Dependency { name, version, .. } = dependency;
    Ok(found.with_context(|| {
        format!("the version {version:?} of {name} is a range; name one version, or commit {LOCK}")
    })?)
}

async fn template(chart: &Path, release: &Release) -> Result<Vec<Value>> {
    let helm = program::find("helm").context("the server has no `helm`; install it there")?;
    let mut command = program::without_network(&helm)?;
    command.args(["template", &release.name]).arg(chart).args(["--namespace", &release.namespace]);
    // A schema of values can refer to any file of the server's.
    command.args([
        "--kube-version",
        KUBERNETES_VERSION,
        "--include-crds",
        "--skip-tests",
        "--skip-schema-validation",
    ]);
    let printed = program::run(command.env("HOME", chart.with_file_name("home")), b"").await;
    let printed = printed.map_err(|error| anyhow!("helm: {error}"))?;
    Ok(manifest::parse(&printed)?.into_iter().map(|document| document.object).collect())
}
