//! Pulling and unpacking, with images made to test one rule each.

use std::fs;
use std::path::Path;

use hearth_testbed::{isolated, scratch};
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::harness::{Cluster, Registry, Store, until};

pub const OURS: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// A tar archive. Each member is `NAME/` for a folder, `NAME=TEXT`, `NAME->TARGET`, `NAME=>HARD`, or `NAME#` for a device.
fn archive(members: &[&str]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for member in members {
        let link = |arrow, kind| member.split_once(arrow).map(|(name, target)| (kind, name, target, ""));
        let (kind, name, target, text) = link("->", EntryType::Symlink)
            .or(link("=>", EntryType::Link))
            .or(member.split_once('=').map(|(name, text)| (EntryType::Regular, name, "", text)))
            .or(member.strip_suffix('#').map(|name| (EntryType::Block, name, "", "")))
            .unwrap_or((EntryType::Directory, member, "", ""));
        let mut header = Header::new_gnu();
        // Byte for byte, because the crate would refuse names that climb.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(text.len() as u64);
        header.set_cksum();
        archive.append(&header, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn busybox() -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    archive.append_path_with_name("/bin/busybox", "busybox").unwrap();
    archive.into_inner().unwrap()
}

fn shell(cluster: &Cluster, name: &str, image: &str, script: &str) -> String {
    cluster.run(name, json!({"image": image, "command": ["/busybox", "sh", "-c", script]}))
}

fn message(cluster: &Cluster, name: &str, reason: &str) -> String {
    cluster.wait_for(name, reason)["conditions"][0]["message"].as_str().unwrap().into()
}

#[test]
fn layers_apply_as_the_specification_says_and_are_shared() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let base = busybox();
        let lower = archive(&[
            "t/opaque/old=1",
            "t/opaque/sub/old=1",
            "t/anew/old=1",
            "t/gone=1",
            "t/was-folder/old=1",
            "t/was-file=1",
            "t/real/",
            "t/link->real",
            "t/original=shared",
        ]);
        let upper = archive(&[
            "t/opaque/sub/early=2",
            "t/opaque/.wh..wh..opq=",
            "t/opaque/new=2",
            "t/.wh.anew=",
            "t/anew/",
            "t/anew/new=2",
            "t/.wh.gone=",
            "t/was-folder=2",
            "t/was-file/",
            "t/link/through=2",
            "t/hard=>t/original",
            "t/own=2",
            "t/.wh.own=",
            "t/disk#",
        ]);
        registry.push_layers("rules", "1", OURS, &[(&base, "gzip"), (&lower, "zstd"), (&upper, "cat")]);
        let listing = shell(
            &cluster,
            "rules",
            &format!("{}/rules:1", registry.address),
            "cd /t; find . | sort | xargs; cat hard",
        );
        let expected = ". ./anew ./anew/new ./hard ./link ./opaque ./opaque/new ./opaque/sub ./opaque/sub/early ./original ./own \
                        ./real ./real/through ./was-file ./was-folder\nshared";
        assert_eq!(listing, expected);

        registry.push_layers("other", "1", OURS, &[(&base, "cat"), (&lower, "gzip")]);
        assert_eq!(shell(&cluster, "other", &format!("{}/other:1", registry.address), "cat /t/gone"), "1");
        assert_eq!(cluster.layers().len(), 3);
    });
}

