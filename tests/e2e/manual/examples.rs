//! The blocks of code in the manual.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use hearth_testbed::{isolated, output, run, scratch};

use super::{manifest, pages};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Mounted, Store, binary};

fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Runs the shell examples of these pages as one script, on the default data folder and ports.
fn follow(names: &[&str], before: &str) -> String {
    // For the default data folder.
    run(&["mount", "--bind", scratch("lib").to_str().unwrap(), "/var/lib"]);
    let _mounted = Mounted("/var/lib".into());
    let folder = scratch("home");
    run(&["cp", "-r", "manifests", folder.to_str().unwrap()]);
    let pages =
        Vec::from_iter(names.iter().map(|name| fs::read_to_string(format!("docs/{name}.md")).unwrap()));
    let examples = String::from_iter(pages.iter().flat_map(|page| blocks(page, "sh")));
    // No registry can be reached from here.
    let script =
        format!("trap 'hearth down' EXIT\n{before}\n{}", examples.replace("python:3.12-slim", "host"));
    let programs = Path::new(binary().get_program()).with_file_name("");
    let mut shell = Command::new("bash");
    shell.args(["-exc", &script]).current_dir(&folder).stdin(Stdio::null()).env_remove("KUBECONFIG");
    shell.env("HOME", &folder).env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
    output(&mut shell).unwrap_or_else(|said| panic!("{said}"))
}

#[test]
fn getting_started_works_as_it_is_written() {
    isolated(|| {
        let said = follow(&["getting-started"], "");
        assert_says(&said, &["<h1>Hello from Hearth</h1>", "\n42\n", "\nkept\n", "My own page"]);
    });
}

#[test]
fn the_examples_of_sandboxes_and_the_api_work_as_they_are_written() {
    isolated(|| {
        let before = "hearth up --detach --vmm none; export KUBECONFIG=/var/lib/hearth/kubeconfig; kubectl create namespace shop
            mkdir project; printf 'test:\\n\\t@echo all passed\\n' >project/Makefile; touch notes.txt";
        let said = follow(&["sandboxes", "api", "guest-api", "security"], before);
        assert_says(
            &said,
            &[
                "\n42\n",
                "all passed",
                "MachineList",
                r#""exit_code":0"#,
                "rolebinding.rbac.authorization.k8s.io/ada",
            ],
        );
    });
}

#[test]
fn the_server_accepts_every_manifest() {
    isolated(|| {
        let cluster = Cluster::server(Store::Embedded);
        let pages = pages();
        let yaml = pages.iter().flat_map(|(_, text)| blocks(text, "yaml"));
        let manifests = Vec::from_iter(yaml.filter(|block| block.starts_with("apiVersion")));
        let said = cluster.kubectl(&format!(
            "apply --dry-run=server -f {}",
            cluster.file(manifests.join("---\n")).display()
        ));
        assert_eq!(
            said.matches("created (server dry run)").count(),
            manifests.concat().matches("\nkind: ").count()
        );
    });
}

/// For the examples that need a fleet, a registry or a VMM, and for the commands that are named in passing.
#[test]
fn every_command_and_flag_that_is_named_exists() {
    let manifest = manifest();
    let mut unknown = Vec::new();
    for (page, text) in pages() {
        let scripts = String::from_iter(blocks(&text, "sh")).replace("\\\n", " ");
        let prose = String::from_iter(text.split("```").step_by(2));
        let lines = scripts.split(['\n', '|', '&', '#']).chain(prose.split('`').skip(1).step_by(2));
        for line in lines.filter_map(|line| line.trim().strip_prefix("hearth ")) {
            let mut words = line.split_whitespace().take_while(|word| *word != "--");
            let name = words.next().unwrap_or_default();
            let command =
                manifest["commands"].as_array().unwrap().iter().find(|command| command["name"] == name);
            let second = words.clone().next().unwrap_or_default();
            let command = command.map(|command| {
                let mut inner = command["commands"].as_array().unwrap().iter();
                inner.find(|inner| inner["name"] == second).unwrap_or(command)
            });
            let has = |flag: &str| {
                command.is_some_and(|command| {
                    command["flags"].as_array().unwrap().iter().any(|known| known["name"] == flag)
                })
            };
            if !has("--help")
                || !words
                    .filter(|word| word.starts_with("--"))
                    .all(|word| has(word.split('=').next().unwrap()))
            {
                unknown.push(format!("{}: hearth {line}", page.display()));
            }
        }
    }
    assert_eq!(unknown, [""; 0]);
}
