//! The gateway and the name server outlive `hearth up`, and need no API server to go on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use hearth_testbed::{eventually, isolated, output, run, scratch};
use serde_json::{Value, json};

use crate::fleet::computer::{Computer, Lan, Program, TESTER};
use crate::gateway::{URL, deploy, web};
use crate::harness::{Cluster, Store, binary, http_get, until};

/// Prints a line for each lookup. It asks once, so that no retry hides a lost answer.
const LOOKER: &str = r#"
import os, socket, time
os.environ["RES_OPTIONS"] = "attempts:1 timeout:10"
while True:
    try:
        socket.gethostbyname("web")
        print("found", flush=True)
    except OSError as error:
        print("failed", error, flush=True)
    time.sleep(0.02)
"#;

fn sandbox_with_server() -> Value {
    let command = ["python3", "-m", "http.server", "--bind", "127.0.0.1", "3000"];
    json!({"command": command, "expose": {"ports": [3000]}})
}

fn get(url: &str) -> Result<(), String> {
    let rest = url.strip_prefix("http://").unwrap();
    let (host, target) = rest.split_once('/').unwrap_or((rest, ""));
    let exchange = || {
        let mut stream = TcpStream::connect("127.0.0.1:7080")?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        write!(stream, "GET /{target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    let answer = exchange().map_err(|error: std::io::Error| error.to_string())?;
    if answer.split(' ').nth(1) == Some("200") { Ok(()) } else { Err(answer) }
}

/// Steady requests to one URL.
struct Load {
    sent: Arc<AtomicUsize>,
    is_over: Arc<AtomicBool>,
    failures: JoinHandle<Vec<String>>,
}

impl Load {
    fn on(url: String) -> Self {
        eventually("it serves", || get(&url));
        let sent = Arc::<AtomicUsize>::default();
        let is_over = Arc::<AtomicBool>::default();
        let count = sent.clone();
        let must_end = is_over.clone();
        let failures = std::thread::spawn(move || {
            let mut failures = Vec::new();
            while !must_end.load(Relaxed) {
                failures.extend(get(&url).err());
                count.fetch_add(1, Relaxed);
                std::thread::sleep(Duration::from_millis(5));
            }
            failures
        });
        Self { sent, is_over, failures }
    }

    fn go_on(&self) {
        let before = self.sent.load(Relaxed);
        until("requests flow", || self.sent.load(Relaxed), |sent| *sent > before + 30);
    }

    fn assert_none_failed(self, what: &str) {
        self.is_over.store(true, Relaxed);
        assert_eq!(self.failures.join().unwrap(), [""; 0], "{what}");
        println!("none of {} {what} failed", self.sent.load(Relaxed));
    }
}

fn edges() -> Vec<String> {
    let listed = output(Command::new("pgrep").args(["-f", "^hearth edge "])).unwrap_or_default();
    listed.lines().map(String::from).collect()
}

#[test]
fn no_request_preview_or_lookup_fails_while_hearth_is_killed_stopped_and_upgraded() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        deploy(&cluster, &web(&cluster, 2, "1"));
        cluster.create_sandbox("box", sandbox_with_server());
        cluster.create_machine("looker", json!({"command": ["python3", "-c", LOOKER]}));
        cluster.wait_for("looker", "Running");
        let requests = Load::on(URL.into());
        let previews = Load::on(cluster.hearth("url box").trim().into());
        let go_on = || [&requests, &previews].map(Load::go_on);
        let first = edges();
        assert_eq!(first.len(), 1);

        cluster.kill();
        go_on();
        cluster.start();
        go_on();
        cluster.process.as_mut().unwrap().interrupt();
        go_on();
        cluster.start();
        assert_eq!(edges(), first);

        let next_release = scratch("release").join("hearth");
        std::fs::copy(binary().get_program(), &next_release).unwrap();
        cluster.process.as_mut().unwrap().interrupt();
        cluster.start_with(|command| {
            let mut upgraded = Command::new(&next_release);
            upgraded.args(command.get_args());
            *command = upgraded;
        });
        until("the edge has been replaced", edges, |now| now.len() == 1 && *now != first);
        go_on();
        requests.assert_none_failed("requests");
        previews.assert_none_failed("previews");
        let lookups = cluster.hearth("logs looker");
        assert!(!lookups.contains("failed") && lookups.lines().count() > 20, "{lookups}");
        println!("none of {} lookups failed", lookups.lines().count());

        // Clients wait in the queue of a socket that Hearth holds too.
        run(&["kill", "-9", &edges()[0]]);
        assert_eq!(get(URL), Ok(()));

        cluster.down();
        until("the edge has ended", edges, Vec::is_empty);
        assert!(get(URL).is_err());
    });
}

