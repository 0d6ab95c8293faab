//! Finds the objects under a folder of a commit, as `hearth apply -R` would. A folder with a kustomization or a chart is built instead.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use hearth_manifests::Origin;
use hearth_types::git_sync::Failure;
use hearth_types::manifest::{self, ManifestError};
use hearth_types::{Reason, limits, text};
use serde_json::Value;

use super::sops::{self, Keys, Plain};
use super::tree::{Tree, join};
use super::{Documents, chart, kustomize};
use crate::git_sync::trouble::{Trouble, failure, tidy};

/// The least that a map takes.
const MAP_BYTES: usize = 640;

/// `held` are the files from which objects have been applied.
pub async fn under(
    tree: &Tree,
    path: &str,
    held: HashSet<String>,
    lists: kustomize::Lists,
    release: &chart::Release,
) -> Result<Documents, Trouble> {
    let broken = |error| unreadable(path, error);
    let top = tree.resolve("", path.trim_start_matches('/')).map_err(broken)?;
    let (files, built) = survey(tree, &top);
    let mut names = Vec::new();
    let mut targets = Vec::new();
    let mut failures = Vec::new();
    for file in files {
        let origin = Origin { file, line: 1 };
        match tree.resolve("", &origin.file) {
            Ok(target) if tree.is_file(&target) => (names.push(origin.file), targets.push(target)).0,
            Ok(target) if tree.is_folder(&target) => {}
            Ok(target) => failures
                .push(failure(&origin, format_args!("it is a link to {target}, which does not exist"))),
            Err(error) => failures.push(failure(&origin, error)),
        }
    }
    for file in held.iter().filter(|file| file.starts_with(&join(&top, ""))) {
        let mut above =
            file.match_indices('/').map(|(at, _)| &file[..at]).filter(|folder| folder.len() > top.len());
        if let Some(folder) = above.find(|folder| tree.is_stand_in(folder)).filter(|_| !built.contains(&top))
        {
            let why = format!(
                "{folder} has become a link or a submodule, which is not read; its objects would be lost"
            );
            failures.push(failure(&Origin { file: file.clone(), line: 1 }, why));
        }
    }
    let contents = tree.read(&targets).await.map_err(broken)?;
    let mut found = Found { failures, ..Default::default() };
    let keys = tree.keys.clone();
    let parse = move || {
        names
            .iter()
            .zip(contents)
            .try_for_each(|(name, bytes)| found.add(read(name, &bytes, held.contains(&tidy(name)), &keys)))
            .map(|()| found)
    };
    let mut found = tokio::task::spawn_blocking(parse).await.map_err(|error| broken(error.into()))??;
    for (number, folder) in built.iter().enumerate() {
        let scratch = tree.scratch().join(number.to_string());
        found.add(match kustomize::file_in(tree, folder) {
            Some(_) => kustomize::build(tree, folder, &scratch, lists).await,
            None => chart::render(tree, folder, &scratch, release).await,
        })?;
    }
    Trouble::check(Reason::InvalidManifest, found.failures).map(|()| found.documents)
}

pub fn unreadable(path: &str, error: anyhow::Error) -> Trouble {
    Trouble::stalled(Reason::InvalidManifest, format!("cannot read the path {path:?}: {error:#}"))
}

/// What has been read so far. Through aliases, small files can stand for any amount.
#[derive(Default)]
struct Found {
    documents: Documents,
    failures: Vec<Failure>,
    weight: usize,
}

impl Found {
    fn add(&mut self, result: Result<Documents, Failure>) -> Result<(), Trouble> {
        match result {
            Ok(documents) => {
                self.weight += documents.iter().map(|(_, object)| weight(object)).sum::<usize>();
                self.documents.extend(documents);
            }
            Err(failure) => self.failures.push(failure),
        }
        if self.documents.len() > limits::SYNCED_OBJECTS {
            return Err(Trouble::too_large(format_args!("{} objects", limits::SYNCED_OBJECTS)));
        }
        if self.weight > limits::SYNCED_BYTES {
            return Err(Trouble::too_large(format_args!(
                "{} MiB of objects in memory",
                limits::SYNCED_BYTES >> 20
            )));
        }
        Ok(())
    }
}

/// About how much memory a value takes.
fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => {
                MAP_BYTES + fields.iter().map(|(key, value)| key.len() + weight(value)).sum::<usize>()
            }
            _ => 0,
        }
}

