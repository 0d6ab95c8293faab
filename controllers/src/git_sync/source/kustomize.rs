//! Runs kustomize on one folder of a commit, and keeps it to the repository.
//!
//! It reads files only under a kustomization's own folder, but follows other folders and URLs anywhere. So each
//! kustomization is checked here first, and given to it as JSON, which it cannot read otherwise than we did. It gets no
//! links, no other programs and no sockets.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hearth_manifests::Origin;
use hearth_types::git_sync::{Failure, kustomize_schema};
use hearth_types::manifest::{self, Document};
use serde_json::{Map, Value, json};
use tokio::process::Command;

use super::tree::{Tree, join};
use super::{Documents, program, sops};
use crate::git_sync::trouble::failure;

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The fields whose items may be folders.
const INCLUDES: [&str; 6] = ["resources", "bases", "components", "generators", "transformers", "validators"];
const MOST_FOLDERS: usize = 1000;
const ORIGINS: &str = "originAnnotations";
const ORIGIN: &str = "config.kubernetes.io/origin";

const SCHEMA_FILE: &str = ".hearth-schema.json";

/// What a patch does with `env` and the other lists whose items have keys.
#[derive(Clone, Copy, PartialEq)]
pub enum Lists {
    Merged,
    /// As in the first release. A commit that it applied keeps its meaning, so that an upgrade rolls nothing.
    Replaced,
}

/// The kustomization that a folder has.
pub fn file_in(tree: &Tree, folder: &str) -> Option<String> {
    let is_there = |name: &&str| tree.resolve(folder, name).is_ok_and(|found| tree.is_file(&found));
    NAMES.into_iter().find(is_there).map(|name| join(folder, name))
}

/// What kustomize is given, by path.
#[derive(Default)]
struct Stage {
    kustomizations: BTreeMap<String, Map<String, Value>>,
    /// With the path that each resolves to.
    files: BTreeMap<String, String>,
}

pub async fn build(tree: &Tree, folder: &str, scratch: &Path, lists: Lists) -> Result<Documents, Failure> {
    let top = Origin { file: file_in(tree, folder).unwrap_or_default(), line: 1 };
    let mut stage = gather(tree, folder).await?;
    let built = async {
        // A build has one schema, so one that the repository brings is left in force.
        let has_schema =
            stage.kustomizations.values().flat_map(Map::keys).any(|key| key.eq_ignore_ascii_case("openapi"));
        let fields = stage.kustomizations.get_mut(&top.file).context("it is missing")?;
        if lists == Lists::Merged && !has_schema {
            fs::create_dir_all(scratch.join(folder))?;
            fs::write(scratch.join(folder).join(SCHEMA_FILE), kustomize_schema().to_string())?;
            fields.insert("openapi".into(), json!({"path": SCHEMA_FILE}));
        }
        let asked = fields.entry("buildMetadata").or_insert(Value::Array(Vec::new()));
        let asked = asked.as_array_mut().context("buildMetadata must be a list")?;
        let keeps_origins = asked.contains(&ORIGINS.into());
        asked.extend((!keeps_origins).then(|| ORIGINS.into()));

        let contents = tree.read(&Vec::from_iter(stage.files.values().cloned())).await?;
        let mut files = BTreeMap::new();
        // One that is for other keys is left out, so it is an error only if kustomize asks for it.
        let mut unopened = Vec::new();
        for (path, bytes) in stage.files.keys().zip(contents) {
            match sops::plain_bytes(path, bytes, &tree.keys) {
                Ok(plain) => drop(files.insert(path.clone(), plain)),
                Err(why) => unopened.push((path, why)),
            }
        }
        let rewritten = stage
            .kustomizations
            .iter()
            .map(|(path, fields)| (path, Value::from(fields.clone()).to_string().into_bytes()));
        for (path, bytes) in files.clone().iter().map(|(path, bytes)| (path, bytes.clone())).chain(rewritten)
        {
            fs::create_dir_all(scratch.join(path).parent().unwrap_or(scratch))?;
            fs::write(scratch.join(path), bytes)?;
        }
        let printed = program::run(command()?.arg(scratch.join(folder)).current_dir(scratch), b"").await;
        let printed = printed.map_err(|error| {
            let said = error.to_string().replace(&format!("{}/", scratch.display()), "");
            match unopened.iter().find(|(path, _)| said.contains(*path)) {
                Some((path, why)) => anyhow!("{path}: {why}"),
                None => anyhow!("kustomize: {said}"),
            }
        })?;
        let mut sources = HashMap::new();
        let located = manifest::parse(&printed)?.into_iter().map(|Document { mut object, .. }| {
            let file =
                take_origin(&mut object, keeps_origins).and_then(|path| tree.resolve(folder, &path).ok());
            let origin = file.map(|file| {
                let parse =
                    || files.get(&file).and_then(|bytes| manifest::parse(bytes).ok()).unwrap_or_default();
                Origin { line: line_of(&object, sources.entry(file.clone()).or_insert_with(parse)), file }
            });
            (origin.unwrap_or_else(|| top.clone()), object)
        });
        anyhow::Ok(located.collect())
    };
    built.await.map_err(|error| failure(&top, format_args!("{error:#}")))
}

