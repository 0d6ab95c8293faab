//! One `hearth up` or `hearth server`, with kubectl and the CLI pointed at it.

use std::fmt::Debug;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use hearth_testbed::{Daemon, EtcdServer, eventually, free_port, output, scratch};
use serde_json::{Value, json};

use super::Api;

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
    arguments: Vec<String>,
}

impl Cluster {
    /// All of Hearth, on its default ports.
    pub fn up(store: Store) -> Self {
        Self::up_with(store, "")
    }

    pub fn up_with(store: Store, flags: &str) -> Self {
        Self::new(store, 7443, &format!("up --name host-1 {flags}")).started()
    }

    /// The API server and the controllers, with no host.
    pub fn server(store: Store) -> Self {
        Self::new(store, free_port(), "server").started()
    }

    /// One more server with this one's keys and etcd.
    pub fn second_server(&self) -> Self {
        let etcd = self.etcd.as_ref().expect("a cluster on etcd").url();
        let second = Self::new(Store::Embedded, free_port(), &format!("server --etcd {etcd}"));
        output(Command::new("cp").arg("-r").arg(self.data.join("pki")).arg(&second.data))
            .expect("a copy of the keys");
        second.started()
    }

    fn new(store: Store, port: u16, command: &str) -> Self {
        let etcd = (store == Store::Etcd).then(EtcdServer::start);
        let backend = etcd.as_ref().map(|etcd| format!("--etcd {}", etcd.url())).unwrap_or_default();
        let arguments = format!("{command} --listen 127.0.0.1:{port} {backend}")
            .split_whitespace()
            .map(String::from)
            .collect();
        // A comma means something in mount options, and the whole is too long for a socket's path.
        let data = scratch("hearth").join("a data folder, with a name that is rather long");
        fs::create_dir(&data).expect("the data folder");
        Self { data, port, process: None, etcd, arguments }
    }

    fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        let mut process = Daemon::spawn(binary().args(&self.arguments).arg("--data-dir").arg(&self.data));
        let url = format!("https://127.0.0.1:{}/readyz", self.port);
        let ready = || {
            output(
                Command::new("curl").args(["-fsS", "--cacert"]).arg(self.data.join("pki/ca.crt")).arg(&url),
            )
        };
        process.wait_until("Hearth is ready", |_| ready());
        self.process = Some(process);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn down(&mut self) -> String {
        let said = self.hearth("down");
        self.process = None;
        said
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

    /// Applies a Machine called `NAME` or `NAMESPACE/NAME`. The image defaults to `host`.
    #[track_caller]
    pub fn create_machine(&self, name: &str, mut spec: Value) {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        spec["image"] = spec.get("image").cloned().unwrap_or("host".into());
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(
            json!({"apiVersion": "hearth.dev/v1", "kind": "Machine", "metadata": metadata, "spec": spec}),
        );
    }

    /// Waits until a Machine's STATUS column says `reason`, and returns its status.
    #[track_caller]
    pub fn wait_for(&self, name: &str, reason: &str) -> Value {
        let (api, (namespace, name)) = (self.api(), name.split_once('/').unwrap_or(("default", name)));
        let status = || {
            api.get(&format!("/apis/hearth.dev/v1/namespaces/{namespace}/machines/{name}"))["status"].take()
        };
        until(&format!("{name} is {reason}"), status, |status| status["conditions"][0]["reason"] == reason)
    }

    /// Runs a Machine that must succeed, and returns its log.
    #[track_caller]
    pub fn run(&self, name: &str, spec: Value) -> String {
        self.create_machine(name, spec);
        let (api, (namespace, name)) = (self.api(), name.split_once('/').unwrap_or(("default", name)));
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

    /// Runs a shell script on the image `host`.
    #[track_caller]
    pub fn shell(&self, name: &str, script: &str) -> String {
        self.run(name, json!({"command": ["sh", "-c", script.replace("$$", "$$$$")]}))
    }

    /// The folders that the agent has for machines.
    pub fn disks(&self) -> Vec<PathBuf> {
        entries(&self.data.join("node/machines"))
    }

    pub fn layers(&self) -> Vec<PathBuf> {
        entries(&self.data.join("node/layers"))
            .into_iter()
            .filter(|layer| !layer.ends_with("scratch"))
            .collect()
    }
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
        if !std::thread::panicking() {
            self.down();
        }
    }
}
