//! One `hearth up` or `hearth server`, with kubectl and the CLI pointed at it.

use std::fmt::Debug;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use hearth_testbed::{Daemon, EtcdServer, eventually, free_port, output, scratch};
use serde_json::{Value, json};

use super::{Api, EmulatedHost, Registry, emulated_host, guest_kernel, in_microvm};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Embedded,
    Etcd,
}

/// The program under test.
pub fn binary() -> Command {
    let mut command =
        Command::new(std::env::var_os("HEARTH_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_hearth").into()));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("HEARTH_") || name == "KUBECONFIG")
    {
        command.env_remove(name);
    }
    command
}

pub fn http_get(url: &str) -> Result<String, String> {
    output(Command::new("curl").args([
        "--silent",
        "--show-error",
        "--fail-with-body",
        "--max-time",
        "10",
        url,
    ]))
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "hearth.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Reads a value until it passes.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut read: impl FnMut() -> T, passes: impl Fn(&T) -> bool) -> T {
    eventually(what, || {
        let value = read();
        if passes(&value) { Ok(value) } else { Err(value) }
    })
}

/// Dropping it runs `hearth down`.
pub struct Cluster {
    pub data: PathBuf,
    pub port: u16,
    pub process: Option<Daemon>,
    pub etcd: Option<EtcdServer>,
    /// Where it runs, if not on this computer.
    pub host: Option<EmulatedHost>,
    /// What a Machine runs that names no image.
    pub image: String,
    pub arguments: Vec<String>,
    pub registry: Option<Registry>,
}

impl Cluster {
    /// All of Hearth, on its default ports.
    pub fn up(store: Store) -> Self {
        Self::up_with(store, "")
    }

    pub fn up_with(store: Store, flags: &str) -> Self {
        if in_microvm() {
            Self::up_on("tools", store, &format!("--vmm emulated --guest-kernel {} {flags}", guest_kernel()))
        } else {
            Self::new(store, 7443, &format!("up --name host-1 --vmm none {flags}")).started()
        }
    }

    /// Listening on another address than loopback.
    pub fn up_at(address: &str, store: Store, flags: &str) -> Self {
        let mut cluster = Self::new(store, 7443, &format!("up --name host-1 --vmm none {flags}"));
        for argument in &mut cluster.arguments {
            *argument = argument.replace("127.0.0.1:7443", &format!("{address}:7443"));
        }
        cluster.started()
    }

    /// With one of the built images for its Machines, and with no flags but these.
    pub fn up_on(image: &str, store: Store, flags: &str) -> Self {
        let registry = Registry::start(None);
        let mut cluster = Self::new(store, 7443, &format!("up --name host-1 {flags}"));
        cluster.image = registry.push_built(image);
        cluster.registry = Some(registry);
        cluster.started()
    }

    /// The same, on another host.
    pub fn up_in(host: EmulatedHost, image: &str, flags: &str) -> Self {
        let registry = Registry::start(None);
        let mut cluster = Self::new(Store::Embedded, 7443, "");
        let as_seen = |text: &str| text.replace("127.0.0.1", emulated_host::OUR_LOOPBACK);
        cluster.arguments =
            vec![format!("up --name host-1 --insecure-registry {} {flags}", as_seen(&registry.address))];
        cluster.image = as_seen(&registry.push_built(image));
        cluster.registry = Some(registry);
        cluster.host = Some(host);
        cluster.started()
    }

    /// The API server and the controllers, with no host.
    pub fn server(store: Store) -> Self {
        Self::server_with(store, "")
    }

    pub fn server_with(store: Store, flags: &str) -> Self {
        Self::new(store, free_port(), &format!("server {flags}")).started()
    }

    /// One more server with this one's keys and etcd.
    pub fn second_server(&self) -> Self {
        self.second_server_with("")
    }

