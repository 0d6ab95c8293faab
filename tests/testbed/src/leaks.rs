//! Everything in the kernel that a test could leave behind.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::cgroup::TestCgroup;
use crate::{eventually, run};

/// The processes, mounts, links, routes, firewall rules, loop devices and cgroups of an isolated test, one per line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostState(BTreeSet<String>);

impl HostState {
    pub fn read() -> Self {
        let mut lines = BTreeSet::new();
        let mut add = |kind: &str, text: &str| {
            lines.extend(text.lines().map(|line| format!("{kind}: {}", line.trim())))
        };
        for entry in fs::read_dir("/proc").expect("/proc").flatten() {
            let pid = entry.file_name().to_string_lossy().parse::<u32>();
            if let (Ok(pid), Ok(name)) = (pid, fs::read_to_string(entry.path().join("comm"))) {
                add("process", &format!("{pid} {name}"));
            }
        }
        add("mount", &fs::read_to_string("/proc/self/mounts").expect("our mounts"));
        add("link", &run(&["ip", "-brief", "link"]));
        add("route", &run(&["ip", "-4", "route"]));
        add("nftables", &firewall());
        add("loop device", &loop_files());
        for cgroup in TestCgroup::inherited().descendants() {
            add("cgroup", &cgroup.to_string_lossy());
        }
        Self(lines)
    }

    /// Waits until nothing exists that did not when this was read.
    #[track_caller]
    pub fn assert_restored(&self) {
        eventually("nothing is left behind", || {
            let leaked: Vec<String> = Self::read().0.difference(&self.0).cloned().collect();
            if leaked.is_empty() { Ok(()) } else { Err(leaked) }
        });
    }
}

fn firewall() -> String {
    run(&["nft", "--stateless", "list", "ruleset"])
}

/// Loop devices belong to no namespace, so ours are told by their files. An agent that runs keeps spares.
fn loop_files() -> String {
    let ours = crate::isolation::folder();
    let devices = fs::read_dir("/sys/block").expect("/sys").flatten();
    let files = devices.filter_map(|device| fs::read_to_string(device.path().join("loop/backing_file")).ok());
    files.filter(|file| Path::new(file).starts_with(&ours) && !file.contains("/.scratch/")).collect()
}
