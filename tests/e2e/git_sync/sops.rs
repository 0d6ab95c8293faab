//! Files that the real `sops` has encrypted, for keys from the real `age-keygen`.

use std::fs;
use std::path::Path;
use std::process::Command;

use hearth_testbed::{isolated, output, run, scratch};
use serde_json::json;

use super::repository;
use crate::deploy::git::{commit, git};
use crate::deploy::{assert_says, write};
use crate::harness::{Cluster, Store};

const SECRETS: &str = r#"# The first.
apiVersion: v1
kind: Secret
metadata:
  name: NAME
  labels: {z: "1", a: "no"}
  finalizers:
    # A comment in a list.
    - example.com/keep
immutable: false
stringData: {password: "s3cret: é", empty: "", lines: "a\nb\n"}
---
apiVersion: hearth.dev/v1
kind: App
metadata: {name: NAME}
spec: {replicas: 0, template: {image: shop, resources: {cpu: 0.5}, args: null}}
"#;

/// A new key's file, and its public half.
fn key() -> (String, String) {
    let file = scratch("key").join("age.agekey").display().to_string();
    run(&["age-keygen", "-o", &file]);
    let public = run(&["age-keygen", "-y", &file]).trim().into();
    (file, public)
}

fn encrypted(name: &str, text: &str, recipients: &str, settings: &str) -> String {
    let folder = scratch("sops");
    write(
        &folder,
        &[(name, text), (".sops.yaml", &format!("creation_rules: [{{age: '{recipients}', {settings}}}]"))],
    );
    output(Command::new("sops").args(["--encrypt", name]).current_dir(&folder).env("HOME", &folder)).unwrap()
}

fn value(cluster: &Cluster, secret: &str, key: &str) -> String {
    cluster.kubectl(&format!("get secret {secret} -o go-template={{{{.data.{key}|base64decode}}}}"))
}

fn edit(folder: &Path, file: &str, change: impl Fn(&str) -> String) {
    commit(folder, &[(file, &change(&fs::read_to_string(folder.join(file)).unwrap()))]);
}

#[test]
fn secrets_are_decrypted_only_with_their_key_and_only_as_they_were_encrypted() {
    isolated(|| {
        let cluster = Cluster::server_with(Store::Embedded, "--local-git");
        let [(file, ours), (_, theirs)] = [key(), key()];
        let both = format!("{theirs},{ours}");
        let only_data = "encrypted_regex: '^(data|stringData)$'";
        let secrets =
            |name: &str, settings: &str| encrypted("a.yaml", &SECRETS.replace("NAME", name), &both, settings);
        let in_json = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "json"}, "stringData": {"password": "<s3cret>"}});
        let generator = "secretGenerator: [{name: made, envs: [a.env], files: [pem=key.pem], options: {disableNameSuffixHash: true}}]";
        let folder = repository(&[
            ("deploy/whole.yaml", &secrets("whole", "")),
            ("deploy/part.yaml", &secrets("part", only_data)),
            ("deploy/loose.yaml", &secrets("loose", &format!("{only_data}, mac_only_encrypted: true"))),
            ("deploy/a.json", &encrypted("a.json", &in_json.to_string(), &ours, "")),
            ("deploy/built/kustomization.yaml", generator),
            ("deploy/built/a.env", &encrypted("a.env", "# note\npassword=a=b\nempty=\n", &both, "")),
            ("deploy/built/key.pem", &encrypted("key.pem", "any\nbytes", &ours, "")),
            ("deploy/built/unused.yaml", &encrypted("a.yaml", "a: b", &theirs, "")),
        ]);
        cluster.sync_from(&folder);
        assert_says(
            &cluster.failed_sync(),
            &["deploy/a.json:1: it is encrypted with SOPS", "decryption.secretRef"],
        );
        cluster.edit_sync("shop", json!({"decryption": {"secretRef": {"name": "age"}}}));
        assert_says(&cluster.failed_sync(), &["the Secret age does not exist"]);
        cluster.kubectl(&format!("create secret generic age --from-file {file}"));
        cluster.hearth("sync shop");
        for name in ["whole", "part", "loose"] {
            assert_eq!(
                [value(&cluster, name, "password"), value(&cluster, name, "lines")],
                ["s3cret: é", "a\nb\n"]
            );
        }
        assert_eq!(cluster.kubectl("get app whole -o jsonpath={.spec.replicas}"), "0");
        assert_eq!(value(&cluster, "json", "password"), "<s3cret>");
        assert_eq!(
            [value(&cluster, "made", "password"), value(&cluster, "made", "pem")],
            ["a=b", "any\nbytes"]
        );

        let without = |word: &'static str| {
            move |text: &str| Vec::from_iter(text.lines().filter(|line| !line.contains(word))).join("\n")
        };
        let refusal = |file: &str, change: &dyn Fn(&str) -> String| {
            edit(&folder, file, change);
            let said = cluster.failed_sync();
            git(&folder, "git revert --no-edit HEAD");
            assert!(!said.contains("s3cret"), "{said}");
            said
        };
        assert_says(
            &refusal("deploy/part.yaml", &|text| text.replace("name: part", "name: stolen")),
            &["part.yaml:1: its MAC does not match"],
        );
        assert_says(&refusal("deploy/loose.yaml", &without("password")), &["its MAC does not match"]);
        assert_says(
            &refusal("deploy/loose.yaml", &|text| text.replace("password:", "moved:")),
            &["stringData.moved: it has been changed"],
        );
        assert_says(&refusal("deploy/built/a.env", &without("password")), &["a.env: its MAC does not match"]);
        let for_others = encrypted("a.json", &in_json.to_string(), &theirs, "");
        assert_says(
            &refusal("deploy/a.json", &|_| for_others.clone()),
            &["none of the GitSync's keys opens it", &theirs],
        );

        let project = "services: {web: {image: shop, scale: 0, environment: [password]}}";
        commit(
            &folder,
            &[
                ("shop/compose.yaml", project),
                ("shop/.env", &encrypted("a.env", "password=hidden\n", &ours, "")),
            ],
        );
        cluster.edit_sync("shop", json!({"path": "shop/compose.yaml", "prune": false}));
        cluster.hearth("sync shop");
        let name = cluster.kubectl("get deployment web -o jsonpath={..secretRef.name}");
        assert_eq!(value(&cluster, &name, "password"), "hidden");
    });
}
