//! Images whose source is in a repository.

use std::path::Path;
use std::process::Command;

use hearth_testbed::{isolated, output, run, scratch};
use serde_json::json;

use super::{Mirror, SERVE, assert_says, page, project, write};
use crate::harness::{Cluster, Store};
use crate::network::OUTSIDE;

/// Commits the files to a repository that can be served as plain files, and gives the commit.
pub fn commit(repository: &Path, files: &[(&str, &str)]) -> String {
    write(repository, files);
    let script = "git init -q -b main; git add .; git -c user.name=Ada -c user.email=ada@example.org commit -qm Change; \
        git update-server-info; git rev-parse HEAD";
    output(Command::new("sh").args(["-ec", script]).env("HOME", scratch("home")).current_dir(repository))
        .unwrap()
        .trim()
        .into()
}

/// Runs a script in a repository that can be served as plain files.
pub fn git(repository: &Path, script: &str) {
    let script = format!(
        "git() {{ command git -c user.name=Ada -c user.email=ada@example.org \"$@\"; }}; {script}; git update-server-info"
    );
    output(Command::new("sh").args(["-ec", &script]).env("HOME", scratch("home")).current_dir(repository))
        .unwrap();
}

#[test]
fn a_private_repository_is_built_and_its_credentials_reach_no_step() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::up(Store::Embedded);
        let repository = mirror.folder.join("private");
        let url = format!("http://{OUTSIDE}/private/.git");
        let first = commit(&repository, &[("site/index.html", "one"), ("README", "")]);
        let folder =
            project(&[("hearth.build", &format!("run: echo $(ls -A /app /run /tmp) >seen\n{SERVE}"))]);
        let flags = format!("--git {url} --git-path site --git-secret git");
        assert_says(
            &cluster.try_deploy(&folder, &format!("--git {url}")).unwrap_err(),
            &["the step source exited with 128", "Username"],
        );
        assert_says(
            &cluster.try_deploy(&folder, &flags).unwrap_err(),
            &["the build cannot start: the Secret git does not exist"],
        );
        cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "stringData": {"username": "ada", "password": "p $'w"}}));
        cluster.deploy(&folder, &flags);
        cluster.trust_new_versions("web");
        assert_eq!([page(""), page("seen")], ["one", "/app: index.html /run: /tmp:\n"]);
        assert_eq!(cluster.wait_for_image("web", "Ready")["commit"], first);

        commit(&repository, &[("README", "a change outside the folder")]);
        let said = cluster.deploy(&folder, &flags);
        assert!(said.contains("has not changed") && !said.contains("==> run"), "{said}");
        commit(&repository, &[("site/index.html", "two")]);
        cluster.deploy(&folder, "");
        assert_eq!(page(""), "two");
        cluster.deploy(&folder, &format!("{flags} --git-ref {first}"));
        assert_eq!(page(""), "one");
        assert_says(
            &cluster.try_deploy(&folder, &flags.replace("site", "absent")).unwrap_err(),
            &["The repository has no folder absent"],
        );
        write(&folder, &[("index.html", "local")]);
        cluster.deploy(&folder, "--no-git");
        assert_eq!(page(""), "local");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_base_without_git_gets_it_for_a_checkout_over_ssh_and_does_not_keep_it() {
    isolated(|| {
        let mirror = Mirror::start();
        let cluster = Cluster::up_on("debian", Store::Embedded, "--vmm none");
        let keys = scratch("keys").join("key");
        cluster.create_mirrored_base();
        run(&["sh", "-c", "openssl genrsa 2048 >$0", keys.to_str().unwrap()]);
        let key = std::fs::read_to_string(keys).unwrap();
        let steps = "run: mkdir -p /run/sshd ~/.ssh; chmod 600 key; ssh-keygen -yf key >~/.ssh/authorized_keys\n\
            run: git init -q; git add index.html; git -c user.name=Ada -c user.email=ada@example.org commit -qm First\n";
        let folder = project(&[
            (
                "hearth.build",
                &format!(
                    "base: image/debian\npackages: git openssh-server\n{steps}start: busybox httpd -f -p $PORT"
                ),
            ),
            ("key", &key),
            (".hearthignore", "!key"),
            ("index.html", "over ssh"),
        ]);
        cluster.deploy(&folder, "--name forge");
        cluster.create_machine("ssh", json!({"image": null, "imageRef": "forge", "user": "0", "command": ["/usr/sbin/sshd", "-De"], "port": 22}));
        let address = cluster.wait_for("ssh", "Running")["address"].as_str().unwrap().to_owned();
        let secret = |known_hosts: String| {
            let data =
                json!({"ssh-privatekey": key.trim_end().replace('\n', "\r\n"), "known_hosts": known_hosts});
            cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "git"}, "stringData": data}));
        };
        let folder = project(&[(
            "hearth.build",
            "base: image/debian\nrun: ! command -v git\nstart: busybox httpd -f -p $PORT",
        )]);
        let flags = format!("--git root@{address}:/app --git-secret git");
        secret(String::new());
        assert_says(&cluster.try_deploy(&folder, &flags).unwrap_err(), &["Host key verification failed"]);
        secret(format!("{address} {}", cluster.exec("ssh", "cat /etc/ssh/ssh_host_ed25519_key.pub")));
        assert!(!cluster.deploy(&folder, &flags).contains("==> packages"));
        assert_eq!(page(""), "over ssh");

        // A parent that is fetched over HTTP gets ssh for its submodule.
        let parent = mirror.folder.join("parent");
        let module = cluster.exec("ssh", "git -C /app rev-parse HEAD");
        let modules = format!("[submodule \"lib\"]\npath = lib\nurl = root@{address}:/app\n");
        commit(&parent, &[(".gitmodules", &modules)]);
        git(
            &parent,
            &format!(
                "git update-index --add --cacheinfo 160000,{},lib; git commit -qm Module",
                module.trim()
            ),
        );
        cluster.deploy(&folder, &format!("--git http://{OUTSIDE}/parent/.git --git-secret git"));
        assert_eq!(page("lib/"), "over ssh");
    });
}
