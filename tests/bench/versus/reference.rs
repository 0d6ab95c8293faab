//! Kubernetes' control plane, through the scripts in hack/reference.

use std::fs;
use std::path::PathBuf;

use hearth_testbed::{run, scratch};
use rustix::process::{Pid, Signal, kill_process};

use crate::processes::Processes;

const CLUSTER: &str = "hack/reference/reference-cluster.sh";

/// etcd, the API server, the scheduler and the controller manager.
pub struct ControlPlane(PathBuf);

impl ControlPlane {
    pub fn up() -> Self {
        let plane = Self(scratch("kubernetes"));
        run(&[CLUSTER, "up", plane.0.to_str().unwrap(), "--controllers"]);
        plane
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    fn pid(&self, program: &str) -> u32 {
        fs::read_to_string(self.0.join(format!("{program}.pid"))).unwrap().trim().parse().unwrap()
    }

    pub fn without_etcd(&self) -> Processes {
        ["kube-apiserver", "kube-scheduler", "kube-controller-manager"]
            .iter()
            .map(|name| self.pid(name))
            .collect()
    }

    pub fn signal_scheduler(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid("kube-scheduler") as i32).unwrap(), signal).unwrap();
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        run(&[CLUSTER, "down", self.0.to_str().unwrap()]);
    }
}
