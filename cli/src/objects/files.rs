//! Reads the manifests that `-f` names.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hearth_types::manifest::{self, Document};
use hearth_types::{limits, name};
use serde_json::Value;

use super::connection::{Cluster, Connection};
use super::kinds::{Kind, Kinds};
use super::selection::check_name;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(clap::Args)]
pub struct Files {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
}

/// One object of a manifest, known to have a kind that is served and a usable name.
pub struct Declared<'a> {
    /// Its file and line.
    pub origin: String,
    pub kind: &'a Kind,
    pub namespace: String,
    pub name: String,
    pub object: Value,
}

impl Files {
    /// Each document with its file and line.
    pub fn read(&self) -> Result<Vec<(String, Value)>> {
        ensure!(!self.paths.is_empty(), "name a manifest with -f");
        let mut documents = Vec::new();
        for path in &self.paths {
            self.collect(path, &mut documents)?;
        }
        ensure!(!documents.is_empty(), "there are no objects in {}", self.paths[0].display());
        Ok(documents)
    }

    fn collect(&self, path: &Path, documents: &mut Vec<(String, Value)>) -> Result<()> {
        let unreadable = || format!("cannot read {}", path.display());
        if path.is_dir() {
            let mut entries = fs::read_dir(path)
                .and_then(Iterator::collect::<io::Result<Vec<_>>>)
                .with_context(unreadable)?;
            entries.sort_by_key(fs::DirEntry::path);
            for entry in entries {
                let path = entry.path();
                // Editors and macOS leave hidden files with the same extension beside the real ones.
                let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
                let is_manifest = path
                    .extension()
                    .is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
                if !is_hidden
                    && if path.is_dir() { self.recursive && !path.is_symlink() } else { is_manifest }
                {
                    self.collect(&path, documents)?;
                }
            }
            return Ok(());
        }
        let (source, name): (Box<dyn Read>, _) = match path.to_str() {
            Some("-") => (Box::new(io::stdin()), "standard input".to_owned()),
            _ => (Box::new(File::open(path).with_context(unreadable)?), path.display().to_string()),
        };
        let mut bytes = Vec::new();
        source.take(limits::MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
        let parsed =
            manifest::parse(&bytes).map_err(|error| anyhow!("{name}:{}: {}", error.line, error.cause))?;
        documents
            .extend(parsed.into_iter().map(|Document { line, object }| (format!("{name}:{line}"), object)));
        Ok(())
    }
}

pub fn resolve<'a>(
    documents: Vec<(String, Value)>,
    connection: &Connection,
    cluster: &Cluster,
    kinds: &'a Kinds,
) -> Result<Vec<Declared<'a>>> {
    let resolve_one = |origin: String, object: Value| {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        let kind = kinds.of(text("apiVersion"), text("kind"))?;
        let field = |field: &str| match &object["metadata"][field] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            other => Err(anyhow!("metadata.{field} must be a string, and is {other}; put it in quotes")),
        };
        let name = field("name")?.context("metadata.name is missing")?;
        check_name(&name).context("metadata.name")?;
        let namespace =
            field("namespace")?.filter(|_| kind.is_namespaced).unwrap_or_else(|| cluster.namespace.clone());
        name::dns_label(&namespace).map_err(|rule| anyhow!("metadata.namespace {rule}"))?;
        if let Some(asked) = connection.namespace.as_ref().filter(|asked| **asked != namespace) {
            bail!("the object is in the namespace {namespace}, but --namespace says {asked}");
        }
        Ok(Declared { origin, kind, namespace, name, object })
    };
    documents
        .into_iter()
        .map(|(origin, object)| resolve_one(origin.clone(), object).context(origin))
        .collect()
}
