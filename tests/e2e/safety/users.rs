//! A container's users are not the host's, nor another tenant's.

use hearth_testbed::{eventually, isolated};
use serde_json::json;
use tar::{Builder, Header};

use super::with_volume;
use crate::deploy::{Mirror, assert_says};
use crate::harness::{Cluster, EmulatedHost, Registry, Store};
use crate::images::{OURS, busybox};

/// Each test runs with mapped IDs, and as on a kernel that cannot map an overlay.
macro_rules! mapped_and_shifted {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn mapped() {
                hearth_testbed::isolated(|| super::$test(""));
            }

            #[test]
            fn shifted() {
                hearth_testbed::isolated(|| super::$test("--shift-owners"));
            }
        }
    )*};
}

mapped_and_shifted!(
    two_tenants_share_no_id_and_files_keep_the_owners_that_a_container_gave_them,
    an_image_with_high_ids_runs_as_its_user,
    apt_and_sudo_work,
);

/// The first and the last of the host's IDs that a machine has.
fn host_ids(cluster: &Cluster, machine: &str) -> [u64; 2] {
    let map = cluster.exec(machine, "cat /proc/self/uid_map");
    assert_eq!(map, cluster.exec(machine, "cat /proc/self/gid_map"));
    let numbers = Vec::from_iter(map.split_whitespace().map(|number| number.parse::<u64>().unwrap()));
    assert_eq!(numbers.len(), 3, "{map}");
    [numbers[1], numbers[1] + numbers[2] - 1]
}

fn two_tenants_share_no_id_and_files_keep_the_owners_that_a_container_gave_them(flags: &str) {
    const OWNERS: &str = "stat -c %u:%g:%a /bin/busybox /file /tool";
    const EXPECTED: &str = "0:0:755\n1234:5678:600\n0:0:4755\n";
    let mut cluster = Cluster::up_on("busybox", Store::Embedded, &format!("--vmm none {flags}"));
    cluster.kubectl("create namespace other");
    cluster.create_sandbox("other/box", json!({}));
    cluster.create_sandbox("box", json!({"restart": "Always", "command": ["sleep", "1234"]}));
    let ours = host_ids(&cluster, "box");
    let theirs = host_ids(&cluster, "box -n other");
    assert!(theirs[0] > 65_535 && ours[0] > theirs[1], "{ours:?} {theirs:?}");
    assert_eq!(cluster.on_host("ps -o uid= -p $(pgrep -xf 'sleep 1234')").trim(), ours[0].to_string());
    assert_eq!(cluster.exec("box", "id -u"), "0\n");

    let make = "touch /file /tool; chown 1234:5678 /file; chmod 600 /file; chmod 4755 /tool";
    assert_eq!(cluster.exec("box", &format!("{make}; {OWNERS}")), EXPECTED);
    cluster.hearth("snapshot box --name saved");
    cluster.create("Machine", "fork", json!({"snapshotRef": "saved"}));
    cluster.wait_for("fork", "Running");
    assert_eq!(cluster.exec("fork", OWNERS), EXPECTED);
    cluster.create("Volume", "data", json!({"size": "16Mi"}));
    cluster.run("writer", with_volume("touch /data/file; chown 1234:5678 /data/file"));

    // As after a change of kernel. With the other tenant gone, the range is another too.
    cluster.hearth("delete machine box -n other");
    if cluster.arguments.extract_if(.., |flag| flag == "--shift-owners").count() == 0 {
        cluster.restart_with("--shift-owners");
    } else {
        cluster.down();
        cluster.start();
    }
    assert_eq!(eventually("it runs again", || cluster.try_exec("box", OWNERS)), EXPECTED);
    assert_eq!(cluster.run("reader", with_volume("stat -c %u:%g /data/file")), "1234:5678\n");
}

fn an_image_with_high_ids_runs_as_its_user(flags: &str) {
    let registry = Registry::start(None);
    let cluster = Cluster::up_with(Store::Embedded, flags);
    let mut layer = Builder::new(Vec::new());
    let mut header = Header::new_gnu();
    header.set_uid(1_000_650_000);
    header.set_gid(70_000);
    header.set_mode(0o600);
    header.set_size(4);
    layer.append_data(&mut header, "private", &b"mine"[..]).unwrap();
    registry.push_layers("high", "1", OURS, &[(&busybox(), "cat"), (&layer.into_inner().unwrap(), "cat")]);
    let script = "echo ' too' >>/private; /busybox cat /private; /busybox stat -c %u:%g /private";
    let image = format!("{}/high:1", registry.address);
    let spec =
        json!({"image": image, "user": "1000650000:70000", "command": ["/busybox", "sh", "-c", script]});
    assert_eq!(cluster.run("job", spec), "mine too\n1000650000:70000\n");
}

fn apt_and_sudo_work(flags: &str) {
    let _mirror = Mirror::start();
    let cluster = Cluster::up_on("debian", Store::Embedded, &format!("--vmm none {flags}"));
    cluster.create_sandbox("box", json!({"user": "root"}));
    let source = format!("deb [trusted=yes] http://{}/packages ./", crate::network::OUTSIDE);
    cluster.exec(
        "box",
        &format!(
            "set -e; echo '{source}' >/etc/apt/sources.list; apt-get update; apt-get install -y sudo
             useradd -m ada; echo 'ada ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ada"
        ),
    );
    assert_eq!(cluster.exec("box -u ada", "id -un; sudo touch /made; stat -c %U /made"), "ada\nroot\n");
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_host_without_user_namespaces_says_so_and_runs_containers_only_with_its_flag() {
    isolated(|| {
        let host = EmulatedHost::boot(&[]);
        host.shell("echo 0 >/proc/sys/user/max_user_namespaces").unwrap();
        let mut cluster = Cluster::up_in(host, "busybox", "--vmm none");
        let advice = cluster.on_host("hearth doctor --vmm none || true");
        assert_says(&advice, &["user namespaces", "--containers-as-host-root"]);
        cluster.create_machine("job", json!({"command": ["sleep", "1000"]}));
        assert_says(&cluster.wait_for("job", "Unplaceable").to_string(), &["Container"]);
        cluster.restart_with("--containers-as-host-root");
        assert_eq!(cluster.wait_for("job", "Running")["unenforced"], json!(["userNamespace"]));
    });
}
