//! Stopping and resizing a sandbox, and what several can share.

use hearth_testbed::isolated;
use serde_json::json;

use super::with_box;
use crate::harness::{Cluster, Store, until};

crate::in_both_isolations!(
    core: [],
    slow: [a_resized_sandbox_keeps_its_name_and_files, a_snapshot_becomes_an_image_that_an_admin_shares],
);

fn a_resized_sandbox_keeps_its_name_and_files() {
    let cluster =
        with_box(json!({"resources": {"memory": "256Mi", "disk": "200Mi"}, "expose": {"ports": [80]}}));
    let link = cluster.hearth("url box");
    cluster.exec("box", "echo kept >/note");
    assert!(cluster.try_hearth("resize box --disk 100Mi").unwrap_err().contains("disk"));
    cluster.hearth("resize box --memory 512Mi --disk 600Mi");
    let sizes = cluster.exec("box", "free -m | awk '/Mem/ { print $2 }'; df -m / | awk '/\\// { print $2 }'");
    assert!(sizes.lines().all(|mebibytes| mebibytes.parse::<u32>().unwrap() > 400), "{sizes}");
    assert_eq!((cluster.exec("box", "cat /note"), cluster.hearth("url box")), ("kept\n".into(), link));
}

#[test]
fn a_stopped_sandbox_gives_its_memory_back_and_outlasts_a_reboot() {
    isolated(|| {
        let mut cluster = Cluster::up_with(Store::Embedded, "--memory 1500Mi");
        cluster.hearth("run --keep --name box -- touch /kept");
        cluster.create_machine("next", json!({"sandbox": true}));
        cluster.wait_for("next", "Unplaceable");
        cluster.hearth("stop box");
        cluster.wait_for("next", "Running");
        assert!(cluster.try_exec("box", "true").unwrap_err().contains("hearth start"));
        cluster.hearth("delete machine next");
        cluster.down();
        cluster.start();
        cluster.hearth("start box");
        cluster.exec("box", "test -e /kept");
    });
}

fn a_snapshot_becomes_an_image_that_an_admin_shares() {
    let cluster = with_box(json!({}));
    cluster.exec("box", "echo prepared >/note; rm /usr/bin/tac");
    cluster.hearth("snapshot box --name prepared");
    assert_eq!(cluster.hearth("run --image snapshot/prepared -- cat /note"), "prepared\n");
    cluster.create("Image", "prepared", json!({"fromSnapshot": "prepared"}));
    cluster.kubectl("wait image/prepared --for condition=Ready --timeout 300s");
    cluster.hearth("delete snapshot prepared");

    cluster.create_namespace("tenant");
    cluster.create("NamespacePolicy", "tenant", json!({"hostImage": true, "images": ["default/prepared"]}));
    let images = || cluster.kubectl("get images -n tenant -o name");
    until("it is shared", images, |images| images.contains("prepared"));
    let check = "run -n tenant --isolation Container --image image/prepared -- ls /usr/bin/tac /note";
    let said = cluster.try_hearth(check).unwrap_err();
    assert!(said.contains("/note\n") && said.contains("tac': No such"), "{said}");
    cluster.create("NamespacePolicy", "tenant", json!({"hostImage": true}));
    until("it is taken back", images, String::is_empty);
}

#[test]
fn many_sandboxes_read_one_volume_and_none_writes_it() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create("Volume", "cache", json!({"size": "64Mi"}));
        cluster.hearth("run -v cache:/cache -- cp /etc/hostname /cache/filled");
        for name in ["one", "two"] {
            cluster.hearth(&format!("run --keep --name {name} -v cache:/cache:ro -- cat /cache/filled"));
            let said = cluster.try_exec(name, "mount -o remount,rw /cache; touch /cache/more").unwrap_err();
            assert!(said.contains("Read-only"), "{said}");
        }
    });
}

#[test]
fn run_and_fork_take_labels_and_names_and_a_fork_counts_against_the_quota() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let kubeconfig = cluster.kubeconfig();
        let flags = "run --keep --name box -l team=a --restart always --disk 1Gi --suspend-after-idle 1h";
        hearth_testbed::output(
            crate::harness::binary().arg("--kubeconfig").arg(kubeconfig).args(flags.split(' ')),
        )
        .unwrap();
        cluster.hearth("fork box --name copy --count 2");
        let forks = cluster.kubectl(
            "get machines -l team=a,hearth.dev/forked-from=box -o jsonpath={.items[*].metadata.name}",
        );
        assert_eq!(forks, "copy-1 copy-2");
        cluster.kubectl("create quota full --hard limits.memory=3Gi");
        assert!(cluster.try_hearth("fork box").unwrap_err().contains("exceeded quota"));
    });
}
