//! Keeps manifests/crds and the schema for kustomize equal to the types.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use hearth_types::manifest::to_yaml;
use kube::ResourceExt;
use serde_json::json;

#[test]
fn the_generated_definitions_are_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../manifests/crds");
    let header = "# Generated from api/types by hack/generate.\n";
    let wanted: BTreeMap<String, String> = hearth_types::definitions()
        .iter()
        .map(|crd| (format!("{}.yaml", crd.name_any()), format!("{header}{}", to_yaml(&json!(crd)))))
        .collect();
    if std::env::var_os("HEARTH_GENERATE").is_some() {
        for (name, text) in &wanted {
            fs::write(folder.join(name), text).unwrap();
        }
    }
    let found: BTreeMap<String, String> = fs::read_dir(&folder)
        .unwrap()
        .map(Result::unwrap)
        .map(|file| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap()))
        .collect();
    assert!(found == wanted, "manifests/crds is out of date: run hack/generate");
}

#[test]
fn the_generated_definitions_for_kustomize_are_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../manifests/kustomize/schema.json");
    let wanted = format!("{:#}\n", hearth_types::git_sync::kustomize_schema());
    if std::env::var_os("HEARTH_GENERATE").is_some() {
        fs::write(&path, &wanted).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == wanted, "schema.json is out of date: run hack/generate");
}
