//! What machines can look up, and what makes an App roll.

use std::process::Command;

use hearth_testbed::{Daemon, isolated, run, scratch};
use serde_json::json;

use crate::apps::worker;
use crate::harness::{Cluster, Mounted, Store, until};
use crate::network::{OUTSIDE, outside_host};

crate::in_both_isolations!(core: [], slow: [an_apps_name_is_its_ready_machines_in_its_own_namespace_alone]);

/// Prints the addresses of each name on a line.
pub const LOOK_UP: &str = r#"python3 -c '
import socket, sys
for name in sys.argv[1:]:
    try:
        print(*sorted({found[4][0] for found in socket.getaddrinfo(name, 1)}))
    except OSError:
        print("none")
'"#;

/// Knows the names under `corp.example`. For `big` it answers only by TCP.
const UPSTREAM: &str = r#"
import socket, socketserver, sys, threading
def answer(question, by_tcp):
    end = question.index(0, 12) + 5
    print("asked", question[12:end - 5], flush=True)
    is_known, is_cut = question[:end - 5].endswith(b"\4corp\7example") and b"absent" not in question, b"big" in question and not by_tcp
    record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(sys.argv[2]) if is_known and not is_cut and question[end - 3] == 1 else b""
    return question[:2] + bytes([0x83 if is_cut else 0x81, 0x80 if is_known else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0]) + question[12:end] + record
class Udp(socketserver.BaseRequestHandler):
    def handle(self): self.request[1].sendto(answer(self.request[0], False), self.client_address)
class Tcp(socketserver.StreamRequestHandler):
    def handle(self):
        reply = answer(self.rfile.read(int.from_bytes(self.rfile.read(2), "big")), True)
        self.wfile.write(len(reply).to_bytes(2, "big") + reply)
threading.Thread(target=socketserver.TCPServer((sys.argv[1], 53), Tcp).serve_forever).start()
server = socketserver.UDPServer((sys.argv[1], 53), Udp)
print("listening", flush=True)
server.serve_forever()
"#;

/// A name server at `address`, in the network of the process `beside`, whose one answer is `answer`.
pub fn upstream(beside: u32, address: &str, answer: &str) -> Daemon {
    let mut command = Command::new("nsenter");
    let mut server = Daemon::spawn(command.args([
        "--net",
        "--target",
        &beside.to_string(),
        "/usr/bin/python3",
        "-c",
        UPSTREAM,
        address,
        answer,
    ]));
    server.wait_until("the name server listens", |server| {
        server.log().contains("listening").then_some(()).ok_or(())
    });
    server
}

/// Makes this test's host one that resolves names through the stub of systemd-resolved, with [`OUTSIDE`] behind that.
pub fn resolve_through_a_stub() -> [Mounted; 2] {
    let script = format!(
        "mkdir $0/upper $0/work; mount -t overlay -o lowerdir=/etc,upperdir=$0/upper,workdir=$0/work overlay /etc
         rm -f /etc/resolv.conf; printf 'nameserver 127.0.0.53\nsearch corp.example\n' >/etc/resolv.conf; echo 192.0.2.9 nas >>/etc/hosts
         mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/resolve; echo nameserver {OUTSIDE} >/run/systemd/resolve/resolv.conf"
    );
    run(&["sh", "-ec", &script, scratch("etc").to_str().unwrap()]);
    ["/etc", "/run"].map(|path| Mounted(path.into()))
}

