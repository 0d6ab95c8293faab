//! An Image from Git has what a clone would have, and no secret that was not asked for.

use std::fs;

use hearth_testbed::isolated;
use serde_json::json;

use super::git::{commit, git};
use super::{Mirror, assert_says, write};
use crate::harness::{Cluster, Store};
use crate::network::OUTSIDE;

impl Cluster {
    fn create_checkout(&self, name: &str, repository: &str, path: &str) {
        let url = format!("http://{OUTSIDE}/{repository}/.git");
        let git = json!({"url": url, "path": path, "secretRef": {"name": "git"}});
        self.create_image(name, json!({"from": "host", "source": {"git": git}}));
    }
}

#[test]
fn lfs_files_and_submodules_are_fetched_and_what_cannot_be_published_is_refused() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::up(Store::Embedded);
        let login = json!({"username": "\u{feff}ada\r\n", "password": "p $'w\r\n"});
        cluster.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "stringData": login}),
        );

        let module = commit(&mirror.folder.join("private-lib"), &[("module", "module ")]);
        let repository = mirror.folder.join("private");
        let modules = format!("[submodule \"lib\"]\npath = good/lib\nurl = git@{OUTSIDE}:private-lib/.git\n");
        write(
            &repository,
            &[
                (".gitmodules", &modules),
                (".hearthignore", "good/\n"),
                ("good/.hearthignore", "drafts/\r\n!/.env\r\n"),
                ("good/film.bin", "film "),
                ("good/.env", "asked"),
                ("good/.env.example", ""),
                ("good/drafts/.env", ""),
                ("secret/.env.local", ""),
                ("broad/.hearthignore", "!dist/**\n"),
                ("broad/dist/.env", ""),
                ("broad/vendor/.env", ""),
                ("link/index.html", ""),
                ("lost/film.bin", "lost"),
            ],
        );
        let script = format!(
            "git init -q -b main; git lfs install --local; git lfs track '*.bin'; ln -s ../good link/assets
            openssl genpkey -algorithm ed25519 >'secret/my [key]'; git add .
            git update-index --add --cacheinfo 160000,{module},good/lib; git commit -qm First
            rm $(grep -rlx lost .git/lfs/objects)"
        );
        git(&repository, &script);
        let newer = mirror.folder.join("newer");
        fs::create_dir(&newer).unwrap();
        git(&newer, "git init -q -b main --object-format=sha256");
        let long_id = commit(&newer, &[("index.html", "")]);

        cluster.create_checkout("good", "private", "good");
        cluster.wait_for_image("good", "Ready");
        assert_eq!(
            cluster.hearth("run --image image/good -- cat film.bin lib/module .env"),
            "film module asked"
        );
        assert_eq!(cluster.hearth("run --image image/good -- ls"), "film.bin\nlib\n");
        cluster.create_checkout("newer", "newer", ".");
        assert_eq!(cluster.wait_for_image("newer", "Ready")["commit"], long_id);
        for (path, cause) in [
            ("secret", "a private key: .env.local my [key]."),
            ("broad", "a private key: dist/.env vendor/.env."),
            ("link", "lead out of the folder link: assets."),
            ("lost", "Git LFS did not give these files: film.bin."),
        ] {
            cluster.create_checkout(path, "private", path);
            assert_says(&cluster.wait_for_image(path, "BuildFailed").to_string(), &[cause]);
        }
    });
}
