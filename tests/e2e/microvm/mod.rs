//! What only microVMs do. All else that they do is in the suite that they share with containers.

mod docker;
mod eviction;
mod faults;
mod hosts;
mod saving;
mod sharing;

use hearth_testbed::{isolated, output};
use serde_json::{Value, json};

use crate::harness::{Cluster, Store, as_microvm, guest_kernel, until};

/// It keeps its number in memory only, and shows it on its output and in a file.
const COUNTER: &str = "i=0; while :; do i=$((i + 1)); echo $i; echo $i >> /count; sleep 0.2; done";

fn in_microvms(test: fn()) {
    isolated(|| as_microvm(test));
}

/// A cluster whose Machines are emulated, and run busybox.
fn emulating(flags: &str) -> Cluster {
    Cluster::up_on(
        "busybox",
        Store::Embedded,
        &format!("--vmm emulated --guest-kernel {} {flags}", guest_kernel()),
    )
}

fn small() -> Value {
    json!({"resources": {"memory": "128Mi", "disk": "256Mi"}})
}

fn message(status: &Value) -> &str {
    status["conditions"][0]["message"].as_str().unwrap()
}

impl Cluster {
    /// A small sandbox in which the exec `counter` runs.
    fn create_counter(&self, name: &str) {
        self.create_sandbox(name, small());
        output(self.hearth_command(&format!("exec {name} -d --id counter -- sh -c")).arg(COUNTER)).unwrap();
    }

    /// Waits until the counter is past `number`, checks that it has left none out, and gives its last.
    #[track_caller]
    fn counts_past(&self, name: &str, number: usize) -> usize {
        let read = || self.exec(name, "cat /count 2>/dev/null || true");
        let count = until("it counts on", read, |count| count.lines().count() > number);
        assert!(count.lines().zip(1..).all(|(line, number)| line == number.to_string()), "{count}");
        count.lines().count()
    }

    /// The IDs of the VMMs on its host.
    pub fn vmms(&self) -> Vec<String> {
        self.on_host("pgrep -f '^[^ ]*(qemu-system|firecracker)' || test $? = 1")
            .lines()
            .map(String::from)
            .collect()
    }

    fn claim(&self, name: &str) -> String {
        self.kubectl(&format!(
            "get placement {name} -o jsonpath={{.spec.claim.cpu}},{{.spec.claim.memory}},{{.spec.claim.disk}}"
        ))
    }

    fn templates(&self) -> Vec<String> {
        let found = output(std::process::Command::new("find").arg(self.data.join("node/microvm")).args([
            "-path",
            "*/template/memory",
            "-printf",
            "%P %i\\n",
        ]));
        found.unwrap().lines().map(String::from).collect()
    }
}
