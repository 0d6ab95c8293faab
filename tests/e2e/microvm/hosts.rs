//! What needs a kind of host that this computer may not be: one with working KVM, or with cgroup v2.

use hearth_testbed::{eventually, isolated, output, scratch};
use serde_json::json;

use super::{in_microvms, saving, sharing, small};
use crate::apps::app;
use crate::harness::emulated_host::KERNEL;
use crate::harness::{Cluster, EmulatedHost, Store, binary, guest_kernel, http_get, until};

const URL: &str = "http://web.default.localhost:7080";

/// Directly if a guest boots on this computer, and otherwise in an emulated host.
fn with_firecracker() -> Cluster {
    let flags = |kernel: &str| format!("--vmm firecracker --guest-kernel {kernel} --cpu 4");
    let mut doctor = binary();
    doctor.args([
        "doctor",
        "--vmm=firecracker",
        "--guest-deadline=5s",
        "--guest-kernel",
        &guest_kernel(),
        "--data-dir",
    ]);
    let cluster = if output(doctor.arg(scratch("doctor"))).is_ok_and(|said| said.contains("with KVM")) {
        println!("on this computer's KVM");
        Cluster::up_on("busybox", Store::Embedded, &flags(&guest_kernel()))
    } else {
        println!("in an emulated host");
        Cluster::up_in(EmulatedHost::boot(&["firecracker", "jailer"]), "busybox", &flags(KERNEL))
    };
    let vmm = || cluster.api().get("/apis/hearth.dev/v1/hosts/host-1")["status"]["vmm"].take();
    let vmm = until("it has booted a guest", vmm, |vmm| vmm["name"] != "Checking");
    assert_eq!(vmm["name"], "Firecracker", "{vmm}");
    println!("{vmm}");
    cluster
}

fn serve(cluster: &Cluster, mut template: serde_json::Value) {
    template["command"] = json!(["sh", "-c", "hostname > /index.html; exec httpd -f -h /"]);
    template["port"] = json!(80);
    cluster.apply(app("web", 1, cluster.filled(template)));
    cluster.kubectl("wait --for=condition=Ready app/web --timeout=120s");
    assert!(eventually("it serves", || http_get(URL)).starts_with("web-"));
}

#[test]
#[ignore = "needs firecracker and jailer on PATH: hack/test --full runs it if they are"]
fn firecracker_boots_serves_and_outlives_its_agent() {
    in_microvms(|| {
        let mut cluster = with_firecracker();
        serve(&cluster, small());
        println!("boot and HTTP through the gateway: passed");
        cluster.create_counter("box");
        let vmms = cluster.vmms();
        let number = cluster.counts_past("box", 0);
        assert_eq!(vmms.len(), 2);
        let jail = cluster.on_host(&format!(
            "cd /proc/{}; ls root | xargs; awk '/^(Uid|NSpid)/ {{print $NF}}' status; wc -l < net/dev",
            vmms[0]
        ));
        let [files, user, pid, links] = jail.lines().collect::<Vec<_>>()[..] else { panic!("{jail}") };
        assert!(
            files.contains("api.sock") && !files.contains("etc") && user != "0" && (pid, links) == ("1", "3"),
            "{jail}"
        );
        println!("exec, under the jailer as user {user} with only loopback: passed");

        cluster.kill();
        cluster.start();
        cluster.counts_past("box", number);
        assert!(eventually("it serves again", || http_get(URL)).starts_with("web-"));
        assert_eq!(cluster.vmms(), vmms);
        println!("agent restart: passed");
        saving::survive_kills_while_suspending_and_resuming(&mut cluster, "box", 4, 2000);
        println!("agent killed in suspends and resumes: passed");

        cluster.hearth("exec box -d -- sh -c reboot${IFS}-f");
        cluster.wait_for("box", "GuestFailed");
        cluster.hearth("delete apps,machines --all");
        until(
            "nothing is left",
            || cluster.on_host("ip link | grep hth || test $? = 1") + &cluster.vmms().concat(),
            String::is_empty,
        );
    });
}

