//! A fleet in which nothing fails.

use std::collections::BTreeSet;

use hearth_testbed::{eventually, isolated, output, scratch};
use serde_json::{Value, json};

use super::computer::{Computer, Program, TESTER};
use super::load::{Load, ask};
use super::rig::{Fleet, OURS, hearth_on, web};
use crate::deploy::assert_says;
use crate::harness::{Cluster, Registry, Store, guest_kernel, until};

const SERVE: &str = "head -c 3000000 /dev/zero >/big; exec busybox httpd -f -p 8080 -h /";

fn fetch(address: &str) -> String {
    format!("timeout 20 busybox wget -qO- http://{address}:8080/big | wc -c")
}

/// With sandboxes that have `extra` in their specs.
fn namespaces_and_rules_hold_across_hosts(fleet: &Fleet, extra: Value) {
    let with = |mut spec: Value| {
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        spec
    };
    let serving = |ingress: &str| {
        with(json!({"command": ["sh", "-c", SERVE], "port": 8080, "network": {"ingress": ingress}}))
    };
    fleet.create_namespace("other");
    let open = fleet.sandbox("open", "b", serving("Namespace"));
    let closed = fleet.sandbox("closed", "b", serving("None"));
    let neighbour = fleet.sandbox("box", "a", with(json!({})));
    fleet.sandbox("other/box", "a", with(json!({})));
    let reaches =
        |machine: &str, address: &str| fleet.exec(machine, &fetch(address)).unwrap().trim() == "3000000";
    for server in ["open", "closed"] {
        until("it serves", || reaches(server, "127.0.0.1"), |serves| *serves);
    }
    assert_eq!(
        [reaches("box", &open), reaches("box", &closed), reaches("box -n other", &open)],
        [true, false, false]
    );

    let far = &fleet.nodes[1].computer;
    let far_gateway = far.shell("ip -brief address show hearth-vxw | grep -o '10[0-9.]*'");
    let connects = |address: &str, port: u16| {
        fleet.exec("box", &format!("timeout 3 busybox nc {address} {port} -e true")).is_ok()
    };
    // Of another host it reaches only the gateway, and that only as the public does.
    assert_eq!(
        [connects(&far.address, 7080), connects(&far.address, 7444), connects(far_gateway.trim(), 7080)],
        [true, false, false]
    );
    if extra["isolation"] == "MicroVM" {
        let own = fleet.exec("box -n other", &format!("ip address flush dev eth0; ip address add {neighbour}/21 dev eth0; ip route replace default via 10.214.0.1; ip -4 address"));
        assert_says(&own.unwrap(), &[&neighbour]);
        let taken =
            || far.shell("grep hearth-vxw /proc/net/dev").split_whitespace().nth(2).unwrap().to_owned();
        let before = taken();
        assert_eq!((reaches("box -n other", &open), taken()), (false, before));
    }
    for (allowed, is_reached) in [(format!("{closed}/32"), false), (format!("{open}/32"), true)] {
        fleet.patch(
            "machines/box",
            json!({"spec": {"network": {"egress": {"default": "Deny", "allow": [{"cidr": allowed}]}}}}),
        );
        fleet.wait_for("machines", "box", "Running");
        assert_eq!(reaches("box", &open), is_reached);
    }
    fleet.patch("machines/box", json!({"spec": {"network": {"egress": null}}}));

    fleet.exec("box", "echo kept >/note").unwrap();
    fleet.create("Snapshot", "box", json!({"machine": "box"}));
    fleet.wait_for("snapshots", "box", "Ready");
    fleet.create(
        "Machine",
        "fork",
        json!({"snapshotRef": "box", "hostSelector": {"kubernetes.io/hostname": "c"}}),
    );
    assert_eq!(fleet.wait_for("machines", "fork", "Running")["host"], "c");
    assert_eq!((fleet.exec("fork", "cat /note"), reaches("fork", &open)), (Ok("kept\n".into()), true));
}

