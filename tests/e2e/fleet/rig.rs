//! Three servers, each beside a member of etcd, and three nodes, each with a gateway.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hearth_testbed::{eventually, output, run, scratch};
use serde_json::{Value, json};

use super::computer::{Computer, Lan, Program, TESTER};
use super::services::{self, Bucket};
use crate::harness::{Caller, binary, object, until};

pub const OURS: &str = "/apis/hearth.dev/v1/namespaces/default";

pub struct Node {
    pub data: PathBuf,
    pub agent: Program,
    pub gateway: Program,
    pub computer: Computer,
}

pub struct Fleet {
    pub api: Caller,
    pub kubeconfig: PathBuf,
    pub nodes: Vec<Node>,
    pub servers: Vec<Program>,
    pub etcd: Vec<Program>,
    pub control: Vec<Computer>,
    pub bucket: Bucket,
    pub lan: Lan,
}

/// `hearth` with these arguments and this data folder, on a computer.
pub fn hearth_on(computer: &Computer, data: &Path, arguments: &str) -> Command {
    computer.here(binary().env("HEARTH_DATA_DIR", data).args(arguments.split_whitespace()))
}

/// An App whose replicas answer `/hostname` with their names.
pub fn web(replicas: u32) -> Value {
    let template = json!({"image": "host", "command": ["busybox", "httpd", "-f", "-p", "8080", "-h", "/etc"], "port": 8080, "resources": {"memory": "32Mi", "disk": "16Mi"}});
    json!({"replicas": replicas, "expose": {}, "template": template})
}

impl Fleet {
    pub fn start() -> Self {
        Self::start_with("", "--vmm none")
    }

    pub fn start_with(server_flags: &str, node_flags: &str) -> Self {
        let lan = Lan::new();
        let control = Vec::from_iter((1..=3).map(|number| Computer::new(&lan, number)));
        let (etcd, etcd_flags) = services::etcd(&control);
        let bucket = Bucket::start(TESTER);
        let folders = [(); 3].map(|()| scratch("server"));
        let start = |(computer, data): (&Computer, &PathBuf)| {
            if *data != folders[0] {
                run(&[
                    "sh",
                    "-ec",
                    &format!("cd {}; cp -r pki admin.token {}", folders[0].display(), data.display()),
                ]);
            }
            let mut command = hearth_on(
                computer,
                data,
                &format!("server --listen {}:7443 {etcd_flags} {server_flags}", computer.address),
            );
            bucket.for_blobs(&mut command);
            let server = Program::start(command);
            until("the server is up", || server.log(), |log| log.contains("API server is at"));
            server
        };
        let servers = control.iter().zip(&folders).map(start).collect();
        let kubeconfig = scratch("admin").join("kubeconfig");
        let config = until(
            "it lists every server",
            || fs::read_to_string(folders[0].join("kubeconfig")).unwrap(),
            |config| config.contains(&control[2].address),
        );
        fs::write(&kubeconfig, config).unwrap();
        let mut fleet = Self {
            api: Caller::new(&kubeconfig),
            kubeconfig,
            nodes: Vec::new(),
            servers,
            etcd,
            control,
            bucket,
            lan,
        };

        let [node, gateway] = ["", "--gateway"]
            .map(|flag| fleet.hearth(&format!("token create {flag}")).replacen("hearth ", "", 1));
        for (number, name) in (11..).zip(["a", "b", "c"]) {
            let computer = Computer::new(&fleet.lan, number);
            let data = scratch("node");
            let agent =
                Program::start(hearth_on(&computer, &data, &format!("{node} --name {name} {node_flags}")));
            until(
                "it has joined",
                || agent.log(),
                |log| log.contains(&format!("has joined, at {}", computer.address)),
            );
            let gateway = Program::start(hearth_on(&computer, &data, &gateway));
            fleet.nodes.push(Node { data, agent, gateway, computer });
        }
        for node in &fleet.nodes {
            until(
                "it has routes to the others",
                || node.computer.shell("ip route"),
                |routes| routes.matches("hearth-vx").count() == 2,
            );
            eventually("its gateway is ready", || {
                output(
                    &mut node
                        .computer
                        .here(Command::new("curl").args(["-fsS", "http://127.0.0.1:7446/readyz"])),
                )
            });
        }
        fleet
    }

