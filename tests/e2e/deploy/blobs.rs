//! Who may read a blob, and when blobs and hosts' images are removed.

use std::fs;

use hearth_testbed::{isolated, output};
use hearth_types::Digest;
use serde_json::json;

use super::{IMAGES, SERVE, page, project, write};
use crate::harness::{Cluster, Store, guest_kernel, until};

impl Cluster {
    /// The digests in the blob store, of every namespace.
    pub fn stored_blobs(&self) -> Vec<String> {
        let found = output(std::process::Command::new("find").arg(self.data.join("blobs")).args([
            "-path",
            "*/content/*",
            "-printf",
            "sha256:%f\n",
        ]));
        let mut names = Vec::from_iter(found.unwrap_or_else(|partly| partly).lines().map(String::from));
        names.sort();
        names
    }
}

#[test]
fn a_blob_is_sent_once_and_no_other_namespace_gets_it_even_from_a_cache() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = project(&[("hearth.build", SERVE), ("index.html", "one")]);
        let mut random = fastrand::Rng::with_seed(3);
        fs::write(folder.join("video"), Vec::from_iter((0..3 << 20).map(|_| random.u8(..)))).unwrap();
        let deploy = |flags: &str| {
            let (lines, _) = cluster.json_lines(&format!("deploy {} {flags}", folder.display()));
            (
                lines[0]["sent_bytes"].as_u64().unwrap(),
                lines.last().unwrap()["data"]["digest"].as_str().unwrap().to_owned(),
            )
        };
        assert!(deploy("").0 > 3 << 20);
        write(&folder, &[("index.html", "two")]);
        let (sent, digest) = deploy("");
        assert!(sent < 1000 && page("") == "two" && page("hearth.build") == SERVE);
        assert_eq!(deploy("--name twin"), (0, digest.clone()));

        cluster.create_namespace("other");
        let blob = |namespace: &str| {
            cluster
                .api()
                .send("GET", &format!("{}/web/blobs/{digest}", IMAGES.replace("default", namespace)), "")
                .0
        };
        assert_eq!((blob("default"), blob("other")), (200, 404));
        let thief = json!({"imageRef": format!("web@{digest}")});
        cluster.apply(json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": {"name": "thief", "namespace": "other"}, "spec": thief}));
        cluster.wait_for("other/thief", "ImageNotFound");
        assert_eq!(cluster.api().send("PUT", &format!("{IMAGES}/web/blobs/{digest}"), "forged").0, 400);

        assert!(deploy("-n other").0 > 3 << 20 && blob("other") == 200);
        cluster.kubectl("delete namespace other");
        cluster.create_namespace("other");
        assert_eq!(blob("other"), 404);
    });
}

#[test]
fn a_made_up_layer_cannot_show_the_hosts_files() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let put = |bytes: &[u8]| {
            let digest = Digest::of(bytes);
            let file = cluster.file(bytes);
            output(
                cluster
                    .api()
                    .curl("PUT", &format!("{IMAGES}/x/blobs/{digest}"))
                    .arg("--fail")
                    .arg("--upload-file")
                    .arg(file),
            )
            .unwrap();
            digest
        };
        let mut archive = tar::Builder::new(Vec::new());
        let mut link = tar::Header::new_gnu();
        link.set_entry_type(tar::EntryType::Symlink);
        link.set_size(0);
        archive.append_link(&mut link, "usr", &cluster.data).unwrap();
        let layer = json!({"form": "Changes", "parts": [put(&archive.into_inner().unwrap())]});
        let digest =
            put(json!({"base": {"image": "host"}, "layers": [layer], "config": {}}).to_string().as_bytes());
        cluster.create_machine(
            "x",
            json!({"image": null, "imageRef": format!("x@{digest}"), "command": ["true"]}),
        );
        assert!(cluster.wait_for("x", "ImageInvalid").to_string().contains("it replaces the host's /usr"));
    });
}

