//! `disk` and a Volume's `size` hold.

use std::process::Command;

use hearth_testbed::{eventually, isolated, output, run};
use serde_json::json;
use tar::{Builder, Header};

use super::with_volume;
use crate::deploy::assert_says;
use crate::harness::{Cluster, EmulatedHost, Mounted, Registry, Store, until};
use crate::images::{OURS, busybox};
use crate::upgrade::release;

/// Writes to a file until that fails, and prints the error and then how many MiB the file has.
pub fn fill(file: &str) -> String {
    format!(
        "dd if=/dev/zero of={file} bs=1M count=4000 2>&1 | grep -o 'No space left'; du -m {file} | cut -f 1"
    )
}

#[track_caller]
pub fn assert_filled(printed: &str, mebibytes: u32) {
    let held = printed.strip_prefix("No space left\n").and_then(|size| size.trim().parse::<u32>().ok());
    assert!(held.is_some_and(|held| held.abs_diff(mebibytes) <= 2 + mebibytes / 20), "{printed}");
}

fn taken_mebibytes(cluster: &Cluster, name: &str) -> u32 {
    let folder = cluster.disk_of(name);
    // `du` fails if a file goes while it counts, and still gives the sum.
    let (Ok(said) | Err(said)) = output(Command::new("du").arg("-smx").arg(folder));
    said.split('\t').next().unwrap().parse().unwrap()
}

#[test]
fn a_writer_gets_enospc_at_its_size_and_space_is_taken_as_it_is_used() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create_sandbox("roomy", json!({"resources": {"disk": "8Gi"}}));
        assert!(taken_mebibytes(&cluster, "roomy") < 8);
        cluster.create_sandbox("box", json!({"resources": {"disk": "64Mi"}}));
        assert_eq!(cluster.wait_for("box", "Running")["unenforced"], json!(null));
        for file in ["/big", "/usr/local/big", "/tmp/big"] {
            assert_filled(&cluster.exec("box", &format!("{}; rm {file}", fill(file))), 64);
        }
        cluster.exec("box", "head -c 50M /dev/urandom >/big; sync");
        assert!(taken_mebibytes(&cluster, "box") >= 50);
        cluster.exec("box", "rm /big; sync");
        until("the host has it back", || taken_mebibytes(&cluster, "box"), |taken| *taken < 10);

        // Neither empty files, nor the daemon's own folder, nor a restart of the agent are a way round it.
        let many =
            "mkdir /many; cd /many; seq 100000 | xargs touch 2>&1 | grep -om1 'No space left'; rm -r /many";
        assert_eq!(cluster.exec("box", many), "No space left\n");
        assert_says(&cluster.try_exec("box", "touch /dev/.hearth/state/big").unwrap_err(), &["denied"]);
        cluster.kill();
        cluster.start();
        assert_filled(&cluster.exec("box", &fill("/big")), 64);
        assert_eq!(cluster.exec("box", "echo answers"), "answers\n");
        assert_eq!(cluster.exec("roomy", "head -c 100M /dev/zero >/big && echo fits"), "fits\n");
    });
}

fn a_volume_is_held_to_its_size_and_grows(cluster: &Cluster) {
    cluster.create("Volume", "data", json!({"size": "32Mi"}));
    assert_filled(
        &cluster.run("first", with_volume(&format!("echo kept >/data/note; {}", fill("/data/a")))),
        32,
    );
    cluster.create("Volume", "data", json!({"size": "160Mi"}));
    assert_filled(&cluster.run("second", with_volume(&fill("/data/b"))), 128);
    assert_eq!(cluster.run("third", with_volume("cat /data/note")), "kept\n");
}

#[test]
fn a_volume_is_held_to_its_size_and_can_grow() {
    isolated(|| a_volume_is_held_to_its_size_and_grows(&Cluster::up(Store::Embedded)));
}