#[test]
#[ignore = "needs firecracker and jailer on PATH: hack/test --full runs it if they are"]
fn firecracker_suspends_resumes_and_forks() {
    in_microvms(|| {
        let cluster = with_firecracker();
        let number = saving::count_through_five_suspends(&cluster);
        println!("five suspends and resumes: passed");
        saving::count_in_ten_forks(&cluster, number);
        println!("ten forks: passed");
    });
}

#[test]
#[ignore = "needs firecracker and jailer on PATH: hack/test --full runs it if they are"]
fn firecracker_shares_a_disk_among_forks() {
    in_microvms(|| sharing::forks_share_their_disk(&with_firecracker()));
}

#[test]
#[ignore = "needs firecracker and jailer on PATH: hack/test --full runs it if they are"]
fn firecracker_starts_before_the_memory_has_arrived() {
    in_microvms(|| sharing::start_before_the_memory_has_arrived(&mut with_firecracker()));
}

#[test]
#[ignore = "needs firecracker and jailer on PATH: hack/test --full runs it if they are"]
fn firecracker_keeps_volumes() {
    in_microvms(|| {
        crate::volumes::keep_synced_writes(&with_firecracker());
        println!("Volumes through a suspend, a killed VMM and growth: passed");
    });
}

/// Its init container leaves a file, which its other container prints as PID 1.
fn run_a_pod(cluster: &Cluster, runtime_class: Option<&str>) {
    let container = |name: &str, script: &str| {
        json!({
            "name": name, "image": cluster.image, "command": ["sh", "-c", script],
            "resources": {"requests": {"cpu": "100m"}, "limits": {"memory": "32Mi", "cpu": "1"}}, "volumeMounts": [{"name": "work", "mountPath": "/work"}],
        })
    };
    let spec = json!({
        "runtimeClassName": runtime_class,
        "restartPolicy": "Never",
        "initContainers": [container("first", "echo left > /work/file")],
        "containers": [container("main", "echo $$$$ $(cat /work/file /sys/fs/cgroup/memory.max)")],
        "volumes": [{"name": "work", "emptyDir": {}}],
    });
    cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "whole"}, "spec": spec}));
    cluster.kubectl("wait pod/whole --for=jsonpath={.status.phase}=Succeeded --timeout=600s");
    assert_eq!(cluster.kubectl("logs whole -c main"), "1 left 33554432\n");
}

#[test]
#[ignore = "needs firecracker and jailer on PATH: hack/test --full runs it if they are"]
fn firecracker_runs_a_pod() {
    in_microvms(|| {
        run_a_pod(&with_firecracker(), Some("microvm"));
        println!("a Pod with an init container: passed");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn containers_work_on_cgroup_v2() {
    isolated(|| {
        let mut cluster = Cluster::up_in(EmulatedHost::boot(&[]), "busybox", "--vmm none");
        assert!(cluster.on_host("hearth doctor").contains("v2; CPU and memory limits are enforced"));
        serve(&cluster, json!({}));
        run_a_pod(&cluster, None);
        cluster.create_sandbox(
            "box",
            json!({"resources": {"memory": "64Mi", "cpu": "200m", "cpuLimit": "500m"}}),
        );
        let limits = cluster.exec("box", "cd /sys/fs/cgroup; cat memory.max cpu.weight cpu.max pids.max; ! echo max 2>/dev/null > memory.max");
        assert_eq!(limits, "67108864\n20\n50000 100000\n256\n");

        let greedy = json!({"command": ["dd", "if=/dev/zero", "of=/dev/null", "bs=100M"], "resources": {"memory": "32Mi"}});
        cluster.create_machine("greedy", greedy);
        cluster.wait_for("greedy", "OutOfMemory");
        crate::containers::fail_a_launch(&cluster);

        cluster.hearth("suspend box");
        cluster.kill();
        cluster.start();
        let frozen = "cat /sys/fs/cgroup/hearth-*/*/cgroup.events | grep -c 'frozen 1' || true";
        assert_eq!(cluster.on_host(frozen), "1\n");
        cluster.hearth("resume box");
        assert_eq!(cluster.on_host(frozen) + &cluster.exec("box", "echo awake"), "0\nawake\n");

        cluster.down();
        assert_eq!(
            cluster.on_host("find /sys/fs/cgroup -mindepth 1 -type d; ip link | grep hth || test $? = 1"),
            ""
        );
    });
}