    pub fn second_server_with(&self, flags: &str) -> Self {
        let etcd = self.etcd.as_ref().expect("a cluster on etcd").url();
        let second = Self::new(Store::Embedded, free_port(), &format!("server --etcd {etcd} {flags}"));
        output(Command::new("cp").arg("-r").arg(self.data.join("pki")).arg(&second.data))
            .expect("a copy of the keys");
        second.started()
    }

    /// It is not started.
    pub fn new(store: Store, port: u16, command: &str) -> Self {
        let etcd = (store == Store::Etcd).then(EtcdServer::start);
        let backend = etcd.as_ref().map(|etcd| format!("--etcd {}", etcd.url())).unwrap_or_default();
        let arguments = format!("{command} --listen 127.0.0.1:{port} {backend}")
            .split_whitespace()
            .map(String::from)
            .collect();
        // A comma means something in mount options, and the whole is too long for a socket's path.
        let data = scratch("hearth").join("a data folder, with a name that is rather long");
        fs::create_dir(&data).expect("the data folder");
        Self { data, port, process: None, etcd, host: None, image: "host".into(), arguments, registry: None }
    }

    fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        self.start_with(|_| {})
    }

    pub fn start_with(&mut self, prepare: impl FnOnce(&mut Command)) {
        if let Some(host) = &self.host {
            return host.start(&self.arguments.join(" "), &self.data);
        }
        let mut command = binary();
        prepare(command.args(&self.arguments).arg("--data-dir").arg(&self.data));
        let mut process = Daemon::spawn(&mut command);
        let url = format!("https://127.0.0.1:{}/readyz", self.port);
        let ready = || {
            output(
                Command::new("curl").args(["-fsS", "--cacert"]).arg(self.data.join("pki/ca.crt")).arg(&url),
            )
        };
        process.wait_until("Hearth is ready", |_| ready());
        self.process = Some(process);
    }

    /// Sends Hearth a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let pid = self.process.as_ref().expect("a running Hearth").pid();
        hearth_testbed::run(&["kill", "-s", name, &pid.to_string()]);
    }

    /// What Hearth says when it refuses to start.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let mut process = Daemon::spawn(binary().args(&self.arguments).arg("--data-dir").arg(&self.data));
        assert!(!process.wait().success());
        process.log()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if self.host.is_some() {
            self.on_host(
                "pid=$(pgrep -f ' up --name'); kill -9 $pid || exit; while test -e /proc/$pid; do sleep 0.1; done",
            );
        }
        self.process = None;
    }

    pub fn down(&mut self) -> String {
        let said = if self.host.is_some() { self.on_host("hearth down") } else { self.hearth("down") };
        self.process = None;
        said
    }

    /// Runs a shell script on the host where Hearth runs.
    #[track_caller]
    pub fn on_host(&self, script: &str) -> String {
        let here = || output(Command::new("sh").args(["-c", script]));
        succeeded(script, self.host.as_ref().map_or_else(here, |host| host.shell(script)))
    }

    /// `spec` with this cluster's image, unless it names one, and with the test's isolation.
    pub fn filled(&self, mut spec: Value) -> Value {
        spec["image"] = spec.get("image").cloned().unwrap_or(self.image.as_str().into());
        let isolation = if in_microvm() { "MicroVM" } else { "Container" };
        spec["isolation"] = spec.get("isolation").cloned().unwrap_or(isolation.into());
        spec
    }

    pub fn api(&self) -> Api {
        Api::new(&self.data, self.port)
    }

    pub async fn client(&self) -> hearth_client::Client {
        let kubeconfig = kube::config::Kubeconfig::read_from(self.kubeconfig()).expect("the kubeconfig");
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())
            .await
            .expect("a cluster in it");
        hearth_client::Client::new(config).expect("a client")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.data.join("kubeconfig")
    }

    /// A kubeconfig from `hearth kubeconfig` with these arguments.
    pub fn kubeconfig_of(&self, arguments: &str) -> PathBuf {
        self.file(self.hearth(&format!("kubeconfig {arguments}")))
    }

    pub fn audit_log(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.data.join("audit.log")).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// kubectl with these arguments, which are split at spaces.
    pub fn kubectl_command(&self, arguments: &str) -> Command {
        let mut command = Command::new("kubectl");
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.data.with_file_name("kubectl"));
        command.args(arguments.split_whitespace());
        command
    }

    pub fn try_kubectl(&self, arguments: &str) -> Result<String, String> {
        output(&mut self.kubectl_command(arguments))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        succeeded(arguments, self.try_kubectl(arguments))
    }

    pub fn hearth_command(&self, arguments: &str) -> Command {
        let mut command = binary();
        command.env("HEARTH_DATA_DIR", &self.data).args(arguments.split_whitespace());
        command
    }

    pub fn try_hearth(&self, arguments: &str) -> Result<String, String> {
        output(&mut self.hearth_command(arguments))
    }

    #[track_caller]
    pub fn hearth(&self, arguments: &str) -> String {
        succeeded(arguments, self.try_hearth(arguments))
    }

    /// A file that holds `text`.
    pub fn file(&self, text: impl AsRef<[u8]>) -> PathBuf {
        let path = scratch("input").join("manifest.yaml");
        fs::write(&path, text).expect("a scratch file");
        path
    }

    pub fn try_apply(&self, manifest: impl ToString) -> Result<String, String> {
        output(
            self.kubectl_command("apply -f -")
                .stdin(File::open(self.file(manifest.to_string())).expect("the file")),
        )
    }

    #[track_caller]
    pub fn apply(&self, manifest: impl ToString) -> String {
        succeeded("apply", self.try_apply(manifest))
    }

    /// One that may use the image `host`.
    #[track_caller]
    pub fn create_namespace(&self, name: &str) {
        self.kubectl(&format!("create namespace {name}"));
        self.create("NamespacePolicy", name, json!({"hostImage": true}));
    }

    /// Applies a Machine called `NAME` or `NAMESPACE/NAME`.
    #[track_caller]
    pub fn create_machine(&self, name: &str, spec: Value) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let spec = self.filled(spec);
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(
            json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": metadata, "spec": spec}),
        );
    }

    /// Waits until a Machine's STATUS column says `reason`, and returns its status.
    #[track_caller]
    pub fn wait_for(&self, name: &str, reason: &str) -> Value {
        let api = self.api();
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let status = || {
            api.get(&format!("/apis/hearth.dev/v1/namespaces/{namespace}/machines/{name}"))["status"].take()
        };
        until(&format!("{name} is {reason}"), status, |status| {
            let is_there = status["conditions"][0]["reason"] == reason;
            assert!(is_there || status["phase"] != "Failed", "{name} will never be {reason}: {status}");
            is_there
        })
    }

    /// Applies an object of one of Hearth's kinds.
    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, spec: Value) {
        self.apply(object(kind, name, spec));
    }

    /// Waits until an object's STATUS column says `reason` of its latest spec, and returns its status.
    #[track_caller]
    pub fn wait_until(&self, plural: &str, name: &str, reason: &str) -> Value {
        let read = || self.api().get(&format!("/apis/hearth.dev/v1/namespaces/default/{plural}/{name}"));
        let is_there = |object: &Value| {
            object["status"]["conditions"][0]["reason"] == reason
                && object["status"]["observedGeneration"] == object["metadata"]["generation"]
        };
        until(&format!("{name} is {reason}"), read, is_there)["status"].take()
    }

    /// Runs a Machine that must succeed, and returns its log.
    #[track_caller]
    pub fn run(&self, name: &str, spec: Value) -> String {
        self.create_machine(name, spec);
        let api = self.api();
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let status = || {
            api.get(&format!("/apis/hearth.dev/v1/namespaces/{namespace}/machines/{name}"))["status"].take()
        };
        let is_over =
            |status: &Value| status["phase"] == "Succeeded" || status["conditions"][2]["status"] == "True";
        let status = until(&format!("{name} ends"), status, is_over);
        let log = self.try_hearth(&format!("logs -n {namespace} {name}"));
        assert_eq!(status["phase"], "Succeeded", "{status:#}\n{log:?}");
        log.expect("its log")
    }

    /// Runs a shell script in a Machine of its own.
    #[track_caller]
    pub fn shell(&self, name: &str, script: &str) -> String {
        self.run(name, json!({"command": ["sh", "-c", script.replace("$$", "$$$$")]}))
    }

    /// Puts the machines' folders on a filesystem of this size, until the result is dropped.
    pub fn limit_disk(&self, size: &str) -> Mounted {
        let machines = self.data.join("node/machines");
        let image = scratch("disk").join("image");
        let script = "truncate -s $2 $0; mkfs.ext4 -q -m 0 $0; mount -o loop $0 \"$1\"";
        output(Command::new("sh").args(["-ec", script]).args([&image, &machines]).arg(size))
            .expect("a small filesystem");
        Mounted(machines)
    }

    /// The folders that the agent has for machines.
    pub fn disks(&self) -> Vec<PathBuf> {
        machine_folders(&self.data)
    }

    /// The folder of one of them.
    pub fn disk_of(&self, name: &str) -> PathBuf {
        let uid = self.kubectl(&format!("get machine {name} -o jsonpath={{.metadata.uid}}"));
        self.data.join("node/machines").join(uid)
    }

    pub fn layers(&self) -> Vec<PathBuf> {
        entries(&self.data.join("node/layers"))
            .into_iter()
            .filter(|layer| !layer.ends_with("scratch"))
            .collect()
    }
}

