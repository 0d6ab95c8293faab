//! Sandboxes, through the CLI and through plain curl.

mod browser;
mod cli;
mod exec;
mod files;
mod lifecycle;
mod preview;
mod reshaping;
mod rootless;
mod snapshots;
mod survival;

use serde_json::{Value, json};

use crate::apps::MACHINES;
use crate::harness::{Cluster, Store};

/// A cluster with one ready sandbox, called `box`.
fn with_box(extra: Value) -> Cluster {
    let cluster = Cluster::up(Store::Embedded);
    cluster.create_sandbox("box", extra);
    cluster
}

fn guest(route: &str) -> String {
    format!("{MACHINES}/box/guest/v1/{route}")
}

impl Cluster {
    pub fn create_sandbox(&self, name: &str, mut spec: Value) {
        spec["sandbox"] = json!(true);
        self.create_machine(name, spec);
        self.wait_for(name, "Running");
    }

    /// Runs a shell script in a Machine.
    pub fn try_exec(&self, name: &str, script: &str) -> Result<String, String> {
        hearth_testbed::output(self.hearth_command(&format!("exec {name} -- sh -c")).arg(script))
    }

    #[track_caller]
    pub fn exec(&self, name: &str, script: &str) -> String {
        self.try_exec(name, script).unwrap()
    }

    /// Every line that a command prints with `--json`, and its exit code.
    pub fn json_lines(&self, arguments: &str) -> (Vec<Value>, i32) {
        let output = self.hearth_command(&format!("--json {arguments}")).output().unwrap();
        let lines = String::from_utf8(output.stdout)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        (lines, output.status.code().unwrap())
    }

    pub fn patch_machine(&self, name: &str, spec: Value) {
        let patched = self.api().write("PATCH", &format!("{MACHINES}/{name}"), json!({"spec": spec}));
        let status = || self.api().get(&format!("{MACHINES}/{name}"))["status"].take();
        crate::harness::until("the change is in force", status, |status| {
            status["observedGeneration"] == patched["metadata"]["generation"]
        });
    }
}
