//! A whole Kubernetes with a kubelet and containerd, in namespaces of its own.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use hearth_testbed::{run, scratch};
use rustix::thread::move_into_link_name_space;
use serde_json::Value;

use super::Registry;

const NODE: &str = "hack/reference/reference-node.sh";
/// It has this image from the start.
pub const IMAGE: &str = "localhost/busybox:1";

/// With this flag Hearth finds the same program under that name, so both can be given one manifest.
pub fn mirror_flag(registry: &Registry) -> String {
    registry.push_built("busybox");
    format!("--registry-mirror localhost=http://{}", registry.address)
}

#[allow(dead_code, reason = "the benchmark uses the rest")]
pub struct Node {
    folder: PathBuf,
    /// Until the Node was Ready, less what it took to make and import its images.
    pub start_time: Duration,
}

#[allow(dead_code, reason = "the benchmark uses the rest")]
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

    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut command = Command::new(NODE);
        command.arg("enter").arg(&self.folder).arg("kubectl").args(arguments.split(' '));
        command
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
