//! Traffic between hosts is encrypted, and none is lost while a fleet gets there.

use std::path::PathBuf;
use std::process::Command;

use hearth_testbed::{Daemon, isolated, output, run, scratch};
use serde_json::json;

use super::computer::{Computer, Lan, Program, TESTER};
use super::rig::hearth_on;
use crate::harness::{Cluster, EmulatedHost, Store, binary, until};
use crate::upgrade::release;

const ECHO: &str = r#"
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", 7))
while True:
    data, sender = server.recvfrom(9999)
    print(data.decode(), flush=True)
    server.sendto(data, sender)
"#;

/// By UDP, which hides no outage. Each is sent twice, since the kernel can refuse the one packet that is passing through
/// nftables in the moment when the rules are replaced.
const PINGER: &str = r#"
import itertools, socket, sys, time
client = socket.socket(type=socket.SOCK_DGRAM)
client.settimeout(10)
for number in itertools.count():
    text = b"in the clear %d" % number
    client.sendto(text, (sys.argv[1], 7))
    time.sleep(0.002)
    client.sendto(text, (sys.argv[1], 7))
    try:
        while client.recv(99) != text:
            pass
        print("echoed", flush=True)
    except OSError:
        print("lost", number, flush=True)
    time.sleep(0.01)
"#;

/// Prints whether any of 50 packets between hosts can be read. Given a protocol at once, its socket would hear every link until it is bound.
const SNIFFER: &str = r#"
import socket
wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
wire.bind(("cable11", 3))
packets = (packet for packet in iter(lambda: wire.recv(9999), b"") if packet[23] == 17)
print(any([b"in the clear" in next(packets) for _ in range(50)]))
"#;

/// Sends the host `a` a packet as its peer's VXLAN would, from the peer's own address and with its mark for a host.
const FORGER: &str = r#"
import socket, struct, sys
target, text = socket.inet_aton(sys.argv[1]), sys.argv[2].encode()
header = struct.pack("!BBHIBBH4s4s", 0x45, 0, 28 + len(text), 0, 64, 17, 0, socket.inet_aton("10.214.0.1"), target)
total = sum(struct.unpack("!10H", header))
header = header[:10] + struct.pack("!H", ~((total & 0xffff) + (total >> 16)) & 0xffff) + header[12:]
frame = bytes.fromhex(sys.argv[3].replace(":", "") + "020000000001" + "0800") + header + struct.pack("!4H", 7, 7, 8 + len(text), 0) + text
for port in 7789, 7791:
    socket.socket(type=socket.SOCK_DGRAM).sendto(struct.pack("!II", 0x08 << 24, 214 << 8) + frame, ("198.51.100.11", port))
"#;

/// Two hosts, between which a machine sends packets all the time.
struct Pair {
    node: Program,
    data: PathBuf,
    echo: String,
    cluster: Cluster,
    computer: Computer,
    _lan: Lan,
}

impl Pair {
    fn start(program: fn() -> Command, node_flags: &str) -> Self {
        let lan = Lan::new();
        let computer = Computer::new(&lan, 11);
        let mut cluster =
            Cluster::new(Store::Embedded, 7443, &format!("up --name host-1 --vmm none --advertise {TESTER}"));
        *cluster.arguments.last_mut().unwrap() = "0.0.0.0:7443".into();
        cluster.start_with(|command| {
            let mut chosen = program();
            chosen.args(command.get_args());
            *command = chosen;
        });
        let data = scratch("node");
        let line =
            cluster.hearth("token create").replacen("hearth ", "", 1) + " --name a --vmm none " + node_flags;
        let node = Program::start(
            computer.here(program().env("HEARTH_DATA_DIR", &data).args(line.split_whitespace())),
        );
        let on = |host: &str, command: &[&str]| json!({"hostSelector": {"kubernetes.io/hostname": host}, "command": command});
        cluster.create_machine("echo", on("a", &["python3", "-c", ECHO]));
        let echo = cluster.wait_for("echo", "Running")["address"].as_str().unwrap().to_owned();
        let once = PINGER.replace("itertools.count()", "range(1)").replace("(10)", "(0.5)");
        cluster.create_sandbox("box", on("host-1", &["sleep", "1000"]));
        let ping = || output(cluster.hearth_command("exec box -- python3 -c").args([&once, &echo]));
        until("the hosts are joined", || ping().unwrap(), |answer| answer == "echoed\n");
        cluster.create_machine("pinger", on("host-1", &["python3", "-c", PINGER, &echo]));
        cluster.wait_for("pinger", "Running");
        Self { node, data, echo, cluster, computer, _lan: lan }
    }

    fn is_readable(&self) -> bool {
        run(&["timeout", "60", "/usr/bin/python3", "-c", SNIFFER]) == "True\n"
    }

    /// Whether a forged packet reaches a machine.
    fn takes_forgery(&self, text: &str) -> bool {
        let hardware = self.computer.shell("ip -brief link | awk '/hearth-vx/ {print $3; exit}'");
        run(&["/usr/bin/python3", "-c", FORGER, &self.echo, text, hardware.trim()]);
        self.go_on();
        self.cluster.hearth("logs echo").contains(text)
    }

    fn go_on(&self) {
        let count = || self.cluster.hearth("logs pinger").matches("echoed").count();
        let before = count();
        until("packets flow", count, |count| *count > before + 20);
    }

