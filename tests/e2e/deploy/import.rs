//! Images that were made elsewhere.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{isolated, output, scratch};
use serde_json::json;

use super::{assert_says, built_images, page, project};
use crate::harness::{Cluster, Store, guest_kernel};

/// A folder with `root`, which is a small root filesystem, and with whatever the script makes.
fn made(script: &str) -> PathBuf {
    let folder = scratch("import");
    let root =
        "mkdir -p root/bin; cp /bin/busybox root/bin; ln -s busybox root/bin/cat; echo here >root/note";
    output(
        Command::new("sh")
            .args(["-ec", &format!("{root}; {script}")])
            .arg(built_images())
            .current_dir(&folder),
    )
    .unwrap();
    folder
}

#[test]
fn each_form_of_archive_runs_and_a_damaged_one_is_refused_before_the_upload() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let folder = made(
            "copy() { skopeo --insecure-policy copy --quiet oci:$0:busybox $1; }
             copy oci-archive:oci.tar; copy docker-archive:docker.tar:busybox:1; gzip -k docker.tar
             tar -C root -cf root.tar .; xz -k root.tar; zstd -q root.tar; echo text >note.txt
             head -c 900000 docker.tar >short.tar; head -c 900000 root.tar >short-root.tar; head -c 300000 root.tar.xz >short.xz
             cp docker.tar flipped.tar; printf xxxx | dd of=flipped.tar bs=1 seek=900000 conv=notrunc status=none",
        );
        let import = |file: &str| {
            output(cluster.hearth_command(&format!("image import --name mine {file}")).current_dir(&folder))
        };
        let layout = built_images().display().to_string();
        for (file, cause) in [
            ("note.txt", "neither a tar archive nor an ext4 filesystem"),
            ("short.tar", "cut short"),
            ("short-root.tar", "cut short"),
            ("short.xz", "cannot decompress it"),
            ("flipped.tar", "does not match its digest"),
            ("root", "pack a root filesystem with tar"),
            (&layout, "choose one with --tag: debian for linux/"),
        ] {
            assert_says(&import(file).unwrap_err(), &[cause]);
        }
        assert_eq!(cluster.stored_blobs().len(), 0);

        for file in ["oci.tar", "docker.tar", "docker.tar.gz", &format!("{layout} --tag busybox")] {
            assert!(import(file).unwrap().starts_with("mine@sha256:"));
            assert_eq!(cluster.hearth("run --image image/mine -- basename /a/b"), "b\n", "{file}");
        }
        for file in ["root.tar.xz", "root.tar.zst"] {
            import(file).unwrap();
            assert_eq!(cluster.hearth("run --image image/mine -- cat /note"), "here\n", "{file}");
        }
        let mut piped = cluster.hearth_command("image import - --name piped --start");
        output(piped.arg("cat /note").stdin(File::open(folder.join("root.tar")).unwrap())).unwrap();
        assert_eq!(cluster.run("once", json!({"image": null, "imageRef": "piped"})), "here\n");
    });
}

#[test]
fn an_ext4_filesystem_runs_in_a_microvm_and_nowhere_else() {
    isolated(|| {
        let cluster = Cluster::up_on(
            "static",
            Store::Embedded,
            &format!("--vmm emulated --guest-kernel {}", guest_kernel()),
        );
        let folder = made(
            "mke2fs -q -t ext4 -d root root.ext4 64M; head -c 9000000 root.ext4 >short; cp root.ext4 dirty; debugfs -w -R 'feature needs_recovery' dirty",
        );
        let import = |file: &str| {
            output(cluster.hearth_command(&format!("image import --name disk {file}")).current_dir(&folder))
        };
        assert_says(&import("short").unwrap_err(), &["cut short"]);
        assert_says(&import("dirty").unwrap_err(), &["run e2fsck"]);
        import("root.ext4").unwrap();
        let spec = |isolation: &str| json!({"image": null, "imageRef": "disk", "isolation": isolation, "command": ["cat", "/note"]});
        assert_eq!(cluster.run("vm", spec("MicroVM")), "here\n");
        cluster.create_machine("container", spec("Container"));
        assert!(
            cluster.wait_for("container", "ImageInvalid").to_string().contains("needs `isolation: MicroVM`")
        );
    });
}

#[test]
fn a_dockerfile_is_built_by_the_users_own_builder_or_else_in_the_cluster() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let dockerfile = "FROM scratch\nCOPY busybox /\nCOPY index.html /www/\nWORKDIR /www\nEXPOSE 81\nHEALTHCHECK --retries=7 CMD [\"/busybox\", \"true\"]\nCMD [\"/busybox\", \"httpd\", \"-f\", \"-p\", \"81\"]\n";
        let folder = project(&[("Dockerfile", dockerfile), ("index.html", "from a Dockerfile")]);
        let storage = scratch("containers");
        std::fs::copy("/bin/busybox", folder.join("busybox")).unwrap();
        let settings = format!(
            "[storage]\ndriver = \"vfs\"\ngraphroot = \"{0}/graph\"\nrunroot = \"{0}/run\"\n",
            storage.display()
        );
        let deploy = |flags: &str| {
            let mut command = cluster.hearth_command(&format!("--json deploy {flags}"));
            command
                .current_dir(&folder)
                .env("CONTAINERS_STORAGE_CONF", cluster.file(&settings))
                .env("BUILDAH_ISOLATION", "chroot");
            command
        };
        let said = output(deploy("--builder buildah").env("PATH", &storage)).unwrap_err();
        assert_says(&said, &["buildah is not installed", "--builder cluster"]);
        assert_says(&output(deploy("").env("PATH", &storage)).unwrap(), &["\"changed\":true"]);
        assert_eq!(page(""), "from a Dockerfile");
        cluster.trust_new_versions("web");
        assert_says(&output(&mut deploy("--builder buildah")).unwrap(), &["\"changed\":true"]);
        assert_eq!(page(""), "from a Dockerfile");
        assert_eq!(
            cluster.kubectl("get app web -o jsonpath={.spec.template.readiness.failureThreshold}"),
            "7"
        );
        assert_says(
            &output(&mut deploy("--builder buildah")).unwrap(),
            &["\"sent_bytes\":0", "\"changed\":false"],
        );
    });
}
