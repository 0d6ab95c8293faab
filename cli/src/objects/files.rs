//! Reads the manifests that `-f` names.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hearth_manifests::{Declared, Kinds, Origin};
use hearth_types::limits;
use hearth_types::manifest::{self, Document};
use serde_json::Value;

use super::connection::{Cluster, Connection};

#[derive(clap::Args)]
pub struct Files {
    /// A manifest, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
}

impl Files {
    /// The paths, if they are compose files.
    pub fn compose(&self) -> Result<Option<Vec<PathBuf>>> {
        let is_compose = |path: &&PathBuf| {
            let is_small_file = path
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() <= limits::MANIFEST_BYTES as u64);
            is_small_file && fs::read(path).is_ok_and(|bytes| hearth_compose::is_compose(&bytes))
        };
        let Some(first) = self.paths.iter().find(is_compose) else { return Ok(None) };
        if let Some(other) = self.paths.iter().find(|path| {
            path.is_dir()
                || fs::read_to_string(path)
                    .is_ok_and(|text| text.contains("\nkind:") || text.starts_with("kind:"))
        }) {
            bail!(
                "{} is a compose file, and {} is none; give them one after the other",
                first.display(),
                other.display()
            );
        }
        Ok(Some(self.paths.clone()))
    }

    pub fn read(&self) -> Result<Vec<(Origin, Value)>> {
        ensure!(!self.paths.is_empty(), "name a manifest with -f");
        let mut documents = Vec::new();
        for path in &self.paths {
            self.collect(path, &mut documents)?;
        }
        ensure!(!documents.is_empty(), "there are no objects in {}", self.paths[0].display());
        Ok(documents)
    }

    fn collect(&self, path: &Path, documents: &mut Vec<(Origin, Value)>) -> Result<()> {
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
                if !is_hidden
                    && if path.is_dir() {
                        self.recursive && !path.is_symlink()
                    } else {
                        manifest::has_extension(&path)
                    }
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
        let _reading = crate::output::notice(format_args!("Reading {name}"));
        let mut bytes = Vec::new();
        source.take(limits::MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes).with_context(unreadable)?;
        let parsed = manifest::parse(&bytes).map_err(|error| {
            let advice = if hearth_compose::is_compose(&bytes) {
                "; it is a compose file, which `hearth compose` takes"
            } else {
                ""
            };
            anyhow!("{name}:{}: {}{advice}", error.line, error.cause)
        })?;
        documents.extend(
            parsed.into_iter().map(|Document { line, object }| (Origin { file: name.clone(), line }, object)),
        );
        Ok(())
    }
}

pub fn resolve(
    documents: Vec<(Origin, Value)>,
    connection: &Connection,
    cluster: &Cluster,
    kinds: &Kinds,
) -> Result<Vec<Declared>> {
    let kinds = &kinds.with_those_of(documents.iter().map(|(_, object)| object));
    let resolve_one = |origin: Origin, object: Value| {
        let declared = Declared::new(origin, object, &cluster.namespace, kinds)?;
        if let Some(asked) = connection.namespace.as_ref().filter(|asked| **asked != declared.namespace) {
            bail!("the object is in the namespace {}, but --namespace says {asked}", declared.namespace);
        }
        Ok(declared)
    };
    documents
        .into_iter()
        .map(|(origin, object)| resolve_one(origin.clone(), object).context(origin))
        .collect()
}
