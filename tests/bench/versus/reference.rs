//! Real Kubernetes, through the scripts in hack/reference.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use hearth_testbed::{run, scratch};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::move_into_link_name_space;
use serde_json::Value;

use crate::processes::Processes;

const CLUSTER: &str = "hack/reference/reference-cluster.sh";
const NODE: &str = "hack/reference/reference-node.sh";
pub const IMAGE: &str = "localhost/busybox:1";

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

/// The same with a kubelet and containerd, in namespaces of their own.
pub struct Node {
    folder: PathBuf,
    /// Until the Node was Ready, less what it took to make and import its images.
    pub start_time: Duration,
}

impl Node {
    pub fn up() -> Self {
        let folder = scratch("kubernetes");
        let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        run(&[NODE, "up", folder.to_str().unwrap()]);
        let log = fs::read_to_string(folder.join("node.log")).unwrap();
        let at = |step: &str| {
            log.lines().find_map(|line| line.strip_suffix(step)?.trim().parse::<f64>().ok()).unwrap()
        };
        Self {
            start_time: Duration::from_secs_f64(at("node ready") - start - (at("images") - at("containerd"))),
            folder,
        }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("control-plane/kubeconfig")
    }

    /// Runs `work` on a thread that is in its network.
    pub fn within(&self, work: impl FnOnce() + Send) {
        let pid = fs::read_to_string(self.folder.join("unshare.pid")).unwrap();
        let network = File::open(format!("/proc/{}/ns/net", pid.trim())).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                move_into_link_name_space(network.as_fd(), None).unwrap();
                work();
            });
        });
    }

    /// From the network plugin's record, which has it well before the Pod's status does.
    pub fn address_of(&self, pod: &str) -> Option<String> {
        let records = fs::read_dir(self.folder.join("var/lib/cni/results")).ok()?.flatten();
        let records = records.filter(|record| record.file_name().to_string_lossy().ends_with("eth0"));
        let newest = records.max_by_key(|record| record.metadata().and_then(|file| file.modified()).ok())?;
        let text =
            fs::read_to_string(newest.path()).ok().filter(|text| text.contains(&format!("\"{pod}\"")))?;
        let record: Value = serde_json::from_str(&text).ok()?;
        Some(record["result"]["ips"][0]["address"].as_str()?.split('/').next()?.into())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        run(&[NODE, "down", self.folder.to_str().unwrap()]);
    }
}
