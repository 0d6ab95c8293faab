//! Volumes that are exported, backed up, restored and moved, and a cluster that comes back from its bucket.

mod archives;
mod loss;
mod moves;
mod schedules;

use hearth_testbed::output;
use serde_json::{Value, json};

use crate::harness::{Cluster, until};

/// It gets ready at once, and ends when it is asked to.
const IDLE: &str = "trap exit TERM; while sleep 0.2; do :; done";
/// At any one moment, the number in `first` is that in `second` or one more. `middle` takes a while to copy.
const COUNTER: &str = "trap exit TERM; cd /data; test -e middle || head -c 4M /dev/urandom >middle
while :; do echo >>first; echo >>second; done";

/// The spec of an App that has one Volume, at /data.
fn app(volume: &str, script: &str) -> Value {
    json!({"template": {
        "image": "host",
        "command": ["sh", "-c", script],
        "resources": {"memory": "128Mi", "disk": "32Mi"},
        "volumes": [{"name": volume, "path": "/data"}],
    }})
}

/// A claim, and a Deployment whose Pods have it at /data. Both are called `files`.
fn claim_with_pods(annotations: Value, replicas: u32, script: &str) -> Value {
    let labels = json!({"app": "files"});
    let pod = json!({
        "containers": [{
            "name": "main",
            "image": "host",
            "command": ["sh", "-c", script],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "files"}}],
    });
    json!({"apiVersion": "v1", "kind": "List", "items": [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "files", "annotations": annotations},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "64Mi"}}},
        },
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "files"},
            "spec": {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        },
    ]})
}

impl Cluster {
    /// Runs a script in the Machine that has a Volume, once there is one.
    #[track_caller]
    fn in_holder(&self, volume: &str, script: &str) -> String {
        let attempt = || {
            let holder = self.volume_status(volume)["machine"].as_str().unwrap_or("none").to_owned();
            self.try_exec(&holder, script)
        };
        until("its holder answers", attempt, Result::is_ok).unwrap()
    }

    /// The same, in a Pod of `claim_with_pods`.
    #[track_caller]
    fn in_files(&self, script: &str) -> String {
        let attempt = || output(self.kubectl_command("exec deployment/files -- sh -c").arg(script));
        until("a Pod answers", attempt, Result::is_ok).unwrap()
    }

    fn volume_status(&self, name: &str) -> Value {
        self.api().get(&format!("/apis/hearth.dev/v1/namespaces/default/volumes/{name}"))["status"].take()
    }

    /// The oldest is first.
    fn backups(&self, volume: &str) -> Vec<Value> {
        let (mut lines, _) = self.json_lines(&format!("volume backups {volume}"));
        serde_json::from_value(lines[0]["data"]["items"].take()).unwrap()
    }
}