/// Each of these layers names its folders, and so is unpacked before those below it are there.
#[test]
fn layers_that_are_unpacked_side_by_side_give_what_they_would_in_turn() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let base = busybox();
        let layers = [
            &["t/", "t/covered/", "t/covered/old=1", "t/twice/", "t/twice/old=1", "t/real/", "t/link->real"]
                [..],
            &[
                "t/",
                "t/covered=2",
                "t/gone=2",
                "t/anew/",
                "t/anew/old=2",
                "t/opaque/",
                "t/opaque/old=2",
                "t/shared=2",
            ],
            &["t/", "t/covered/", "t/covered/new=3", "t/own=3", "t/own-too=>t/own"],
            &[
                "t/",
                "t/.wh.gone=",
                "t/.wh.anew=",
                "t/anew/",
                "t/anew/new=4",
                "t/opaque/",
                "t/opaque/new=4",
                "t/opaque/.wh..wh..opq=",
            ],
            &["t/", "t/twice=5", "t/twice/", "t/twice/new=5"],
            &["t/", "t/early=6", "t/link/through=6", "t/shared-too=>t/shared"],
        ]
        .map(archive);
        let stack = Vec::from_iter([&base].into_iter().chain(&layers).map(|layer| (&layer[..], "gzip")));
        registry.push_layers("many", "1", OURS, &stack);
        let list = "cd /t; /busybox grep -r . * | /busybox grep -v ^link/ | /busybox sort | /busybox xargs";
        assert_eq!(
            shell(&cluster, "many", &format!("{}/many:1", registry.address), list),
            "anew/new:4 covered/new:3 early:6 opaque/new:4 own-too:3 own:3 real/through:6 shared-too:2 shared:2 twice/new:5\n"
        );
    });
}

#[test]
fn a_layer_cannot_write_outside_its_image() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let victim = scratch("v");
        fs::write(victim.join("kept"), "secret").unwrap();
        let at = victim.to_str().unwrap();
        let members = [
            format!("door->{at}"),
            format!("../../../../../../../..{at}/climbed=1"),
            "door/linked=1".into(),
            "door/.wh.kept=".into(),
        ];
        let attack = archive(&members.each_ref().map(String::as_str));
        registry.push_layers("first", "1", OURS, &[(&attack, "cat"), (&busybox(), "cat")]);
        registry.push_layers("later", "1", OURS, &[(&busybox(), "cat"), (&attack, "cat")]);
        for name in ["first", "later"] {
            assert_eq!(
                shell(&cluster, name, &format!("{}/{name}:1", registry.address), "ls /door/"),
                "climbed\nlinked\n"
            );
        }
        registry.push_layers("thief", "1", OURS, &[(&archive(&[&format!("stolen=>{at}/kept")]), "cat")]);
        cluster.create_machine("thief", json!({"image": format!("{}/thief:1", registry.address)}));
        assert!(message(&cluster, "thief", "ImagePullFailed").contains("cannot unpack /stolen"));

        let left: Vec<_> = fs::read_dir(&victim).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, [Path::new("kept")]);
    });
}

#[test]
fn links_of_an_image_lead_no_mount_out_of_it_or_over_the_kernels_folders() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let outside = scratch("outside");
        let at = outside.display();
        let links = ["dev", "proc", "sys", "data"].map(|name| format!("{name}->{at}/{name}"));
        let mut members = Vec::from_iter(links.iter().map(String::as_str));
        members.extend(["top->/", "devices->dev/shm"]);
        registry.push_layers("links", "1", OURS, &[(&busybox(), "cat"), (&archive(&members), "cat")]);
        cluster.create("Volume", "kept", json!({"size": "64Mi"}));
        cluster.kubectl("create secret generic key --from-literal a=b");
        let with = |field: &str, mount| {
            let script =
                "/busybox stat -f -c %T /dev /proc /sys; /busybox awk '$2 ~ /data$/ {print $2}' /proc/mounts";
            json!({"image": format!("{}/links:1", registry.address), "command": ["/busybox", "sh", "-c", script], field: [mount]})
        };

        for (field, mount) in [
            ("volumes", json!({"name": "kept", "path": "/data"})),
            ("files", json!({"secret": "key", "path": "/data"})),
        ] {
            assert_eq!(cluster.run(field, with(field, mount)), format!("tmpfs\nproc\nsysfs\n{at}/data\n"));
        }
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
        for (name, real) in [("top", "/"), ("devices", "/dev/shm")] {
            cluster.create_machine(name, with("files", json!({"secret": "key", "path": format!("/{name}")})));
            let said = message(&cluster, name, "StartFailed");
            assert!(said.contains(&format!("turns the folder /{name} into {real},")), "{said}");
        }
    });
}

