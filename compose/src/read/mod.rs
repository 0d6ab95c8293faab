//! From a folder and some flags to a [`Project`].
//!
//! Each file is parsed (`yaml`), has its variables put in (`interpolate`), and is checked and brought into its long form
//! (`schema`, `shape`). The files are then merged (`reader`, `merge`), and the whole is completed and checked (`complete`).

mod complete;
pub mod dotenv;
mod interpolate;
mod merge;
mod reader;
mod schema;
mod shape;
mod short;
mod yaml;

use std::path::{Path, PathBuf};

use self::interpolate::Variables;
use self::reader::{Model, Reader, Scope};
use crate::error::{Error, Result};
use crate::files::{self, Files};
use crate::project::{Project, entries, texts};

/// In the order in which they are looked for.
pub const FILE_NAMES: [&str; 4] =
    ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDE_NAMES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];
const NAME_VARIABLE: &str = "COMPOSE_PROJECT_NAME";

/// What Docker takes from its flags and its environment.
#[derive(Clone, Default)]
pub struct Options {
    /// Where the paths here start. It is absolute.
    pub working_folder: PathBuf,
    /// Whether a compose file is also looked for in the folders above that.
    pub looks_upwards: bool,
    pub files: Vec<PathBuf>,
    pub project_folder: Option<PathBuf>,
    pub env_files: Vec<PathBuf>,
    pub name: Option<String>,
    /// For a project that has no name, in place of its folder's.
    pub default_name: Option<String>,
    pub profiles: Vec<String>,
    /// Those that a command names. Their profiles are active too.
    pub services: Vec<String>,
    pub variables: Variables,
}

/// Whether a file is a compose file, and no manifest. One that does not parse is judged by its lines.
pub fn is_compose(bytes: &[u8]) -> bool {
    let text = hearth_types::text::decode(bytes).text.replace('\r', "\n");
    let has_line =
        |key: &str| text.lines().any(|line| line.strip_prefix(key).is_some_and(|rest| rest.starts_with(':')));
    if has_line("apiVersion") {
        return false;
    }
    let has_services =
        |(value, _): &(serde_json::Value, _)| value["services"].is_object() && value["kind"].is_null();
    let may_be_other_style = !has_line("kind") && text.contains("services") && text.len() <= 1 << 20;
    has_line("services")
        || has_line("include")
        || (may_be_other_style
            && yaml::documents("", &text).is_ok_and(|documents| documents.iter().any(has_services)))
}

/// Into words, as a `command` that is text is.
pub fn split_command(line: &str) -> Result<Vec<String>> {
    short::words(line).map(|(words, _)| words).map_err(Error::general)
}

/// Where a project is, and its variables.
struct Found {
    paths: Vec<PathBuf>,
    folder: PathBuf,
    variables: Variables,
    notes: Vec<Error>,
}

pub fn load(options: &Options, files: &dyn Files) -> Result<Project> {
    let Found { paths, folder, mut variables, mut notes } = find(options, files)?;
    let mut reader = Reader::new(files, &folder, options.variables.get("HOME").map(String::as_str));
    let name = name(options, &paths, &folder, &variables, &mut reader)?;
    variables.insert(NAME_VARIABLE.into(), name.clone());
    let Model { value: mut model, places, .. } =
        reader.project(&paths, Scope { folder: &folder, variables: &variables, level: 0 })?;
    if entries(&model["services"]).next().is_none() {
        let file = paths.first().map(|path| reader.name_of(path)).unwrap_or_default();
        return Err(Error::new(&file, 1, "services: the project has none"));
    }
    complete::fill_defaults(&mut model, &name, &folder);
    let active = active_services(&model, options, &variables)?;
    complete::check(&model, &active, &places)?;
    for service in &active {
        reader.read_env_files(service, &mut model["services"][service], &places, &variables)?;
    }
    notes.append(&mut reader.notes);
    notes.extend(reader.expander.unset.iter().map(|name| unset(name)));
    let project = Project { name, folder, notes, model, active, places, variables };
    project.in_order(&project.active, true)?;
    Ok(project)
}

/// It reads no more than it must, so that a project whose file is broken can still be looked at and taken down.
pub fn project_name(options: &Options, files: &dyn Files) -> Result<String> {
    if let Some(given) =
        options.name.as_ref().or(options.variables.get(NAME_VARIABLE)).filter(|name| !name.is_empty())
    {
        return given_name(given);
    }
    let Found { paths, folder, variables, .. } = find(options, files)?;
    name(options, &paths, &folder, &variables, &mut Reader::new(files, &folder, None))
}

fn unset(variable: &str) -> Error {
    Error::general(format!("the variable {variable} is not set, and is taken to be empty"))
}

