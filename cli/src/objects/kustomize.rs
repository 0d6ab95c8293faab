//! Builds the kustomization that `-k` names.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hearth_manifests::Origin;
use hearth_types::git_sync::kustomize_schema;
use hearth_types::manifest::{self, Document};
use serde_json::{Value, json};

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(clap::Args)]
pub struct Kustomization {
    /// A folder with a kustomization, which `kustomize` or `kubectl` builds
    #[arg(short = 'k', long = "kustomize", value_name = "DIR", conflicts_with_all = ["paths", "recursive"])]
    folder: Option<PathBuf>,
}

impl Kustomization {
    /// `None` without the flag. As under a GitSync, patches merge the lists of Hearth's kinds.
    pub fn build(&self) -> Result<Option<Vec<(Origin, Value)>>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        let file = NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file());
        let file = file.with_context(|| format!("{} has no kustomization.yaml", folder.display()))?;
        let name = file.display().to_string();
        let own = manifest::values(&fs::read(&file)?)
            .map_err(|error| anyhow!("{name}:{}: {}", error.line, error.cause))?;

        // The schema of the outermost kustomization holds for all, so one is put around the user's.
        let outer = tempfile::tempdir()?;
        let up = "../".repeat(outer.path().canonicalize()?.components().count() - 1);
        let mut kustomization =
            json!({"resources": [format!("{up}{}", folder.canonicalize()?.strip_prefix("/")?.display())]});
        if own.iter().all(|(_, fields)| fields["openapi"].is_null()) {
            fs::write(outer.path().join("schema.json"), kustomize_schema().to_string())?;
            kustomization["openapi"] = json!({"path": "schema.json"});
        }
        fs::write(outer.path().join(NAMES[0]), kustomization.to_string())?;

        let _building = crate::output::notice(format_args!("Building {name}"));
        let printed = run(outer.path()).with_context(|| format!("cannot build {name}"))?;
        let objects = manifest::parse(&printed).with_context(|| format!("cannot read what {name} gives"))?;
        ensure!(!objects.is_empty(), "{name} gives no objects");
        Ok(Some(
            objects
                .into_iter()
                .map(|Document { object, .. }| (Origin { file: name.clone(), line: 1 }, object))
                .collect(),
        ))
    }
}

fn run(folder: &Path) -> Result<Vec<u8>> {
    for (program, verb) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        let output = match Command::new(program).arg(verb).arg(folder).stdin(Stdio::null()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            output => output?,
        };
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        return Ok(output.stdout);
    }
    bail!("neither `kustomize` nor `kubectl` is installed")
}