#[test]
fn an_index_gives_this_hosts_build_or_says_that_there_is_none() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let build = |architecture| {
            let marker = archive(&[&format!("built-for={architecture}")]);
            registry.push_layers(
                "multi",
                architecture,
                architecture,
                &[(&busybox(), "cat"), (&marker, "cat")],
            )
        };
        let index = |builds| json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": builds});
        let pushed = registry.push_manifest("multi", "both", &index(vec![build("s390x"), build(OURS)]));
        registry.push_manifest("multi", "foreign", &index(vec![build("s390x")]));

        let by_digest = format!("{}/multi@{}", registry.address, pushed["digest"].as_str().unwrap());
        assert_eq!(shell(&cluster, "both", &by_digest, "cat /built-for"), OURS);
        for (tag, words) in [("foreign", "no build for linux/"), ("s390x", "built for linux/s390x")] {
            cluster.create_machine(tag, json!({"image": format!("{}/multi:{tag}", registry.address)}));
            assert!(message(&cluster, tag, "ImageInvalid").contains(words));
        }
    });
}

#[test]
fn a_missing_or_forged_image_shows_and_recovers_when_it_is_put_right() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let spec = |name| json!({"image": format!("{}/{name}:1", registry.address), "command": ["/busybox", "cat", "/text"]});
        cluster.create_machine("late", spec("late"));
        cluster.wait_for("late", "ImageNotFound");
        assert!(cluster.kubectl("get machine late").contains("ImageNotFound"));
        let told =
            |text: &String| text.contains("FailedToStart") && text.contains("the registry does not have it");
        until("describe says why", || cluster.kubectl("describe machine late"), told);
        registry.push_layers("late", "1", OURS, &[(&busybox(), "cat"), (&archive(&["text=late"]), "cat")]);
        cluster.wait_for("late", "Succeeded");

        let genuine = archive(&["text=good"]);
        let forged = archive(&["text=evil"]);
        registry.push_layers("forged", "1", OURS, &[(&busybox(), "cat"), (&genuine, "cat")]);
        registry.tamper(&genuine, &forged);
        cluster.create_machine("forged", spec("forged"));
        assert!(message(&cluster, "forged", "ImageInvalid").contains("does not match the digest"));
        assert_eq!(cluster.layers().len(), 2);
        registry.tamper(&genuine, &genuine);
        cluster.wait_for("forged", "Succeeded");
        assert_eq!(cluster.hearth("logs forged"), "good");
    });
}

#[test]
fn latest_is_asked_for_again_and_other_tags_are_not() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let address = registry.address.clone();
        let mut count = 0;
        let mut read = |tag: &str| {
            count += 1;
            shell(&cluster, &format!("m{count}"), &format!("{address}/app{tag}"), "cat /text")
        };
        for text in ["old", "new"] {
            for tag in ["latest", "1"] {
                registry.push_layers(
                    "app",
                    tag,
                    OURS,
                    &[(&busybox(), "cat"), (&archive(&[&format!("text={text}")]), "cat")],
                );
            }
            until("latest has moved", || read(""), |found| found == text);
            assert_eq!(read(":1"), "old");
        }
    });
}

#[test]
fn a_private_image_needs_credentials_in_each_namespace_even_when_it_is_cached() {
    isolated(|| {
        let registry = Registry::start(Some("ada:hunter2"));
        let cluster = Cluster::up(Store::Embedded);
        let mut spec = json!({"image": registry.push_built("static"), "command": ["/busybox", "echo", "pulled"], "imagePullSecret": "login"});
        let log_in = |namespace: &str, password: &str| {
            let flags = format!(
                "--docker-server={} --docker-username=ada --docker-password={password}",
                registry.address
            );
            cluster.kubectl(&format!("create secret docker-registry login -n {namespace} {flags}"));
        };
        log_in("default", "hunter2");
        assert_eq!(cluster.run("allowed", spec.clone()), "pulled\n");

        cluster.kubectl("create namespace other");
        log_in("other", "guess");
        cluster.create_machine("other/guessing", spec.clone());
        spec["imagePullSecret"].take();
        cluster.create_machine("other/anonymous", spec);
        for name in ["other/guessing", "other/anonymous"] {
            assert!(message(&cluster, name, "ImageDenied").contains("imagePullSecret"));
        }
    });
}
