//! A chart of three services, each a Deployment and a Service.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hearth_testbed::{output, scratch};
use serde_json::{Value, json};

use crate::figures::timed;
use crate::harness::kubelet::IMAGE;
use crate::workload::{PORT, Workload};

pub struct Chart(PathBuf);

impl Chart {
    pub fn write() -> Self {
        let folder = scratch("chart");
        fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
        fs::create_dir(folder.join("templates")).unwrap();
        for part in ["web", "api", "cache"] {
            let name = format!("{{{{ .Release.Name }}}}-{part}");
            let pod: Value = serde_json::from_str(&Workload::Pod(IMAGE.into()).manifest(&name)).unwrap();
            let labels = json!({"app": name});
            let template = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
            let deployment = json!({
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": name},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            });
            let service = json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": name},
                "spec": {"selector": labels, "ports": [{"port": PORT}]},
            });
            let manifests = format!("{deployment:#}\n---\n{service:#}\n");
            fs::write(folder.join(format!("templates/{part}.yaml")), manifests).unwrap();
        }
        Self(folder)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Gives the time of the whole of `helm install --wait`.
    pub fn install(&self, kubeconfig: &Path, release: &str) -> Duration {
        let mut helm = Command::new("helm");
        helm.args(["install", "--wait", release]).arg(&self.0).arg("--kubeconfig").arg(kubeconfig);
        helm.env("KUBECACHEDIR", kubeconfig.with_file_name("helm-cache"));
        timed(|| output(&mut helm).unwrap())
    }
}
