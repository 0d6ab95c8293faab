//! What a machine reaches by default, and what rules change of that. Every address here is on a host of the test's own.

use hearth_testbed::{Daemon, isolated, output, run};
use serde_json::{Value, json};

use crate::fleet::services::Bucket;
use crate::harness::{Cluster, Store, until};
use crate::network::{OUR_SIDE, OUTSIDE, OUTSIDE_LINK_LOCAL, outside_host};

pub const PRIVATE: [&str; 4] = ["192.168.7.7", "10.7.7.7", "172.20.7.7", "100.77.7.7"];

/// Prints a `+` for each HOST:PORT that takes or itself refuses a connection, and a `-` for each that is out of reach.
const PROBE: &str = r#"
import socket, sys
for target in sys.argv[1:]:
    host, port = target.split(":")
    try:
        socket.create_connection((host, int(port)), timeout=20).close()
        print(end="+")
    except ConnectionRefusedError:
        print(end="+")
    except OSError:
        print(end="-")
"#;

/// The outside host, with the private addresses too.
pub fn lan_and_internet() -> Daemon {
    let host = outside_host();
    for address in PRIVATE {
        run(&["ip", "route", "add", address, "dev", "uplink"]);
        run(&[
            "nsenter",
            "--net",
            "--target",
            &host.pid().to_string(),
            "ip",
            "address",
            "add",
            address,
            "dev",
            "eth0",
        ]);
    }
    host
}

/// A target with no port has 8000.
pub fn probe(cluster: &Cluster, machine: &str, targets: &[&str]) -> String {
    let with_port =
        |target: &&str| if target.contains(':') { target.to_string() } else { format!("{target}:8000") };
    let mut command = cluster.hearth_command(&format!("exec {machine} -- python3 -c"));
    output(command.arg(PROBE).args(targets.iter().map(with_port))).unwrap()
}

fn set_rules(cluster: &Cluster, egress: Value) {
    cluster.patch_machine("box", json!({"network": {"egress": null}}));
    cluster.patch_machine("box", json!({"network": {"egress": egress}}));
}

#[test]
fn a_sandbox_reaches_the_internet_and_no_private_range_unless_a_rule_opens_it() {
    isolated(|| {
        let _outside = lan_and_internet();
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create_sandbox("box", json!({}));
        cluster.create_machine("service", json!({"command": ["sleep", "1000"]}));
        cluster.wait_for("service", "Running");
        assert_eq!(
            [probe(&cluster, "box", &PRIVATE), probe(&cluster, "service", &PRIVATE)],
            ["----", "++++"]
        );
        let other_port = format!("{OUTSIDE}:25");
        let targets = [OUTSIDE, &other_port, PRIVATE[0], "192.168.7.7:5432", PRIVATE[1], OUTSIDE_LINK_LOCAL];
        assert_eq!(probe(&cluster, "box", &targets), "++----");

        let cases = [
            (json!({"default": "Deny", "allow": [{"cidr": "0.0.0.0/0"}]}), "++----"),
            (json!({"allow": [{"cidr": "192.168.0.0/16", "ports": [5432]}]}), "++-+--"),
            (json!({"deny": [{"cidr": "0.0.0.0/0", "ports": ["20-30"]}]}), "+-----"),
            (json!({"allow": [{"cidr": "10.0.0.0/8"}], "deny": [{"cidr": "198.51.100.0/24"}]}), "----+-"),
            (json!({"allow": [{"cidr": "192.168.7.7/32"}], "deny": [{"cidr": "192.168.0.0/16"}]}), "++++--"),
            (json!({"allow": [{"cidr": format!("{OUTSIDE_LINK_LOCAL}/32")}]}), "++---+"),
            (json!({"default": "Deny", "allow": [{"cidr": "198.51.100.0/24", "ports": [8000]}]}), "+-----"),
        ];
        for (egress, reached) in cases {
            set_rules(&cluster, egress.clone());
            assert_eq!(probe(&cluster, "box", &targets), reached, "{egress}");
        }
        cluster.kill();
        cluster.start();
        assert_eq!(probe(&cluster, "box", &targets), "+-----");
    });
}

#[test]
fn no_machine_reaches_the_clusters_services_unless_an_administrator_allows_it() {
    isolated(|| {
        let outside = outside_host();
        // The bucket is on loopback, and the cluster knows it by a port of the outside host that leads back here.
        let bucket = Bucket::start(OUR_SIDE);
        let relay =
            format!("--net --target {} busybox nc -ll -p 9000 -e busybox nc {OUR_SIDE} 9000", outside.pid());
        let _relay = Daemon::spawn(std::process::Command::new("nsenter").args(relay.split(' ')));
        let mut cluster = Cluster::new(
            Store::Embedded,
            7443,
            &format!("up --name host-1 --vmm none --advertise {OUR_SIDE}"),
        );
        *cluster.arguments.last_mut().unwrap() = "0.0.0.0:7443".into();
        cluster.start_with(|command| {
            bucket.for_blobs(command).env("AWS_ENDPOINT", format!("http://{OUTSIDE}:9000"));
        });
        let services = [format!("{OUR_SIDE}:7443"), format!("{OUTSIDE}:9000")];
        let targets = [&services[0], &services[1], OUTSIDE];
        cluster.create_machine("service", json!({"command": ["sleep", "1000"]}));
        cluster.wait_for("service", "Running");
        cluster.create_sandbox("box", json!({}));
        assert_eq!([probe(&cluster, "service", &targets), probe(&cluster, "box", &targets)], ["--+", "---"]);

        let allow =
            json!([{"cidr": format!("{OUR_SIDE}/32"), "ports": [7443]}, {"cidr": format!("{OUTSIDE}/32")}]);
        let egress = json!({"default": "Allow", "allow": allow});
        set_rules(&cluster, egress.clone());
        assert_eq!(probe(&cluster, "box", &targets), "+++");
        cluster.create_namespace("tenant");
        cluster.create_sandbox("tenant/box", json!({"network": {"egress": egress}}));
        assert_eq!(probe(&cluster, "box -n tenant", &targets), "--+");
        cluster.create(
            "NamespacePolicy",
            "tenant",
            json!({"hostImage": true, "egress": {"default": "Allow", "allow": [allow[0]]}}),
        );
        until("it is opened", || probe(&cluster, "box -n tenant", &targets), |reached| reached == "+--");
    });
}

#[test]
fn no_forwarding_header_of_a_client_reaches_an_app() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        crate::gateway::deploy(&cluster, &crate::gateway::web(&cluster, 1, "1"));
        let names = "X-Forwarded-For X_Forwarded_For x.forwarded.host X-Forwarded-Ssl X-Forwarded-Port X-Forwarded-Prefix \
                     Forwarded X_Real_IP True-Client-IP CF-Connecting-IP X-Original-URL X-Url-Scheme Proxy X-Mine";
        for protocol in ["--http1.1", "--http2-prior-knowledge"] {
            let headers = Vec::from_iter(names.split_whitespace().map(|name| format!("-H{name}: forged")));
            let arguments =
                Vec::from_iter(headers.iter().map(String::as_str).chain([protocol, crate::gateway::URL]));
            let seen =
                hearth_testbed::eventually("it serves", || crate::gateway::try_ask(&arguments))["headers"]
                    .take();
            let forged =
                seen.as_object().unwrap().iter().filter(|(_, value)| value.to_string().contains("forged"));
            assert_eq!(Vec::from_iter(forged.map(|(name, _)| name)), ["x-mine"]);
            assert_eq!(seen["x-forwarded-for"], "127.0.0.1");
        }
    });
}
