//! A hostile tenant harms nobody else, and the host is no worse for running Hearth.

mod deleted_volumes;
mod disks;
mod egress;
mod forwarding;
mod host_names;
mod hostile;
mod limits;
mod policies;
mod revocation;
mod secrets;
mod users;

use std::path::Path;
use std::process::Command;

use hearth_testbed::output;
use serde_json::{Value, json};

use crate::harness::{Cluster, binary};

/// A Machine that runs `script` once, with the Volume `data` at /data.
fn with_volume(script: &str) -> Value {
    json!({"command": ["sh", "-c", script], "volumes": [{"name": "data", "path": "/data"}]})
}

/// `hearth` as the user of this kubeconfig.
fn hearth_as(kubeconfig: &Path, arguments: &str) -> Command {
    let mut command = binary();
    command.env("KUBECONFIG", kubeconfig).args(arguments.split_whitespace());
    command
}

fn kubectl_as(cluster: &Cluster, kubeconfig: &Path, arguments: &str) -> Result<String, String> {
    output(cluster.kubectl_command(arguments).env("KUBECONFIG", kubeconfig))
}

impl Cluster {
    /// A namespace, and the kubeconfig of a user of the same name who is its admin.
    fn create_tenant(&self, name: &str) -> std::path::PathBuf {
        self.create_namespace(name);
        self.kubectl(&format!("create rolebinding owner -n {name} --clusterrole admin --user {name}"));
        self.kubeconfig_of(&format!("{name} -n {name}"))
    }

    /// Ends it, and starts it again with one more flag.
    fn restart_with(&mut self, flag: &str) {
        self.down();
        self.arguments.push(flag.into());
        self.start();
    }

    /// The most memory that Hearth has had.
    fn peak_bytes(&self) -> u64 {
        let status =
            self.on_host(&format!("grep VmHWM /proc/{}/status", self.process.as_ref().unwrap().pid()));
        status.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }
}