/// Visits every kustomization that the one in `top` includes.
async fn gather(tree: &Tree, top: &str) -> Result<Stage, Failure> {
    let mut stage = Stage::default();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let Some(file) = file_in(tree, &folder).filter(|file| !stage.kustomizations.contains_key(file))
        else {
            continue;
        };
        let refuse = |line, message: String| failure(&Origin { file: file.clone(), line }, message);
        let read = async { anyhow::Ok(tree.read(&[tree.resolve("", &file)?]).await?.concat()) };
        let bytes = read.await.map_err(|error| refuse(1, error.to_string()))?;
        let values = manifest::values(&bytes).map_err(|error| refuse(error.line, error.cause))?;
        let Some(Value::Object(mut fields)) =
            values.into_iter().map(|(_, value)| value).find(|value| !value.is_null())
        else {
            return Err(refuse(1, "a kustomization must be a map".into()));
        };
        // It would take `Resources` for `resources`, and even `reſources`.
        if let Some(odd) = fields.keys().find(|key| !key.is_ascii()) {
            return Err(refuse(1, format!("there is no field {odd}")));
        }
        let lists =
            fields.iter_mut().filter(|(key, _)| INCLUDES.iter().any(|known| key.eq_ignore_ascii_case(known)));
        for item in lists.filter_map(|(_, list)| list.as_array_mut()).flatten() {
            let path = item.as_str().map_or_else(|| item.to_string(), String::from);
            let found = include(tree, &folder, &path, item).map_err(|error| {
                let line = String::from_utf8_lossy(&bytes).lines().position(|line| line.contains(&path));
                refuse(line.unwrap_or(0) + 1, format!("{path}: {error}"))
            })?;
            folders.extend(found);
        }
        // A transformer's own file can name further ones, which are YAML.
        let near =
            tree.under(&folder).filter(|path| manifest::has_extension(Path::new(path))).map(String::from);
        let named = fields
            .values()
            .flat_map(strings)
            .map(|text| join(&folder, text.rsplit('=').next().unwrap_or(text)));
        for path in near.chain(named).filter_map(|path| plain(&path)) {
            let is_kustomization = NAMES.iter().any(|name| Path::new(&path).ends_with(name));
            if let Some(target) =
                tree.resolve("", &path).ok().filter(|target| tree.is_file(target) && !is_kustomization)
            {
                stage.files.insert(path, target);
            }
        }
        if stage.kustomizations.len() == MOST_FOLDERS {
            return Err(refuse(1, format!("more than {MOST_FOLDERS} kustomizations are included")));
        }
        stage.kustomizations.insert(file, fields);
    }
    Ok(stage)
}

/// Checks one item of a list of includes. A folder is given back, and `item` then names it without any link.
fn include(tree: &Tree, folder: &str, path: &str, item: &mut Value) -> Result<Option<String>> {
    // A transformer can be written in place. Taken for a path, it must lead nowhere.
    if path.contains('\n')
        && !path.split('/').any(|name| name == "..")
        && !tree.is_folder(&join(folder, path))
    {
        return Ok(None);
    }
    let found = tree.resolve(folder, path)?;
    if tree.is_file(&found) {
        ensure!(
            plain(&join(folder, path))
                .is_some_and(|plain| tree.resolve("", &plain).is_ok_and(|same| same == found)),
            "write it without `..`"
        );
        return Ok(None);
    }
    ensure!(tree.is_folder(&found), "it is not in the repository, and nothing else is fetched");
    ensure!(file_in(tree, &found).is_some(), "the folder has no kustomization");
    let up = "../".repeat(folder.split('/').filter(|name| !name.is_empty()).count());
    *item = format!("./{up}{found}").into();
    Ok(Some(found))
}

/// A path without `.` and `..`, as kustomize reads it. `None` if it leads above the top.
fn plain(path: &str) -> Option<String> {
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !["", "."].contains(name)) {
        if name == ".." { _ = names.pop()? } else { names.push(name) }
    }
    Some(names.join("/"))
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

fn command() -> Result<Command> {
    let (path, verb) = [("kustomize", "build"), ("kubectl", "kustomize")]
        .into_iter()
        .find_map(|(name, verb)| Some((program::find(name)?, verb)))
        .context("the server has neither `kustomize` nor `kubectl`; install one there")?;
    let mut command = program::without_network(&path)?;
    command.arg(verb);
    Ok(command)
}

/// The file that kustomize says an object came from.
fn take_origin(object: &mut Value, keep: bool) -> Option<String> {
    let annotations = object.pointer_mut("/metadata/annotations")?.as_object_mut()?;
    let origin = if keep { annotations.get(ORIGIN).cloned() } else { annotations.remove(ORIGIN) }?;
    let (_, origin) = manifest::values(origin.as_str()?.as_bytes()).ok()?.pop()?;
    origin["path"].as_str().or(origin["configuredIn"].as_str()).map(String::from)
}

/// Its name may have got a prefix and a suffix.
fn line_of(object: &Value, source: &[Document]) -> usize {
    fn name(object: &Value) -> &str {
        object["metadata"]["name"].as_str().unwrap_or_default()
    }
    let alike = source
        .iter()
        .filter(|found| found.object["kind"] == object["kind"] && name(object).contains(name(&found.object)));
    alike.max_by_key(|found| name(&found.object).len()).map_or(1, |found| found.line)
}