#[test]
fn previews_on_any_host_and_tokens_that_were_never_used_work_while_the_api_is_away() {
    isolated(|| {
        let lan = Lan::new();
        let computer = Computer::new(&lan, 11);
        let mut cluster =
            Cluster::new(Store::Embedded, 7443, &format!("up --name host-1 --vmm none --advertise {TESTER}"));
        *cluster.arguments.last_mut().unwrap() = "0.0.0.0:7443".into();
        cluster.start();
        let data = scratch("node");
        let line = cluster.hearth("token create").replacen("hearth ", "", 1) + " --name a --vmm none";
        let mut node = Program::start(
            computer.here(binary().env("HEARTH_DATA_DIR", &data).args(line.split_whitespace())),
        );

        let mut links = Vec::new();
        for (name, host) in [("near", "host-1"), ("far", "a")] {
            let mut spec = sandbox_with_server();
            spec["hostSelector"] = json!({"kubernetes.io/hostname": host});
            cluster.create_sandbox(name, spec);
            until(
                "it listens",
                || cluster.exec(name, "cat /proc/net/tcp"),
                |sockets| sockets.contains(":0BB8"),
            );
            links.push(cluster.hearth(&format!("url {name}")).trim().to_owned());
        }
        let mut app = web(&cluster, 1, "1");
        app["spec"]["expose"] = json!({"auth": "Token"});
        deploy(&cluster, &app);
        links.push(cluster.hearth("url web").trim().to_owned());
        let tokens = Vec::from_iter(links.iter().map(|link| link.rsplit('=').next().unwrap()));
        let table =
            || std::fs::read_to_string(cluster.data.join(hearth_edge::gateway::TABLE)).unwrap_or_default();
        until("the gateway knows the tokens", table, |table| {
            tokens.iter().all(|token| table.contains(token))
        });

        cluster.kill();
        node.kill();
        for link in &links {
            eventually(link, || get(link));
            assert!(get(&format!("{link}x")).unwrap_err().contains("401"));
        }
        output(&mut computer.here(binary().env("HEARTH_DATA_DIR", &data).arg("down"))).unwrap();
    });
}

#[test]
fn a_detached_hearth_is_restarted_in_place_and_remembers_its_flags() {
    isolated(|| {
        let cluster = Cluster::new(Store::Embedded, 7443, "up");
        assert!(cluster.try_hearth("restart").unwrap_err().contains("is not running"));
        cluster.hearth("up --detach --name kept --vmm none --gateway 127.0.0.1:7090");
        deploy(&cluster, &web(&cluster, 1, "1"));
        let url = "http://web.default.localhost:7090";
        let replica = |answer: String| serde_json::from_str::<Value>(&answer).unwrap()["name"].clone();
        let before = replica(eventually("it serves", || http_get(url)));
        let process = || run(&["pgrep", "-f", "detached-child"]);
        let first = process();

        cluster.hearth("restart");
        assert_ne!(process(), first);
        assert_eq!(replica(http_get(url).unwrap()), before);

        cluster.hearth("down");
        cluster.hearth("up --detach");
        eventually("it serves on the same port", || http_get(url));
        assert_eq!(cluster.kubectl("get hosts -o name").trim(), "host.hearth.dev/kept");

        // Flags that are given take the place of all the remembered ones.
        cluster.hearth("down");
        cluster.hearth("up --detach --name kept --vmm none");
        eventually("it serves on the usual port", || http_get(URL));
    });
}