    fn restart_node(&mut self) {
        self.node.kill();
        self.node = Program::start(hearth_on(&self.computer, &self.data, "node --vmm none"));
        until("it is back", || self.node.log(), |log| log.contains("has joined"));
    }

    fn assert_encrypted_without_loss(&self) {
        until("it is encrypted", || self.is_readable(), |is_so| !is_so);
        let links = || run(&["ip", "link"]) + &self.computer.shell("ip link");
        until("the clear links have gone", links, |links| !links.contains("hearth-vx:"));
        self.go_on();
        let received = self.cluster.hearth("logs echo");
        if let Some(number) =
            self.cluster.hearth("logs pinger").lines().find_map(|line| line.strip_prefix("lost "))
        {
            let has_arrived = received.lines().any(|line| line == format!("in the clear {number}"));
            panic!("packet {number} was lost on its way {}", if has_arrived { "back" } else { "there" });
        }
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.node.kill();
        let _ = output(&mut hearth_on(&self.computer, &self.data, "down"));
    }
}

#[test]
fn a_host_leaves_a_trusted_network_without_loss_and_is_then_neither_overheard_nor_fooled() {
    isolated(|| {
        let mut pair = Pair::start(binary, "--trusted-network");
        assert!(pair.is_readable() && pair.takes_forgery("first forgery"));
        pair.restart_node();
        pair.assert_encrypted_without_loss();
        assert!(!pair.takes_forgery("second forgery"));

        // The tunnel needs no agent.
        pair.node.kill();
        pair.cluster.kill();
        assert!(!pair.is_readable());
        pair.cluster.start();
        pair.restart_node();
        pair.assert_encrypted_without_loss();

        let processes = output(Command::new("pgrep").args(["-xf", "hearth wireguard"])).unwrap_or_default();
        println!("{} hosts have WireGuard in a process", processes.lines().count());
        for process in processes.lines() {
            assert_ne!(run(&["ps", "-o", "uid=", "-p", process]).trim(), "0");
            run(&["kill", "-9", process]);
        }
        pair.go_on();
        assert!(!pair.is_readable());
    });
}

#[test]
fn wireguard_starts_while_packets_are_coming_in() {
    isolated(|| {
        let flood = "import socket\nudp = socket.socket(type=socket.SOCK_DGRAM)\nwhile True: udp.sendto(b'early', ('127.0.0.1', 7790))";
        let _flood = Daemon::spawn(Command::new("/usr/bin/python3").args(["-c", flood]));
        let mut wireguard = Daemon::spawn(binary().arg("wireguard"));
        let ask = "import json, socket
agent = socket.socket(socket.AF_UNIX); agent.settimeout(10); agent.connect('\\0hearth/wireguard')
agent.sendall(json.dumps({'private_key': [7] * 32, 'peers': []}).encode() + b'\\n'); print(agent.recv(1).decode()); agent.sendall(b'null\\n')";
        let answer = wireguard
            .wait_until("it takes a key", |_| output(Command::new("/usr/bin/python3").args(["-c", ask])));
        assert_eq!(answer, ".\n");
        assert!(wireguard.wait().success() && wireguard.log().is_empty(), "{}", wireguard.log());
    });
}

#[test]
#[ignore = "builds the release: hack/test --full runs it"]
fn a_fleet_of_the_release_is_upgraded_host_by_host_without_loss() {
    isolated(|| {
        let mut pair = Pair::start(release, "");
        pair.cluster.process.as_mut().unwrap().interrupt();
        pair.cluster.start();
        pair.go_on();
        assert!(pair.is_readable());
        pair.restart_node();
        pair.assert_encrypted_without_loss();
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn the_kernels_wireguard_is_used_where_there_is_one() {
    isolated(|| {
        let host = EmulatedHost::boot(&["ip"]);
        let second = "ip netns add a; ip link add lan type veth peer eth0 netns a; ip address add 192.0.2.1/24 dev lan
            ip link set lan up; ip -n a address add 192.0.2.2/24 dev eth0; ip -n a link set eth0 up; ip -n a link set lo up";
        host.shell(&format!("set -e; mkdir -p /run; {second}")).unwrap();
        let cluster = Cluster::up_in(host, "busybox", "--vmm none --advertise 192.0.2.1");
        let line = cluster.on_host("hearth token create");
        let on_a = "nsenter -n/run/netns/a";
        cluster.on_host(&format!(
            "{on_a} {} --name a --vmm none --data-dir /node >/tmp/node.log 2>&1 &",
            line.trim()
        ));
        let serve = json!(["sh", "-c", "head -c 300000 /dev/zero >/big; exec httpd -f -h /"]);
        cluster.create_machine(
            "web",
            json!({"command": serve, "port": 80, "hostSelector": {"kubernetes.io/hostname": "host-1"}}),
        );
        let address = cluster.wait_for("web", "Running")["address"].as_str().unwrap().to_owned();
        let get =
            format!("exec 3<>/dev/tcp/{address}/80; printf 'GET /big HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3");
        let fetch = format!("{on_a} bash -c \"{get}\" | tail -c 300000 | wc -c");
        until("it is reached from the other host", || cluster.on_host(&fetch), |said| said == "300000\n");
        let seen = cluster
            .on_host("ip -d link show hearth-wg; ip route; pgrep -xf 'hearth wireguard' || echo no process");
        crate::deploy::assert_says(&seen, &["wireguard", "hearth-vxw", "no process"]);
    });
}