#[test]
fn an_app_spreads_is_reached_from_anywhere_in_its_namespace_and_is_drained_with_no_failed_request() {
    isolated(|| {
        let fleet = Fleet::start();
        fleet.create("App", "web", web(3));
        fleet.wait_for("apps", "web", "Running");
        assert_eq!(fleet.hosts_of("web"), "abc");
        for node in &fleet.nodes {
            let mut seen = BTreeSet::new();
            until(
                "every replica has answered",
                || (seen.extend(ask(&node.computer.address)), seen.len()).1,
                |count| *count == 3,
            );
        }
        namespaces_and_rules_hold_across_hosts(&fleet, json!({}));

        // Built on one host, stored in the bucket, and run on the others.
        fleet.hearth(
            "deploy manifests --name files --image host --port 8080 --replicas 2 -- busybox httpd -f -p 8080",
        );
        assert_eq!(
            fleet.bucket.folder.read_dir().unwrap().count(),
            3,
            "the store's ID, Snapshots by name, and the rest by UID"
        );
        for [_, replica, _] in fleet.replicas("web") {
            let page = || fleet.exec(&replica, "busybox wget -qO- http://files:8080/hello.yaml");
            assert_says(&eventually("its host has heard of the App", page), &["kind: App"]);
        }
        assert!(
            fleet.exec("box -n other", "busybox wget -qO- http://files.default.svc:8080/hello.yaml").is_err()
        );

        let _busy = hearth_testbed::Daemon::spawn(fleet.hearth_command("exec open -- sh -c").arg(
            "x=$(head -c 30000000 /dev/zero | tr '\\0' x); for i in $(seq 999999); do :; done; sleep 99",
        ));
        let top =
            || serde_json::from_str::<Value>(&fleet.hearth("top --json")).unwrap()["data"]["items"][0].take();
        until("it is the busiest", top, |first| {
            first["name"] == "open"
                && first["cpu_millis"].as_u64() > Some(20)
                && first["memory_bytes"].as_u64() > Some(10 << 20)
        });
        assert_says(
            &fleet.nodes[1].status(7445, "metrics"),
            &[
                r#"hearth_machine_memory_bytes{namespace="default",machine="open"}"#,
                "hearth_machine_start_seconds_count",
            ],
        );
        assert_says(&fleet.nodes[1].status(7446, "metrics"), &["hearth_gateway_request_seconds_count"]);

        let load = Load::through(&fleet.nodes);
        for server in &fleet.control {
            let script = format!(
                "kubectl get --raw /traffic --server https://{}:7443 2>&1 | head -n 1",
                server.address
            );
            let read = || {
                hearth_testbed::output(
                    std::process::Command::new("sh")
                        .args(["-c", &script])
                        .env("KUBECONFIG", &fleet.kubeconfig),
                )
                .unwrap()
            };
            until("each server has the gateways' rates", read, |said| said.contains(r#""name":"web""#));
        }
        fleet.create("Volume", "data", json!({"size": "16Mi"}));
        fleet.sandbox("keeper", "c", json!({"volumes": [{"name": "data", "path": "/data"}]}));
        assert_says(
            &fleet.hearth("drain c"),
            &["default/fork stays: it is no App's", "default/keeper stays: its Volume data", "c is drained"],
        );
        assert!(
            fleet.hosts_of("web").len() == 3
                && !(fleet.hosts_of("web") + &fleet.hosts_of("files")).contains('c')
        );
        load.assert_none_failed();

        fleet.hearth("delete machine fork keeper");
        fleet.hearth("delete volume data");
        fleet.create("Machine", "late", json!({"image": "host", "command": ["true"], "hostSelector": {"kubernetes.io/hostname": "c"}, "resources": {"cpu": "1500m"}}));
        assert_says(&fleet.wait_for("machines", "late", "Unplaceable").to_string(), &["is drained"]);
        let metrics =
            String::from_utf8(fleet.api.exchange(http::Request::get("/metrics"), Vec::new()).unwrap().1)
                .unwrap();
        assert_says(
            &metrics,
            &[
                r#"hearth_unplaceable{resource="cpu"} 1.5"#,
                r#"hearth_host_empty{host="c"} 1"#,
                r#"hearth_host_empty{host="a"} 0"#,
                "hearth_store_bytes",
                "hearth_queue_depth",
            ],
        );
        fleet.hearth("drain c --undo");
        until(
            "it runs",
            || fleet.get(&format!("{OURS}/machines/late")),
            |machine| machine["status"]["phase"] == "Succeeded",
        );
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn microvms_are_held_to_their_namespace_across_hosts_and_fork_onto_another() {
    isolated(|| {
        let fleet = Fleet::start_with(
            "",
            &format!("--vmm emulated --guest-kernel {} --insecure-registry {TESTER}:5000", guest_kernel()),
        );
        let registry = Registry::start(None);
        let image = registry.push_built("busybox").replace(&registry.address, &format!("{TESTER}:5000"));
        let relay = format!("busybox nc -ll -p 5000 -e busybox nc {}", registry.address.replace(':', " "));
        let _relay = hearth_testbed::Daemon::spawn(std::process::Command::new("env").args(relay.split(' ')));
        namespaces_and_rules_hold_across_hosts(&fleet, json!({"image": image, "isolation": "MicroVM"}));
        assert_eq!(fleet.get(&format!("{OURS}/snapshots/box"))["status"]["holds"], json!(["Memory", "Disk"]));
    });
}

#[test]
fn a_node_outlasts_many_lifetimes_of_its_certificate() {
    isolated(|| {
        let lan = super::computer::Lan::new();
        let computer = Computer::new(&lan, 11);
        let data = scratch("node");
        let cluster = Cluster::up_at(
            "0.0.0.0",
            Store::Embedded,
            &format!("--advertise {TESTER} --certificate-lifetime 6s"),
        );
        let line = cluster.hearth("token create").replacen("hearth ", "", 1);
        let mut node = Program::start(hearth_on(&computer, &data, &format!("{line} --name a --vmm none")));
        cluster.create_sandbox("there", json!({"hostSelector": {"kubernetes.io/hostname": "a"}}));
        let mut certificates = BTreeSet::new();
        let renewals = || {
            assert_eq!(cluster.exec("there", "echo here"), "here\n");
            certificates.insert(
                serde_json::from_slice::<Value>(
                    &std::fs::read(data.join("node-identity/cluster.json")).unwrap(),
                )
                .unwrap()[1]["certificate"]
                    .to_string(),
            );
            certificates.len()
        };
        until("it has renewed often", renewals, |count| *count > 4);

        // It needs the token no more.
        node.kill();
        let mut node = Program::start(hearth_on(&computer, &data, "node --vmm none"));
        cluster.create_sandbox("later", json!({"hostSelector": {"kubernetes.io/hostname": "a"}}));
        cluster.hearth("delete host a");
        assert_eq!(node.process.as_mut().unwrap().wait().code(), Some(3));
    });
}

#[test]
fn joining_takes_a_live_token_of_this_cluster_and_a_free_name_and_ends_with_the_host() {
    isolated(|| {
        let lan = super::computer::Lan::new();
        let [first, second] = [11, 12].map(|number| Computer::new(&lan, number));
        let cluster = Cluster::up_at("0.0.0.0", Store::Embedded, &format!("--advertise {TESTER}"));
        let line = |flags: &str| cluster.hearth(&format!("token create {flags}")).replacen("hearth ", "", 1);
        let brief = line("--for 1s");
        let good = line("");
        let data = scratch("node");
        let mut node = Program::start(hearth_on(&first, &data, &format!("{good} --name a --vmm none")));
        until("it has joined", || node.log(), |log| log.contains("has joined"));

        // A laptop and one more host are a fleet too.
        let pinned = |host: &str| json!({"hostSelector": {"kubernetes.io/hostname": host}, "command": ["sh", "-c", SERVE], "port": 8080, "network": {"ingress": "Namespace"}, "restart": "Always"});
        cluster.create_sandbox("here", pinned("host-1"));
        cluster.create_sandbox("there", pinned("a"));
        let address = cluster.kubectl("get machine there -o jsonpath={.status.address}");
        until("it is reached", || cluster.exec("here", &fetch(&address)), |size| size == "3000000\n");

        let refusal = |line: &str| {
            output(&mut hearth_on(&second, &scratch("node"), &format!("{line} --vmm none"))).unwrap_err()
        };
        let (start, token) = good.trim().rsplit_once(' ').unwrap();
        let cases = [
            (format!("{good} --name a"), "another host's"),
            (format!("{good} --name host-1"), "another host's"),
            (
                format!("{start} {}{}", "0".repeat(64), &token[64..]),
                "not of the cluster that made this token",
            ),
            (format!("{start} {}", token.replace(".node.1", ".node.2")), "not this cluster's token"),
            (
                line("--gateway").replace("gateway --join", "node --join"),
                "not this cluster's token for a node",
            ),
            ("node".into(), "has not joined"),
        ];
        for (line, words) in cases.iter() {
            assert_says(&refusal(line), &[words]);
        }
        until(
            "the token has expired",
            || refusal(&format!("{brief} --name a")),
            |said| said.contains("has expired"),
        );

        // The network drops its open connections, and tells neither end.
        first.shell("nft 'add table ip test; add chain ip test in { type filter hook input priority 0; }'");
        for connection in first.shell("ss -Htn dport = :7443").lines() {
            let port = connection.split(':').nth(1).unwrap().split(' ').next().unwrap();
            first.shell(&format!("nft add rule ip test in tcp dport {port} drop"));
        }
        cluster.create_sandbox("later", pinned("a"));

        // As a reboot leaves it.
        node.kill();
        let uid = cluster.kubectl("get machine there -o jsonpath={.metadata.uid}");
        first.shell(&format!("kill -9 $(find /sys/fs/cgroup -path '*/{uid}/cgroup.procs' -exec cat {{}} + 2>/dev/null | sort -u); nft flush ruleset; ip link delete hearth-vxw; pkill -9 -xf 'hearth wireguard' --ns $$ --nslist net || ip link delete hearth-wg"));
        let mut node = Program::start(hearth_on(&first, &data, "node --vmm none"));
        let restarts = || cluster.wait_for("there", "Running")["restarts"].take();
        until("it has started again", restarts, |count| *count == 1);
        until("it has a route", || first.shell("ip route"), |routes| routes.contains("hearth-vx"));
        until("it is reached again", || cluster.exec("here", &fetch(&address)), |size| size == "3000000\n");

        cluster.hearth("delete host a");
        assert_eq!(node.process.as_mut().unwrap().wait().code(), Some(3));
        assert_says(
            &output(&mut hearth_on(&first, &data, &format!("{good} --vmm none"))).unwrap_err(),
            &["was deleted"],
        );
        assert_says(&node.log(), &["the Host a was deleted"]);
        assert_eq!(first.shell("ip -brief link | wc -l"), "2\n");
        cluster.wait_for("there", "HostDeleted");
        until(
            "the link to it has gone",
            || hearth_testbed::run(&["ip", "link"]),
            |links| !links.contains("hearth-vx"),
        );
    });
}