#[test]
fn with_no_loop_devices_a_writer_is_stopped_with_a_reason_and_keeps_its_data() {
    isolated(|| {
        let _hidden = Mounted::over_loop_devices();
        let cluster = Cluster::up(Store::Embedded);
        cluster.create("Volume", "data", json!({"size": "16Mi"}));
        cluster.create_sandbox("modest", json!({"resources": {"disk": "16Mi"}}));
        let overrun = "head -c 40M /dev/zero >/big; sleep 1000";
        cluster
            .create_machine("disk", json!({"command": ["sh", "-c", overrun], "resources": {"disk": "16Mi"}}));
        // In one call, or it could be stopped with only a part of that written.
        cluster.create_machine("volume", with_volume("fallocate -l 40M /data/big; sleep 1000"));
        assert_says(&cluster.wait_for("disk", "GuestFailed").to_string(), &["more than its `disk`"]);
        assert_says(&cluster.wait_for("volume", "GuestFailed").to_string(), &["more than its size"]);
        assert_eq!(cluster.wait_for("modest", "Running")["unenforced"], json!(null));

        cluster.create_machine("reader", with_volume("du -m --apparent-size /data/big"));
        assert_says(&cluster.wait_for("reader", "StartFailed").to_string(), &["holds 40Mi", "raise"]);
        cluster.create("Volume", "data", json!({"size": "64Mi"}));
        cluster.wait_for("reader", "Succeeded");
        assert_eq!(cluster.hearth("logs reader"), "40\t/data/big\n");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn sizes_hold_on_xfs() {
    isolated(|| {
        let host = EmulatedHost::boot(&["mkfs.xfs"]);
        let script = "truncate -s 8G /xfs; mkfs.xfs -q /xfs; mkdir -p /var/lib/hearth; mount -t xfs -o loop /xfs /var/lib/hearth";
        host.shell(&format!("set -e; {script}")).unwrap();
        let cluster = Cluster::up_in(host, "busybox", "--vmm none");
        let spec = json!({"command": ["sh", "-c", fill("/big")], "resources": {"disk": "32Mi"}});
        assert_filled(&cluster.run("job", spec), 32);
        a_volume_is_held_to_its_size_and_grows(&cluster);
    });
}

/// A cluster whose whole data folder is a disk of this size. Drop the cluster first.
pub fn on_small_disk(size: &str, flags: &str) -> (Mounted, Cluster) {
    let mut cluster = Cluster::new(Store::Embedded, 7443, &format!("up --name host-1 --vmm none {flags}"));
    let image = hearth_testbed::scratch("disk").join("image");
    let script = "truncate -s $2 $0; mkfs.ext4 -q -m 0 $0; mount -o loop $0 \"$1\"; rmdir \"$1/lost+found\"; chmod 700 \"$1\"";
    run(&["sh", "-ec", script, image.to_str().unwrap(), cluster.data.to_str().unwrap(), size]);
    let disk = Mounted(cluster.data.clone());
    cluster.start();
    (disk, cluster)
}

#[test]
fn a_machine_that_was_promised_more_than_the_host_has_is_refused_before_the_host_is_full() {
    isolated(|| {
        let (_disk, cluster) = on_small_disk("600M", "--disk 100Gi");
        cluster.create_sandbox("neighbour", json!({}));
        cluster.create_sandbox("hog", json!({}));
        assert!(cluster.exec("hog", &format!("{}; sync", fill("/big"))).starts_with("No space left\n"));
        cluster.kubectl("create configmap still-works");
        assert_eq!(
            cluster.exec("neighbour", "head -c 1M /dev/zero >/small && sync /small && echo fits"),
            "fits\n"
        );
        assert_eq!(cluster.exec("hog", "cat /big | tr -d '\\0' | wc -c"), "0\n");
        cluster.hearth("delete machine hog");
        assert_eq!(cluster.shell("later", "echo ran"), "ran\n");
    });
}

#[test]
fn an_image_that_cannot_fit_fails_once() {
    isolated(|| {
        let registry = Registry::start(None);
        let (_disk, cluster) = on_small_disk("150M", "--disk 100Gi");
        let mut layer = Builder::new(Vec::new());
        let mut header = Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(160 << 20);
        layer.append_data(&mut header, "big", &vec![1; 160 << 20][..]).unwrap();
        registry.push_layers(
            "big",
            "1",
            OURS,
            &[(&busybox(), "cat"), (&layer.into_inner().unwrap(), "zstd")],
        );
        let spec = json!({"image": format!("{}/big:1", registry.address), "command": ["/busybox"]});
        cluster.create_machine("job", spec.clone());
        assert_says(&cluster.wait_for("job", "ImageTooLarge").to_string(), &["does not fit"]);
        // A second try would fail in another way.
        drop(registry);
        cluster.create_machine("again", spec);
        cluster.wait_for("again", "ImageTooLarge");
        assert_eq!(cluster.shell("later", "echo ran"), "ran\n");
    });
}

#[test]
fn a_host_keeps_back_cpu_memory_and_disk() {
    isolated(|| {
        let (_disk, cluster) = on_small_disk("1G", "");
        let capacity = cluster.api().get("/apis/hearth.dev/v1/hosts/host-1")["status"]["capacity"].take();
        let offered =
            |name: &str| capacity[name].as_str().unwrap().parse::<hearth_types::Quantity>().unwrap();
        let number = |script: &str| cluster.on_host(script).trim().parse::<u64>().unwrap();
        assert!(offered("cpu").millis() + 100 <= number("nproc") * 1000, "{capacity}");
        assert!(
            offered("memory").bytes() + (256 << 20)
                <= number("awk '/MemTotal/ {print $2}' /proc/meminfo") << 10
        );
        assert!((800 << 20..930 << 20).contains(&offered("disk").bytes()), "{capacity}");
    });
}

#[test]
#[ignore = "builds the release: hack/test --full runs it"]
fn a_volume_and_a_disk_of_the_release_that_are_over_their_size_keep_all_their_files() {
    isolated(|| {
        let mut cluster = Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none");
        cluster.start_with(|command| {
            let mut release = release();
            release.args(command.get_args());
            *command = release;
        });
        cluster.kubectl("create namespace shop");
        cluster.kubectl("create namespace idle");
        cluster.create_sandbox("shop/box", json!({}));
        cluster.create("Volume", "data", json!({"size": "16Mi"}));
        let volumes = json!([{"name": "data", "path": "/data"}]);
        cluster.create_sandbox(
            "box",
            json!({"restart": "Always", "volumes": volumes, "resources": {"disk": "16Mi"}}),
        );
        let make = "for at in /data /root; do head -c 40M /dev/urandom >$at/big; chown 99999:7 $at/big; ln $at/big $at/same; done";
        let look = "md5sum /data/big /root/big; stat -c %u:%g:%h:%Y /data/big /root/big";
        let before = cluster.exec("box", &format!("{make}; {look}"));

        cluster.down();
        cluster.start();
        assert_eq!(eventually("it runs again", || cluster.try_exec("box", look)), before);
        for file in ["/data/more", "/root/more"] {
            assert!(cluster.exec("box", &fill(file)).starts_with("No space left"));
        }
        let policies = cluster.kubectl("get namespacepolicies -o jsonpath={..name},{..hostImage}");
        assert_eq!(policies, "shop,true");
    });
}