fn find(options: &Options, files: &dyn Files) -> Result<Found> {
    let absolute = |path: &PathBuf| files::join(&options.working_folder, path);
    let variables_of = |folder: &Path| {
        let mut reader = Reader::new(files, folder, None);
        let mut paths = Vec::from_iter(options.env_files.iter().map(absolute));
        if paths.is_empty() && reader.has_file(&folder.join(".env")) {
            paths.push(folder.join(".env"));
        }
        let variables = reader.variables(&paths, &options.variables)?;
        Ok((variables, Vec::from_iter(reader.expander.unset.iter().map(|name| unset(name)))))
    };
    let given_folder = options.project_folder.as_ref().map(absolute);
    let start = given_folder.as_ref().unwrap_or(&options.working_folder);
    let mut paths = Vec::from_iter(options.files.iter().map(absolute));
    let mut variables = Variables::new();
    if paths.is_empty() {
        variables = variables_of(start)?.0;
        paths = match variables.get("COMPOSE_FILE").filter(|listed| !listed.is_empty()) {
            Some(listed) => listed.split(':').map(|path| absolute(&path.into())).collect(),
            None => usual_files(start, options.looks_upwards, files)?,
        };
    }
    let beside = paths.first().and_then(|first| first.parent()).filter(|_| !paths[0].starts_with("/dev"));
    let folder = given_folder.as_deref().or(beside).unwrap_or(&options.working_folder).to_owned();
    let (own, notes) = variables_of(&folder)?;
    for (name, value) in own {
        variables.entry(name).or_insert(value);
    }
    Ok(Found { paths, folder, variables, notes })
}

fn usual_files(start: &Path, looks_upwards: bool, files: &dyn Files) -> Result<Vec<PathBuf>> {
    let reader = Reader::new(files, start, None);
    for folder in start.ancestors().take(if looks_upwards { usize::MAX } else { 1 }) {
        let first = |names: [&str; 4]| {
            names.into_iter().map(|name| folder.join(name)).find(|path| reader.has_file(path))
        };
        if let Some(main) = first(FILE_NAMES) {
            return Ok([main].into_iter().chain(first(OVERRIDE_NAMES)).collect());
        }
    }
    let elsewhere = if looks_upwards { ", or in one above it; name a file with -f" } else { "" };
    Err(Error::general(format!("there is no compose.yaml or docker-compose.yml in the folder{elsewhere}")))
}

fn name(
    options: &Options,
    paths: &[PathBuf],
    folder: &Path,
    variables: &Variables,
    reader: &mut Reader<'_>,
) -> Result<String> {
    if let Some(given) =
        options.name.as_ref().or(variables.get(NAME_VARIABLE)).filter(|name| !name.is_empty())
    {
        return given_name(given);
    }
    for path in paths.iter().rev() {
        for (document, places) in
            reader.documents(path)?.iter().rev().filter(|(document, _)| !document["name"].is_null())
        {
            let written =
                shape::text(&document["name"]).and_then(|text| reader.expander.text(&text, &[variables]));
            let written = written.map_err(|why| places.error(&["name"], why))?;
            if !written.is_empty() {
                return normalised(&written)
                    .ok_or_else(|| places.error(&["name"], "it needs a letter from a to z, or a digit"));
            }
        }
    }
    let of_folder = folder.file_name().unwrap_or_default().to_string_lossy();
    normalised(options.default_name.as_deref().unwrap_or(&of_folder)).ok_or_else(|| {
        Error::general(format!(
            "the folder {of_folder:?} does not make a project's name; set `name`, or give one with -p"
        ))
    })
}

fn normalised(name: &str) -> Option<String> {
    let kept = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c), "");
    Some(kept.trim_start_matches(['_', '-']).to_owned()).filter(|name| !name.is_empty())
}

fn given_name(name: &str) -> Result<String> {
    normalised(name).filter(|normal| normal == name).ok_or_else(|| {
        Error::general(format!("the project's name {name:?} must be lower-case letters, digits, `-` and `_`, and start with a letter or a digit"))
    })
}

fn active_services(
    model: &serde_json::Value,
    options: &Options,
    variables: &Variables,
) -> Result<Vec<String>> {
    let mut profiles = Vec::from_iter(options.profiles.iter().map(String::as_str));
    if let Some(listed) = variables.get("COMPOSE_PROFILES").filter(|_| profiles.is_empty()) {
        profiles.extend(listed.split(',').map(str::trim));
    }
    for name in &options.services {
        let service = model["services"]
            .get(name)
            .ok_or_else(|| Error::general(format!("the project has no service {name}")))?;
        profiles.extend(texts(&service["profiles"]));
    }
    let is_active = |service: &serde_json::Value| {
        let own = Vec::from_iter(texts(&service["profiles"]));
        own.is_empty() || profiles.iter().any(|profile| *profile == "*" || own.contains(profile))
    };
    Ok(entries(&model["services"])
        .filter(|(_, service)| is_active(service))
        .map(|(name, _)| name.clone())
        .collect())
}
