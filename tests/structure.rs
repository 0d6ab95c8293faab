//! Rules for the shape of the source.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each source file under a folder, without its comments and its tests.
fn sources(folder: &str) -> BTreeMap<PathBuf, String> {
    let comment = Regex::new(r"(?m)^\s*//.*$").unwrap();
    let mut sources = BTreeMap::new();
    for entry in ignore::Walk::new(folder) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("tests.rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            sources.insert(path, comment.replace_all(code, "").into_owned());
        }
    }
    assert!(!sources.is_empty(), "{folder}");
    sources
}

#[test]
fn the_verbs_the_cache_and_the_wire_name_no_kind() {
    let names: Vec<String> =
        hearth_types::definitions().into_iter().map(|definition| definition.spec.names.kind).collect();
    let kind = Regex::new(&format!(
        r"\b({}|Namespace|Secret|ConfigMap|Lease|Pod|ServiceAccount|Role|RoleBinding)\b|\.is::<K|Names::of",
        names.join("|")
    ))
    .unwrap();
    for folder in ["verbs", "cache", "wire", "ownership", "discovery"] {
        for (path, code) in sources(&format!("api/server/src/{folder}")) {
            // The store's `Snapshot` is all its records at one revision.
            let code = code.replace("Field::Namespace", "").replace("hearth_store::Snapshot", "");
            let found = code.lines().find(|line| kind.is_match(line));
            assert_eq!(found, None, "{}", path.display());
        }
    }
}

/// For each module directly under `parent`, its siblings that it or any module inside it names.
fn imports(
    root: &Path,
    parent: &[String],
    sources: &BTreeMap<PathBuf, String>,
) -> BTreeMap<String, BTreeSet<String>> {
    let mention = Regex::new(r"\b(crate::|(?:super::)+)((?:\w+::)*)(\w+|\{[^;]*\})").unwrap();
    let group_member = Regex::new(r"[{,]\s*(\w+)").unwrap();
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (path, code) in sources {
        let module = module_of(root, path);
        let Some(own) = module.strip_prefix(parent).and_then(<[String]>::first) else { continue };
        let named = imports.entry(own.clone()).or_default();
        for found in mention.captures_iter(code) {
            let depth =
                if &found[1] == "crate::" { 0 } else { module.len() - found[1].matches("super").count() };
            let mut members: Vec<String> =
                group_member.captures_iter(&found[3]).map(|member| member[1].into()).collect();
            if members.is_empty() {
                members.push(found[3].into());
            }
            for member in members {
                let steps = found[2].split_terminator("::").map(String::from).chain([member]);
                let target: Vec<String> = module[..depth].iter().cloned().chain(steps).collect();
                named.extend(
                    target
                        .strip_prefix(parent)
                        .and_then(<[String]>::first)
                        .filter(|other| *other != own)
                        .cloned(),
                );
            }
        }
    }
    imports
}

fn module_of(root: &Path, file: &Path) -> Vec<String> {
    let steps = file.strip_prefix(root).unwrap().with_extension("");
    steps
        .iter()
        .map(|step| step.to_string_lossy().into_owned())
        .filter(|step| !["mod", "lib", "main"].contains(&step.as_str()))
        .collect()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut circles = Vec::new();
    for root in [
        "api/server/src",
        "api/store/src",
        "compose/src",
        "controllers/src",
        "edge/src",
        "node-agent/src",
        "cli/src",
        "api/client/src",
        "api/manifests/src",
    ] {
        let sources = sources(root);
        let parents: BTreeSet<Vec<String>> = sources
            .keys()
            .filter_map(|file| Some(module_of(root.as_ref(), file).split_last()?.1.to_vec()))
            .collect();
        for parent in parents {
            let mut left = imports(root.as_ref(), &parent, &sources);
            // What imports nothing that is left, or is imported by nothing that is, is in no circle.
            loop {
                let before = left.clone();
                left.retain(|module, named| {
                    named.retain(|other| before.contains_key(other));
                    !named.is_empty() && before.values().any(|named| named.contains(module))
                });
                if left == before {
                    break;
                }
            }
            if !left.is_empty() {
                circles.push(format!("{root}/{}: {left:?}", parent.join("/")));
            }
        }
    }
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn a_worker_never_asks_which_runtime_it_has() {
    let runtime = Regex::new(r"(?i)micro_?vm|container|\.vm\b|\bvmm\b").unwrap();
    for (path, code) in sources("node-agent/src/worker") {
        assert_eq!(code.lines().find(|line| runtime.is_match(line)), None, "{}", path.display());
    }
}