#[test]
fn blobs_and_layers_go_once_nothing_needs_them_and_not_before() {
    isolated(|| {
        let mut cluster =
            Cluster::up_with(Store::Embedded, "--keep-blobs 3s --keep-images 2s --min-free-disk 0");
        let folder = project(&[("hearth.build", SERVE), ("index.html", "one")]);
        cluster.deploy(&folder, "");
        cluster.trust_new_versions("web");
        write(&folder, &[("index.html", "two")]);
        cluster.deploy(&folder, "");
        cluster.settled_machines();
        let needed = cluster.stored_blobs();
        let layers = cluster.layers().len();
        cluster.api().write("PUT", &format!("{IMAGES}/web/blobs/{}", Digest::of(b"stray")), "stray");
        until("the stray blob has gone", || cluster.stored_blobs(), |stored| *stored == needed);
        assert_eq!((cluster.layers().len(), layers), (3, 3), "the disk has room");

        cluster.kill();
        *cluster.arguments.iter_mut().find(|word| *word == "0").unwrap() = "100".into();
        cluster.start();
        until("the first version's layer has gone", || cluster.layers(), |layers| layers.len() == 2);
        assert_eq!(page(""), "two");
        // Only the App's history still names that version.
        cluster.hearth("rollout undo web");
        assert_eq!(page(""), "one");

        cluster.hearth("delete app web");
        until(
            "nothing is left",
            || (cluster.stored_blobs(), cluster.layers()),
            |(blobs, layers)| blobs.is_empty() && layers.is_empty(),
        );
    });
}

#[test]
fn a_snapshot_that_cannot_be_read_keeps_the_blobs_of_its_own_namespace_only() {
    isolated(|| {
        let cluster = Cluster::up_with(Store::Embedded, "--keep-blobs 1s");
        cluster.create_namespace("other");
        cluster.create_sandbox("box", json!({}));
        cluster.hearth("snapshot box --name damaged");
        cluster.kubectl("wait --for=condition=Ready snapshot/damaged");
        for data in fs::read_dir(cluster.data.join("blobs/default/snapshots")).unwrap() {
            let path = data.unwrap().path();
            let mut bytes = fs::read(&path).unwrap();
            bytes[100] ^= 1;
            fs::write(path, bytes).unwrap();
        }
        for namespace in ["default", "other"] {
            let images = IMAGES.replace("default", namespace);
            cluster.api().write(
                "PUT",
                &format!("{images}/web/blobs/{}", Digest::of(namespace.as_bytes())),
                namespace,
            );
        }
        let kept = [Digest::of(b"default").to_string()];
        until("only the other's blob has gone", || cluster.stored_blobs(), |stored| *stored == kept);
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_template_goes_under_pressure_and_a_suspended_microvm_loses_nothing() {
    isolated(|| {
        let flags =
            format!("--vmm emulated --guest-kernel {} --keep-images 10s --min-free-disk 100", guest_kernel());
        let cluster = Cluster::up_on("busybox", Store::Embedded, &flags);
        let templates = || {
            output(
                std::process::Command::new("find")
                    .arg(cluster.data.join("node/microvm"))
                    .args(["-name", "template"]),
            )
        };
        cluster.create_sandbox("box", json!({"isolation": "MicroVM", "resources": {"memory": "256Mi"}}));
        cluster.exec("box", "echo kept >/dev/shm/note");
        assert_eq!(templates().unwrap().lines().count(), 1);
        cluster.hearth("suspend box");
        until(
            "the template and the disk have gone",
            || (templates().ok(), cluster.layers().len()),
            |found| *found == (Some(String::new()), 1),
        );
        cluster.hearth("resume box");
        assert_eq!(cluster.exec("box", "cat /dev/shm/note"), "kept\n");
        cluster.create_sandbox("next", json!({"isolation": "MicroVM", "resources": {"memory": "256Mi"}}));
    });
}
