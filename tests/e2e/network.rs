//! Whom a machine can reach. "Outside" is a host of the test's own, in a network namespace beside the cluster's.

use std::net::TcpListener;
use std::process::Command;

use hearth_testbed::{Daemon, eventually, isolated, run};
use serde_json::json;

use crate::harness::{Cluster, Store, until};

crate::on_both_stores!(machines_reach_their_own_namespace_and_no_other);

/// Tells each caller the address that it came from.
pub const MIRROR: &str = r#"
import socket
server = socket.create_server(("", 8000))
print("listening", flush=True)
while True:
    connection, (address, _) = server.accept()
    try:
        connection.sendall(address.encode())
    except OSError:
        pass
    connection.close()
"#;

/// Prints what each address answers on port 8000, or how the connection fails.
pub const CALLER: &str = r#"
import errno, socket, sys
for address in sys.argv[1:]:
    try:
        print(socket.create_connection((address, 8000), timeout=20).recv(99).decode())
    except OSError as error:
        print(errno.errorcode.get(error.errno, "timeout"))
"#;

pub const OUR_SIDE: &str = "198.51.100.1";
pub const OUTSIDE: &str = "198.51.100.2";
pub const OUTSIDE_LINK_LOCAL: &str = "169.254.7.7";

/// The link to it goes when its process does.
pub fn outside_host() -> Daemon {
    let mut host = Daemon::spawn(Command::new("unshare").args(["--net", "/usr/bin/python3", "-c", MIRROR]));
    host.wait_until("the outside host listens", |host| {
        host.log().contains("listening").then_some(()).ok_or(())
    });
    let script = format!(
        "ip link add uplink type veth peer name eth0 netns {pid}
         ip address add {OUR_SIDE}/24 dev uplink; ip link set uplink up; ip route add {OUTSIDE_LINK_LOCAL} dev uplink
         nsenter --net --target {pid} sh -ec 'ip address add {OUTSIDE}/24 dev eth0; ip address add {OUTSIDE_LINK_LOCAL} dev eth0
             ip link set eth0 up; ip route add 10.214.0.0/15 via {OUR_SIDE}'",
        pid = host.pid()
    );
    run(&["sh", "-ec", &script]);
    host
}

fn mirror(cluster: &Cluster, name: &str) -> String {
    cluster.create_machine(name, json!({"command": ["python3", "-c", MIRROR], "port": 8000}));
    cluster.wait_for(name, "Running")["address"].as_str().unwrap().into()
}

fn call(cluster: &Cluster, name: &str, addresses: &[&str]) -> Vec<String> {
    let log = cluster.run(name, json!({"command": ["python3", "-c", CALLER], "args": addresses}));
    log.lines().map(String::from).collect()
}

fn machines_reach_their_own_namespace_and_no_other(store: Store) {
    let mut cluster = Cluster::up(store);
    cluster.create_namespace("other");
    let ours = mirror(&cluster, "ours");
    let theirs = mirror(&cluster, "other/theirs");
    assert_eq!(call(&cluster, "caller", &[&ours, &theirs]), ["10.214.0.4", "EHOSTUNREACH"]);

    cluster.kill();
    cluster.start();
    // The first caller's address is free again only if it had been given back before the kill.
    let answers = call(&cluster, "other/caller", &[&ours, &theirs]);
    assert!(
        answers[0] == "EHOSTUNREACH" && ["10.214.0.4", "10.214.0.5"].contains(&&*answers[1]),
        "{answers:?}"
    );
}

#[test]
fn machines_reach_the_outside_by_nat_but_not_the_host_or_link_local_addresses() {
    isolated(|| {
        let outside = outside_host();
        let cluster = Cluster::up(Store::Embedded);
        let _service_of_the_host = TcpListener::bind("0.0.0.0:8000").unwrap();
        // The host itself reaches both, so it is the rules that stop a machine.
        assert_eq!(
            run(&["/usr/bin/python3", "-c", CALLER, OUTSIDE, OUTSIDE_LINK_LOCAL]),
            format!("{OUR_SIDE}\n{OUR_SIDE}\n")
        );

        let answers =
            call(&cluster, "caller", &[OUTSIDE, OUTSIDE_LINK_LOCAL, OUR_SIDE, "10.214.0.1", "10.215.9.9"]);
        assert_eq!(answers, [OUR_SIDE, "EHOSTUNREACH", "EHOSTUNREACH", "EHOSTUNREACH", "EHOSTUNREACH"]);

        let machine = mirror(&cluster, "server");
        let pid = outside.pid().to_string();
        let from_outside = run(&[
            "nsenter",
            "--net",
            "--target",
            &pid,
            "/usr/bin/python3",
            "-c",
            &CALLER.replace("=20", "=2"),
            &machine,
        ]);
        assert_eq!(from_outside, "timeout\n");
    });
}

#[test]
fn a_machine_cannot_send_from_another_address() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let receive = "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 53)); print('bound', flush=True); print(s.recv(99).decode())";
        cluster.create_machine("receiver", json!({"command": ["python3", "-c", receive]}));
        until(
            "it is bound",
            || cluster.try_hearth("logs receiver").unwrap_or_default(),
            |log| log == "bound\n",
        );
        mirror(&cluster, "sender");

        // A container cannot change its address, so this does it from outside, as a microVM's own kernel could.
        let send = "import socket\nfor source in ['10.214.0.99', '10.214.0.3']:\n s = socket.socket(type=socket.SOCK_DGRAM); s.bind((source, 0)); s.sendto(source.encode(), ('10.214.0.2', 53))";
        let pid = run(&["pgrep", "--newest", "--full", "^hearth-guest"]);
        run(&[
            "nsenter",
            "--net",
            "--target",
            pid.trim(),
            "sh",
            "-ec",
            "ip address add 10.214.0.99 dev eth0; /usr/bin/python3 -c \"$0\"",
            send,
        ]);
        cluster.wait_for("receiver", "Succeeded");
        assert_eq!(cluster.hearth("logs receiver"), "bound\n10.214.0.3\n");
    });
}

#[test]
fn the_network_works_beside_dockers_rules_and_after_a_flush() {
    isolated(|| {
        let _outside = outside_host();
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create_namespace("other");
        let ours = mirror(&cluster, "ours");
        let theirs = mirror(&cluster, "other/theirs");

        run(&["nft", "flush", "ruleset"]);
        run(&["iptables-nft", "--policy", "FORWARD", "DROP"]);
        eventually("the rules are back", || {
            let rules = run(&["nft", "list", "ruleset"]);
            (rules.contains("@zones") && run(&["iptables-nft", "-S"]).matches("hth+").count() == 2)
                .then_some(())
                .ok_or(rules)
        });
        assert_eq!(
            call(&cluster, "caller", &[OUTSIDE, &ours, &theirs]),
            [OUR_SIDE, "10.214.0.4", "EHOSTUNREACH"]
        );

        cluster.down();
        assert_eq!(run(&["iptables-nft", "-S", "FORWARD"]), "-P FORWARD DROP\n");
        run(&["nft", "delete", "table", "ip", "filter"]);
    });
}
