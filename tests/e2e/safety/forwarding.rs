//! The host routes for its machines and for nobody else, whatever else runs on it.

use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{Daemon, eventually, isolated, output, run, scratch};
use serde_json::json;

use super::egress::probe;
use crate::harness::{Cluster, Store, until};
use crate::network::{CALLER, MIRROR, OUR_SIDE, OUTSIDE, outside_host};

fn shell(script: &str) -> String {
    run(&["sh", "-ec", script])
}

fn shell_at(host: &Daemon, script: &str) -> String {
    run(&["nsenter", "--net", "--target", &host.pid().to_string(), "sh", "-ec", script])
}

/// A computer on a link of this name, which names this host as its gateway.
fn neighbour(link: &str, subnet: &str, outside: &Daemon) -> Daemon {
    let mut host =
        Daemon::spawn(Command::new("unshare").args(["--net", "sh", "-c", "echo apart; exec sleep infinity"]));
    host.wait_until("it has a network", |host| host.log().contains("apart").then_some(()).ok_or(()));
    let pid = host.pid();
    shell(&format!(
        "ip link add {link} type veth peer eth0 netns {pid}; ip address add {subnet}.1/24 dev {link}; ip link set {link} up"
    ));
    shell_at(
        &host,
        &format!(
            "ip address add {subnet}.2/24 dev eth0; ip link set eth0 up; ip route add {OUTSIDE} via {subnet}.1"
        ),
    );
    shell_at(outside, &format!("ip route add {subnet}.0/24 via {OUR_SIDE}"));
    host
}

fn is_routed(neighbour: &Daemon) -> bool {
    let caller = CALLER.replace("=20", "=1");
    let pid = neighbour.pid().to_string();
    run(&["nsenter", "--net", "--target", &pid, "/usr/bin/python3", "-c", &caller, OUTSIDE]).ends_with(".2\n")
}

fn settings() -> String {
    shell("cd /proc/sys/net/ipv4; grep . ip_forward conf/*/forwarding")
}

#[test]
fn a_neighbour_is_not_routed_and_a_docker_that_starts_later_is() {
    isolated(|| {
        shell("echo 0 >/proc/sys/net/ipv4/ip_forward");
        let outside = outside_host();
        let early = neighbour("lan", "192.0.2", &outside);
        let before = settings();
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.create_sandbox("box", json!({}));
        let late = neighbour("vpn", "203.0.113", &outside);
        assert_eq!(probe(&cluster, "box", &[OUTSIDE]), "+");
        assert_eq!([is_routed(&early), is_routed(&late)], [false, false]);
        shell("ip link delete vpn");
        cluster.down();
        assert_eq!(settings(), before);

        // Docker and libvirt turn forwarding on, and may do so while no agent runs.
        cluster.start();
        cluster.create_sandbox("next", json!({}));
        cluster.kill();
        let container = neighbour("docker0", "172.17.0", &outside);
        shell("test $(cat /proc/sys/net/ipv4/ip_forward) = 0; echo 1 >/proc/sys/net/ipv4/ip_forward");
        until("the container is routed", || is_routed(&container), |is_so| *is_so);
        assert!(!is_routed(&early));
        cluster.start();
        until("the host routes, as its owner wants", || is_routed(&early), |is_so| *is_so);

        shell("echo 0 >/proc/sys/net/ipv4/ip_forward");
        until("machines are routed again", || probe(&cluster, "next", &[OUTSIDE]), |reached| reached == "+");
        assert!(!is_routed(&early));
    });
}

#[test]
fn a_download_passes_an_uplink_with_a_small_mtu_that_drops_large_packets_in_silence() {
    isolated(|| {
        let outside = outside_host();
        let folder = scratch("www");
        std::fs::write(folder.join("big"), vec![b'x'; 300_000]).unwrap();
        let serve =
            format!("--net --target {} busybox httpd -f -p 80 -h {}", outside.pid(), folder.display());
        let _server = Daemon::spawn(Command::new("nsenter").args(serve.split(' ')));
        shell("ip link set uplink mtu 1300");
        shell_at(&outside, "ip link set eth0 gso_max_segs 1");
        let cluster = Cluster::up(Store::Embedded);
        assert_eq!(
            cluster.shell("job", &format!("timeout 20 busybox wget -qO- http://{OUTSIDE}/big | wc -c")),
            "300000\n"
        );
    });
}

/// The real firewalld with its default zone, on a bus of its own.
struct Firewalld {
    environment: [(&'static str, String); 3],
    daemon: Daemon,
    _bus: Daemon,
}

impl Firewalld {
    fn start() -> Self {
        let root = PathBuf::from(
            std::env::var("HEARTH_TEST_FIREWALLD").expect("hack/test --full unpacks firewalld"),
        );
        let folder = scratch("firewalld");
        let bus_address = format!("unix:path={}/bus", folder.display());
        let mut bus = Daemon::spawn(Command::new("dbus-daemon").args([
            "--session",
            "--print-address",
            "--address",
            &bus_address,
        ]));
        bus.wait_until("the bus listens", |bus| bus.log().contains("guid").then_some(()).ok_or(()));
        let environment = [
            ("DBUS_SYSTEM_BUS_ADDRESS", bus_address),
            ("PYTHONPATH", format!("{}/usr/lib/python3/dist-packages", root.display())),
            ("PATH", format!("{}/usr/bin:{}", root.display(), std::env::var("PATH").unwrap())),
        ];
        let mut command = Command::new(root.join("usr/sbin/firewalld"));
        command.envs(environment.clone()).args([
            "--nofork",
            "--nopid",
            "--log-target",
            "console",
            "--log-file",
            "/dev/null",
        ]);
        command
            .arg("--default-config")
            .arg(root.join("usr/lib/firewalld"))
            .arg("--system-config")
            .arg(&folder);
        std::fs::copy(root.join("etc/firewalld/firewalld.conf"), folder.join("firewalld.conf")).unwrap();
        let firewalld = Self { daemon: Daemon::spawn(&mut command), environment, _bus: bus };
        eventually("it runs", || firewalld.ask("--state"));
        firewalld
    }

    fn ask(&self, argument: &str) -> Result<String, String> {
        output(Command::new("firewall-cmd").envs(self.environment.clone()).arg(argument))
    }
}

#[test]
#[ignore = "needs firewalld: hack/test --full runs it"]
fn machines_reach_each_other_and_the_outside_beside_firewalld_and_after_its_reload() {
    isolated(|| {
        let _outside = outside_host();
        let mut firewalld = Firewalld::start();
        let mut cluster = Cluster::new(Store::Embedded, 7443, "up --name host-1 --vmm none");
        cluster.start_with(|command| _ = command.envs(firewalld.environment.clone()));
        cluster.apply(crate::apps::worker(
            "back",
            1,
            json!({"image": "host", "command": ["python3", "-c", MIRROR], "port": 8000}),
        ));
        cluster.hearth("rollout status back");
        cluster.create_sandbox("box", json!({}));
        assert_eq!(probe(&cluster, "box", &["back", OUTSIDE]), "++");
        firewalld.ask("--reload").unwrap();
        until(
            "it is let through again",
            || probe(&cluster, "box", &["back", OUTSIDE]),
            |reached| reached == "++",
        );

        output(cluster.hearth_command("down").envs(firewalld.environment.clone())).unwrap();
        let zones = firewalld.ask("--list-all-zones").unwrap();
        assert!(!zones.contains("hth") && !zones.contains("7790"), "{zones}");
        firewalld.daemon.interrupt();
        run(&["nft", "flush", "ruleset"]);
    });
}
