//! A deploy uploads what the user meant, and names what it does not.

use std::fs;
use std::os::unix::fs::symlink;

use hearth_testbed::{isolated, output, scratch};

use super::git::{commit, git};
use super::{assert_says, page, project, write};
use crate::harness::{Cluster, Store};

const SERVER: &str = "-- python3 -m http.server 8080";

#[test]
fn secrets_and_ignored_files_stay_behind_and_what_would_be_broken_is_refused() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = project(&[("tracked.log", ""), ("deep/notes", ""), (".env", "TOKEN=made-up")]);
        commit(&folder, &[(".dockerignore", "notes\n"), (".hearthignore", ".*ignore\rdraft\r")]);
        git(
            &folder,
            "echo '*.log' >.gitignore; echo mine >>.git/info/exclude; openssl genpkey -algorithm ed25519 >identity",
        );
        write(&folder, &[("new.log", ""), ("mine", ""), ("notes", ""), ("draft", "")]);
        let said = cluster.deploy(&folder, SERVER);
        let uploaded = cluster.hearth("run --image image/web -- find . -type f");
        let mut uploaded = Vec::from_iter(uploaded.lines());
        uploaded.sort();
        assert_eq!(uploaded, ["./deep/notes", "./tracked.log"]);
        assert_says(&said, &["private key: .env, identity;", "left out by .dockerignore: notes"]);

        write(&folder, &[("../shared/style.css", "")]);
        symlink("../shared", folder.join("assets")).unwrap();
        assert_says(&cluster.try_deploy(&folder, "").unwrap_err(), &["assets -> ../shared"]);

        let other = folder.with_file_name("блог-web");
        write(&other, &[("index.html", "")]);
        assert_says(&cluster.try_deploy(&other, "").unwrap_err(), &["give one with --name"]);
    });
}

#[test]
fn a_dockerfile_that_comes_later_is_built_but_publishes_no_secret() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = project(&[("index.html", "plain")]);
        cluster.deploy(&folder, SERVER);

        let dockerfile = "FROM scratch\nARG PAGE\nCOPY . /www\nWORKDIR /www/$PAGE\n\
            CMD [\"/www/busybox\", \"httpd\", \"-f\", \"-p\", \"8080\"]\n";
        write(
            &folder,
            &[("Dockerfile", dockerfile), ("public/index.html", "built"), (".env", "TOKEN=made-up")],
        );
        fs::copy("/bin/busybox", folder.join("busybox")).unwrap();
        let storage = scratch("containers");
        let settings = cluster.file(format!(
            "[storage]\ndriver = \"vfs\"\ngraphroot = \"{0}/graph\"\nrunroot = \"{0}/run\"\n",
            storage.display()
        ));
        // Only this builder is to be found.
        symlink("/usr/bin/buildah", storage.join("buildah")).unwrap();
        let deploy = |flags: &str| {
            let mut command = cluster.hearth_command(&format!("--json deploy {flags}"));
            command.env("CONTAINERS_STORAGE_CONF", &settings).env("BUILDAH_ISOLATION", "chroot");
            output(command.env("PATH", &storage).current_dir(&folder))
        };
        assert_says(&deploy("").unwrap_err(), &["copies a .env file or a private key into the image: .env;"]);
        write(&folder, &[(".dockerignore", ".env")]);
        assert_says(&deploy("--build-env PAGE=public").unwrap(), &["the Dockerfile's command replaces"]);
        assert_eq!(page(""), "built");
        assert_says(&deploy("").unwrap(), &["\"changed\":false"]);

        assert_says(&deploy(&format!("--image host {SERVER}")).unwrap(), &["Dockerfile is passed over"]);
        assert_says(&deploy("").unwrap(), &["Dockerfile is passed over", "\"changed\":false"]);
        assert_eq!(page(""), "plain");
    });
}