    pub fn hearth_command(&self, arguments: &str) -> Command {
        let mut command = binary();
        command.env("KUBECONFIG", &self.kubeconfig).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn hearth(&self, arguments: &str) -> String {
        output(&mut self.hearth_command(arguments)).unwrap()
    }

    /// Runs a shell script in the Machine `NAME`, or `NAME -n NAMESPACE`.
    pub fn exec(&self, machine: &str, script: &str) -> Result<String, String> {
        output(self.hearth_command(&format!("exec {machine} -- sh -c")).arg(script))
    }

    /// One that may use the image `host`.
    pub fn create_namespace(&self, name: &str) {
        let policy = object("NamespacePolicy", name, json!({"hostImage": true}));
        assert_eq!(self.api.send("POST", "/apis/hearth.dev/v1/namespacepolicies", "json", policy).0, 201);
        assert_eq!(
            self.api.send("POST", "/api/v1/namespaces", "json", json!({"metadata": {"name": name}})).0,
            201
        );
    }

    /// Of the kind `KIND`, called `NAME` or `NAMESPACE/NAME`.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, spec: Value) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let path = format!("/apis/hearth.dev/v1/namespaces/{namespace}/{}s", kind.to_lowercase());
        let (code, answer) = self.api.send("POST", &path, "json", object(kind, name, spec));
        assert_eq!(code, 201, "{answer}");
    }

    /// A sandbox on this host, once it runs.
    pub fn sandbox(&self, name: &str, host: &str, extra: Value) -> String {
        let resources = json!({"memory": "256Mi", "disk": "256Mi"});
        let mut spec = json!({"image": "host", "sandbox": true, "isolation": "Container", "hostSelector": {"kubernetes.io/hostname": host}, "resources": resources});
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        self.create("Machine", name, spec);
        self.wait_for("machines", name, "Running")["address"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, change: Value) {
        eventually("it is changed", || {
            self.api
                .try_send("PATCH", &format!("{OURS}/{path}"), "merge-patch+json", &change)
                .filter(|(code, _)| *code == 200)
                .ok_or(())
        });
    }

    /// It tries until some server answers.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        eventually(path, || match self.api.try_send("GET", path, "json", "") {
            Some((200, answer)) => Ok(answer),
            other => Err(other),
        })
    }

    pub fn items(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    /// Waits until an object's STATUS column says `reason` of its latest spec, and returns its status.
    #[track_caller]
    pub fn wait_for(&self, plural: &str, name: &str, reason: &str) -> Value {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let home = if plural == "hosts" { String::new() } else { format!("namespaces/{namespace}/") };
        let is_there = |found: &Value| {
            found["status"]["conditions"][0]["reason"] == reason
                && found["status"]["observedGeneration"] == found["metadata"]["generation"]
        };
        until(
            &format!("{name} is {reason}"),
            || self.get(&format!("/apis/hearth.dev/v1/{home}{plural}/{name}")),
            is_there,
        )["status"]
            .take()
    }

    /// The host, name and UID of each of an App's ready Machines, in order.
    pub fn replicas(&self, app: &str) -> Vec<[String; 3]> {
        let all = self.items(&format!("{OURS}/machines?labelSelector=hearth.dev/app%3D{app}"));
        let ready = all.iter().filter(|machine| machine["status"]["conditions"][0]["status"] == "True");
        let mut replicas = Vec::from_iter(ready.map(|machine| {
            [&machine["status"]["host"], &machine["metadata"]["name"], &machine["metadata"]["uid"]]
                .map(|text| text.as_str().unwrap().to_owned())
        }));
        replicas.sort();
        replicas
    }

    pub fn hosts_of(&self, app: &str) -> String {
        self.replicas(app).into_iter().map(|[host, ..]| host).collect()
    }

    /// The server that runs the controllers.
    pub fn leader(&self) -> usize {
        let is_leading = |server: &Program| {
            server
                .log()
                .lines()
                .rfind(|line| line.contains("controllers"))
                .is_some_and(|line| line.contains("runs the controllers"))
        };
        until(
            "one leads",
            || Vec::from_iter((0..3).filter(|index| is_leading(&self.servers[*index]))),
            |leading| leading.len() == 1,
        )[0]
    }
}

impl Node {
    pub fn machine_links(&self) -> usize {
        self.computer.shell("ip -brief link").matches("hth").count()
    }

    pub fn status(&self, port: u16, path: &str) -> String {
        self.computer.shell(&format!("curl -fsS http://127.0.0.1:{port}/{path}"))
    }

    pub fn down(&mut self) -> Result<String, String> {
        self.gateway.kill();
        self.agent.kill();
        output(&mut hearth_on(&self.computer, &self.data, "down"))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.down().is_ok() && !std::thread::panicking() {
            assert_eq!(
                self.computer.shell(
                    "nft list ruleset; ip -brief link | cut -d ' ' -f 1 | cut -d @ -f 1; ip route | wc -l"
                ),
                "lo\neth0\n1\n"
            );
        }
    }
}
