//! Saving a disk, and starting from it.

use std::process::Command;

use hearth_testbed::{isolated, output};
use serde_json::json;

use super::with_box;
use crate::harness::{Cluster, Registry, Store, until};

const SURVEY: &str = "cd /; find etc srv/www work usr/share/keyrings -path etc/hosts -prune -o -path etc/hostname -prune -o ! -type d -printf '%p %y %m %U %n %s %l\\n' | sort; cat work/one";

/// It fails if a folder goes while it is read.
fn blobs(cluster: &Cluster) -> Result<String, String> {
    let mut find = Command::new("find");
    output(find.arg(cluster.data.join("blobs")).args(["-mindepth", "2", "-type", "f", "-printf", "%P\\n"]))
}

#[test]
fn a_machine_from_a_snapshot_has_the_same_files_without_its_source_or_its_registry() {
    isolated(|| {
        let registry = Registry::start(None);
        let cluster = Cluster::up(Store::Embedded);
        let env = json!([{"name": "A", "value": "old"}, {"name": "B", "value": "old"}]);
        let offline = json!({"egress": {"default": "Deny"}});
        cluster.create_sandbox("box", json!({"image": registry.push_built("debian"), "user": "root", "env": env, "network": offline, "resources": {"memory": "100Mi"}}));
        let changes = "rm /etc/debian_version; rm -r /srv/www; mkdir /srv/www /work; cd /work; echo 1 > one; ln one two; ln -s /etc link; mkfifo fifo; \
                       touch .wh.mine; truncate -s 1G sparse; chown 33 one; chmod 4750 one";
        let before = cluster.exec("box", &format!("{changes}; {SURVEY}"));
        assert_eq!(cluster.hearth("snapshot box --name saved"), "saved\n");
        assert_eq!(cluster.kubectl("get snapshot saved -o jsonpath={.status.holds}"), r#"["Disk"]"#);
        cluster.exec("box", "echo 2 > /work/one");
        cluster.hearth("delete machine box");
        drop(registry);

        let child = |namespace: &str| {
            let spec = json!({"snapshotRef": "saved", "env": [{"name": "B", "value": "new"}]});
            cluster.apply(json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": {"name": "child", "namespace": namespace}, "spec": spec}));
        };
        child("default");
        assert_eq!(cluster.exec("child", SURVEY), before);
        assert_eq!(
            cluster.exec("child", "echo $A $B $(hostname) $(du -m /work/sparse)"),
            "old new child 0 /work/sparse\n"
        );
        assert_eq!(
            cluster.kubectl(
                "get placement child -o jsonpath={.spec.claim.memory},{..machine.network.egress.default}"
            ),
            "100Mi,Deny"
        );
        cluster.create_namespace("other");
        child("other");
        cluster.wait_for("other/child", "SnapshotNotFound");

        assert!(blobs(&cluster).unwrap().starts_with("default/snapshots/"));
        cluster.kubectl(r#"patch snapshot saved --type=merge -p {"spec":{"keepFor":"1s"}}"#);
        until("its data has gone with it", || blobs(&cluster), |left| left.as_deref() == Ok("")).unwrap();
        assert_eq!(cluster.exec("child", SURVEY), before);
    });
}

#[test]
fn forks_go_their_own_ways_from_a_running_a_suspended_or_a_finished_machine() {
    isolated(|| {
        let mut cluster = with_box(json!({}));
        cluster.exec("box", "echo parent > /story; echo tool > /usr/bin/made-here");
        let children = cluster.hearth("fork box --count 3");
        for child in children.lines() {
            assert_eq!(
                cluster.exec(child, "hostname >> /story; cat /story /usr/bin/made-here"),
                format!("parent\n{child}\ntool\n")
            );
        }
        let first = children.lines().next().unwrap();
        cluster.hearth(&format!("suspend {first}"));
        assert_eq!(
            cluster.exec(cluster.hearth(&format!("fork {first}")).trim(), "cat /story"),
            format!("parent\n{first}\n")
        );
        cluster.wait_for(first, "Suspended");

        let last = children.lines().last().unwrap();
        cluster.exec(last, "truncate -s 1T /vast");
        assert!(cluster.try_hearth(&format!("snapshot {last}")).unwrap_err().contains("past the limit"));
        assert_eq!(cluster.exec(last, "echo thawed"), "thawed\n");

        cluster.down();
        cluster.start();
        cluster.wait_for("box", "Interrupted");
        assert_eq!(cluster.exec(cluster.hearth("fork box").trim(), "cat /story"), "parent\n");
        assert_eq!(cluster.kubectl("get snapshots -o name"), "");
        assert!(cluster.try_hearth("snapshot absent").unwrap_err().contains("not found"));
    });
}