/// A file that the container with this folder has written, read as the manual says. It must not be running.
pub fn read_from_disk(folder: &Path, file: &str) -> String {
    let place = scratch("disk");
    output(Command::new("mount").args(["-o", "loop,ro"]).args([&folder.join("disk.ext4"), &place]))
        .expect("a mount");
    let disk = Mounted(place);
    fs::read_to_string(disk.0.join("disk/root").join(file)).expect("the file")
}

/// Dropping it unmounts it, though an agent may still have a spare disk there.
pub struct Mounted(pub PathBuf);

impl Mounted {
    /// Makes this test's host one that has none, and whose containers so have plain folders.
    pub fn over_loop_devices() -> Self {
        let script = "mknod $0 c 0 1; mount --bind $0 /dev/loop-control";
        output(Command::new("sh").args(["-ec", script]).arg(scratch("dev").join("closed"))).expect("a mount");
        Self("/dev/loop-control".into())
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// Those in this data folder.
pub fn machine_folders(data: &Path) -> Vec<PathBuf> {
    let mut folders = entries(&data.join("node/machines"));
    folders.retain(|folder| !folder.ends_with(".scratch"));
    folders
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).expect("the agent's folder").flatten().map(|entry| entry.path()).collect()
}

#[track_caller]
fn succeeded(what: &str, result: Result<String, String>) -> String {
    match result {
        Ok(said) => said,
        Err(said) => panic!("`{what}` failed: {said}"),
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        match &self.host {
            _ if !std::thread::panicking() => {
                self.down();
                // Hearth's parts try again when they are refused, so a right that one lacks might not show otherwise.
                let is_part = |line: &&Value| {
                    line["source"].is_null()
                        && line["impersonator"].is_null()
                        && line["code"] == 403
                        && line["verb"] != "create"
                        && line["verb"] != "deletecollection"
                };
                assert_eq!(self.audit_log().iter().find(is_part), None);
            }
            Some(host) => eprintln!("{:?}", host.shell(&format!("tail -n 40 {}/*.log", emulated_host::DATA))),
            None => {}
        }
    }
}