fn an_apps_name_is_its_ready_machines_in_its_own_namespace_alone() {
    let mut cluster = Cluster::up(Store::Etcd);
    let readiness = json!({"exec": {"command": ["test", "!", "-e", "/sick"]}, "periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 10});
    cluster.apply(worker(
        "db",
        2,
        cluster.filled(json!({"command": ["sleep", "999"], "readiness": readiness})),
    ));
    cluster.create_namespace("other");
    for name in ["box", "other/box"] {
        cluster.create_sandbox(name, json!({}));
    }
    cluster.hearth("rollout status db");
    let [names, addresses] = ["metadata.name", "status.address"].map(|field| {
        cluster.kubectl(&format!("get machines -l hearth.dev/app=db -o jsonpath={{.items[*].{field}}}"))
    });
    let mut sorted = Vec::from_iter(addresses.split(' '));
    let last = addresses.split(' ').next_back().unwrap();
    sorted.sort();
    let look_up =
        |cluster: &Cluster, from: &str, names: &str| cluster.exec(from, &format!("{LOOK_UP} {names}"));
    let lasting = cluster.kubectl("get servicename db -o jsonpath={.spec.clusterIP}");
    assert_eq!(
        look_up(&cluster, "box", "db DB.default.svc. replicas.db db.other.svc"),
        format!("{lasting}\n{lasting}\n{}\nnone\n", sorted.join(" "))
    );
    assert_eq!(look_up(&cluster, "-n other box", "db db.default.svc"), "none\nnone\n");

    cluster.exec(names.split(' ').next().unwrap(), "touch /sick");
    until(
        "only the ready one is named",
        || look_up(&cluster, "box", "replicas.db"),
        |found| found.trim() == last,
    );
    cluster.kill();
    cluster.start();
    until(
        "it is known again",
        || cluster.try_exec("box", &format!("{LOOK_UP} replicas.db")).unwrap_or_default(),
        |found| found.trim() == last,
    );
    cluster.hearth("delete app db");
    until("it is forgotten", || look_up(&cluster, "box", "db"), |found| found == "none\n");
}

#[test]
fn other_names_resolve_as_on_the_host_and_within_a_machines_egress_rules() {
    isolated(|| {
        let _etc = resolve_through_a_stub();
        let outside = outside_host();
        let stub = upstream(std::process::id(), "127.0.0.53", "192.0.2.1");
        let behind = upstream(outside.pid(), OUTSIDE, "192.0.2.2");
        // As ufw has it.
        run(&[
            "sh",
            "-ec",
            "iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -P INPUT DROP",
        ]);
        let cluster = Cluster::up(Store::Embedded);
        cluster.apply(worker("db", 1, json!({"image": "host", "command": ["sleep", "999"]})));
        cluster.create("App", "late", json!({"template": {"imageRef": "unbuilt"}}));
        cluster.wait_until("apps", "late", "ImageNotFound");
        cluster.create_sandbox("box", json!({}));
        cluster.hearth("rollout status db");
        let look_up = |names: &str| cluster.exec("box", &format!("{LOOK_UP} {names}"));
        assert_eq!(
            look_up("wiki.corp.example wiki big nas. absent"),
            "192.0.2.1\n192.0.2.1\n192.0.2.1\n192.0.2.9\nnone\n"
        );
        // An App that is not ready is not mistaken for a host of the same name.
        assert_eq!(look_up("late late.default.svc late.corp.example"), "none\nnone\n192.0.2.1\n");
        assert!(!stub.log().contains("svc"), "{}", stub.log());

        cluster.patch_machine("box", json!({"network": {"egress": {"default": "Deny"}}}));
        assert_eq!(look_up("secret.corp.example db.default.svc."), "none\nnone\n");
        assert!(!(stub.log() + &behind.log()).contains("secret"));
        let allow = [format!("{OUTSIDE}/32"), "10.214.0.0/15".into()].map(|cidr| json!({"cidr": cidr}));
        cluster.patch_machine("box", json!({"network": {"egress": {"default": "Deny", "allow": allow}}}));
        assert!(look_up("wiki db").starts_with("192.0.2.2\n10.213."));
        drop(cluster);
        assert!(!run(&["iptables", "-S"]).contains("hth"));
        run(&["sh", "-ec", "iptables -P INPUT ACCEPT; iptables -F; nft flush ruleset"]);
    });
}

#[test]
fn an_app_rolls_for_the_data_that_it_names_and_for_nothing_else() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let set = |kind: &str, name: &str, value: &str| {
            let field = if kind == "Secret" { "stringData" } else { "data" };
            cluster.apply(
                json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: {"KEY": value}}),
            );
        };
        set("Secret", "keys", "1");
        let sources = json!([{"secretRef": {"name": "keys"}}, {"configMapRef": {"name": "extra", "optional": true}, "prefix": "X"}]);
        let template = |word: &str| json!({"image": "host", "command": ["sh", "-c", format!("echo {word} $KEY $XKEY; exec sleep 999")], "envFrom": sources});
        let runs = |said: &str, revision: u32| {
            until(
                "it has rolled",
                || cluster.try_hearth("logs app/web").unwrap_or_default(),
                |log| log == said,
            );
            assert_eq!(
                cluster.hearth("rollout status web"),
                format!("web is rolled out at revision {revision}\n")
            );
        };
        cluster.apply(worker("web", 1, template("old")));
        cluster.trust_new_versions("web");
        runs("old 1\n", 1);
        cluster.apply(worker("web", 1, template("new")));
        runs("new 1\n", 2);

        set("Secret", "other", "1");
        set("ConfigMap", "keys", "1");
        cluster.kubectl("label secret keys team=shop");
        set("Secret", "keys", "2");
        runs("new 2\n", 3);
        set("ConfigMap", "extra", "3");
        runs("new 2 3\n", 4);
        cluster.hearth("rollout undo web");
        runs("old 2 3\n", 5);

        cluster.kubectl("delete secret keys");
        assert_eq!(cluster.wait_until("apps", "web", "SecretNotFound")["readyReplicas"], 1);
    });
}