/// The files to read, and the folders to build.
fn survey(tree: &Tree, top: &str) -> (Vec<String>, BTreeSet<String>) {
    let mut files = Vec::from_iter(tree.is_file(top).then(|| top.to_owned()));
    let mut built = BTreeSet::new();
    // Editors and forges keep files with the same extensions under hidden names.
    for path in tree.under(top).filter(|path| !path[top.len()..].split('/').any(|name| name.starts_with('.')))
    {
        let deeper =
            path.match_indices('/').map(|(at, _)| &path[..at]).filter(|folder| folder.len() > top.len());
        match [top]
            .into_iter()
            .chain(deeper)
            .find(|folder| kustomize::file_in(tree, folder).is_some() || chart::is_in(tree, folder))
        {
            Some(folder) => drop(built.insert(folder.into())),
            None if manifest::has_extension(Path::new(path)) => files.push(path.into()),
            None => {}
        }
    }
    (files, built)
}

/// Passing over a file that `has_held` objects would prune them, so that is done only if it is empty.
fn read(file: &str, bytes: &[u8], has_held: bool, keys: &Keys) -> Result<Documents, Failure> {
    let origin = |line| Origin { file: file.into(), line };
    let refuse = |ManifestError { line, cause }| failure(&origin(line), cause);
    let contents = match manifest::read(bytes) {
        // Many programs allow comments in their JSON.
        Err(_)
            if !has_held && file.ends_with(".json") && !text::decode(bytes).text.contains("apiVersion") =>
        {
            return Ok(Vec::new());
        }
        contents => contents.map_err(refuse)?,
    };
    if !has_held && !contents.values.iter().any(|(_, value)| is_meant_for_us(value)) {
        return Ok(Vec::new());
    }
    let mut values = contents.strict().map_err(refuse)?;
    if values.iter().any(|(_, value)| value["sops"].is_object())
        && let Some(Plain::Documents(plain)) =
            sops::open(file, bytes, keys).map_err(|error| failure(&origin(1), error))?
    {
        values = plain;
    }
    let documents = manifest::objects(values).map_err(refuse)?;
    Ok(documents.into_iter().map(|document| (origin(document.line), document.object)).collect())
}

/// A manifest with one of these fields missing or misspelt still counts. The settings of other tools lack more.
fn is_meant_for_us(value: &Value) -> bool {
    let has = |field: &str| value.get(field).is_some();
    let is_served = value["apiVersion"]
        .as_str()
        .is_some_and(|version| version == "v1" || version.starts_with(hearth_types::GROUP));
    match (has("apiVersion"), has("kind"), has("metadata") || has("items")) {
        (true, true, false) => is_served,
        (version, kind, metadata) => metadata && (version || kind),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_cannot_add_up_over_files() {
        let text =
            format!("apiVersion: v1\nkind: Secret\na: &a {}\nb: [{}]", "x".repeat(1000), "*a,".repeat(2000));
        let mut found = Found::default();
        let refusal =
            (0..1000).find_map(|_| found.add(read("a.yaml", text.as_bytes(), false, &Keys::default())).err());
        assert_eq!((refusal.unwrap().outcome.reason, found.failures), (Reason::TooLarge, vec![]));
    }

    #[test]
    fn only_what_cannot_be_a_manifest_is_passed_over() {
        let count = |file, text: &str, has_held| {
            read(file, text.as_bytes(), has_held, &Keys::default())
                .map(|found| found.len())
                .map_err(|failure| failure.line)
        };
        for text in [
            "",
            "services: {}",
            "- a",
            "a: 1\na: 2",
            "apiVersion: v2\nname: chart",
            "apiVersion: skaffold/v4\nkind: Config",
        ] {
            assert_eq!(count("a.yaml", text, false), Ok(0), "{text}");
        }
        for text in ["a: [", "apiversion: v1\nkind: Secret\nmetadata: {}", "apiVersion: v1\nmetadata: {}"] {
            assert!(count("a.yaml", text, false).is_err(), "{text}");
        }
        assert_eq!(count("a.yaml", "apiVersion: v1\nkind: Secret\n---\nstray", false), Err(4));
        assert_eq!(count("a.yaml", "apiVersion: v1\nkind: Secret\ndata: {}\ndata: {}", false), Err(4));
        assert_eq!([count("a.yaml", "oops", true), count("a.yaml", "# gone", true)], [Err(1), Ok(0)]);
        assert_eq!(count("tsconfig.json", "{ // a: b: c\n\"a\": [1,,] }", false), Ok(0));
        assert!(count("app.json", "{\"apiVersion\": ", false).is_err());
        let wide = Vec::from_iter("\u{feff}{\"apiVersion\": ".encode_utf16().flat_map(u16::to_le_bytes));
        assert!(read("app.json", &wide, false, &Keys::default()).is_err());
    }
}
