//! MicroVMs, each figure beside that of the bare VMM.

use std::path::Path;
use std::time::Duration;

use hearth_testbed::{output, scratch};
use serde::{Deserialize, Serialize};

use crate::bare::{self, Setup};
use crate::figures::{median, timed, with_spread};
use crate::harness::{Cluster, EmulatedHost, Store, binary, emulated_host, guest_kernel};
use crate::{own_share, snapshots};

const ROUNDS: usize = 5;
pub const FORKS: usize = 10;
pub const MEMORY_MIB: u64 = 256;

#[derive(Default, Serialize, Deserialize)]
pub struct Timings {
    pub cold_boot: Vec<Duration>,
    pub first_exec: Vec<Duration>,
    pub suspend: Vec<Duration>,
    /// Of a guest that has been resumed, and so has memory of its own.
    pub later_suspend: Vec<Duration>,
    pub fork: Vec<Duration>,
    pub clone_kib: Vec<u64>,
}

/// The sum of the `Pss` in any number of `smaps_rollup` files, in KiB.
pub fn proportional_memory(rollups: &str) -> u64 {
    rollups
        .lines()
        .filter_map(|line| line.strip_prefix("Pss:"))
        .map(|size| size.trim().trim_end_matches(" kB").parse::<u64>().unwrap())
        .sum()
}

/// With each VMM that boots a guest with KVM here, and with emulation.
pub fn measure() {
    for vmm in ["firecracker", "qemu", "emulated"] {
        let flags = format!("--vmm {vmm} --guest-kernel {}", guest_kernel());
        let mut doctor = binary();
        doctor
            .args(["doctor", "--guest-deadline=10s"])
            .args(flags.split(' '))
            .arg("--data-dir")
            .arg(scratch("doctor"));
        if output(&mut doctor).unwrap().contains("there are none") {
            println!("--vmm {vmm}: SKIPPED, because it boots no guest here");
            continue;
        }
        let mut cluster = Cluster::up_on("busybox", Store::Embedded, &format!("{flags} --cpu 4 --disk 1Ti"));
        compare(
            vmm,
            ROUNDS,
            &cluster,
            &cluster.data.display().to_string(),
            &std::env::current_exe().unwrap().display().to_string(),
        );
        snapshots::measure(&cluster);
        let program = if vmm == "firecracker" { "jailer" } else { "qemu-system-x86_64" };
        let path = cluster.on_host(&format!("command -v {program}"));
        own_share::measure(&mut cluster, Path::new(path.trim_end()));
    }
}

/// Its figures say nothing about real hardware. It is how the Firecracker half of this is tried where KVM does not work.
pub fn measure_nested() {
    let program = std::env::current_exe().unwrap();
    let host = EmulatedHost::boot(&["firecracker", "jailer", program.to_str().unwrap()]);
    let cluster = Cluster::up_in(
        host,
        "busybox",
        &format!("--vmm firecracker --guest-kernel {} --cpu 4 --disk 1Ti", emulated_host::KERNEL),
    );
    compare(
        "firecracker, in an emulated host",
        1,
        &cluster,
        emulated_host::DATA,
        program.file_name().unwrap().to_str().unwrap(),
    );
}

fn compare(vmm: &str, rounds: usize, cluster: &Cluster, data: &str, program: &str) {
    let run = |name: &str| {
        cluster.hearth(&format!(
            "run --keep --name {name} --isolation MicroVM --image {} --memory {MEMORY_MIB}Mi -- true",
            cluster.image
        ))
    };
    let templates = format!("'{data}'/node/microvm/toolkits/*/*/template");
    // It pulls the image, and makes a disk of it.
    run("first");
    let qemu = cluster
        .on_host("for pid in $(pgrep -f '^[^ ]*qemu-system'); do tr '\\0' '\\n' < /proc/$pid/cmdline; done");
    let kernel = cluster.hearth("exec first -- cat /proc/cmdline");
    cluster.hearth("delete machine first");

    let mut ours = Timings::default();
    for _ in 0..rounds {
        cluster.on_host(&format!("rm -r {templates}; sync"));
        ours.cold_boot.push(timed(|| run("cold")));
        cluster.hearth("delete machine cold");
        ours.first_exec.push(timed(|| run("warm")));
        cluster.on_host("sync");
        ours.suspend.push(timed(|| cluster.hearth("suspend warm")));
        cluster.hearth("resume warm");
        cluster.hearth("exec warm -- true");
        cluster.on_host("sync");
        ours.later_suspend.push(timed(|| cluster.hearth("suspend warm")));
        run("parent");
        ours.fork.push(timed(|| cluster.hearth(&format!("fork parent --count {FORKS}"))));
        cluster.hearth("delete machine parent");
        let processes = "for pid in $(pgrep -f '^[^ ]*(qemu-system|firecracker|hearth microvm-shim)'); do cat /proc/$pid/smaps_rollup; done";
        ours.clone_kib.push(proportional_memory(&cluster.on_host(processes)) / FORKS as u64);
        cluster.hearth("delete machines --all");
    }

    let setup = Setup {
        rounds,
        template: cluster.on_host(&format!("echo {templates}")).trim_end().into(),
        qemu_arguments: qemu.lines().map(String::from).collect(),
        // Less what Firecracker adds.
        kernel_arguments: kernel
            .split_whitespace()
            .filter(|word| !word.starts_with("virtio_mmio"))
            .collect::<Vec<_>>()
            .join(" "),
    };
    let printed = cluster.on_host(&format!(
        "'{program}' {} '{}'",
        bare::COMMAND,
        serde_json::to_string(&setup).unwrap()
    ));
    let bare: Timings = serde_json::from_str(&printed).unwrap();

    println!("--vmm {vmm}, {MEMORY_MIB} MiB, the medians of {rounds}:");
    let millis =
        |times: &[Duration]| times.iter().map(|time| time.as_secs_f64() * 1000.0).collect::<Vec<_>>();
    let mebibytes = |sizes: &[u64]| sizes.iter().map(|size| *size as f64 / 1024.0).collect::<Vec<_>>();
    for (what, unit, ours, bare) in [
        ("cold boot to first exec", "ms", millis(&ours.cold_boot), millis(&bare.cold_boot)),
        ("restore to first exec", "ms", millis(&ours.first_exec), millis(&bare.first_exec)),
        ("suspend", "ms", millis(&ours.suspend), millis(&bare.suspend)),
        ("a later suspend", "ms", millis(&ours.later_suspend), millis(&bare.later_suspend)),
        ("a fork of ten", "ms", millis(&ours.fork), millis(&bare.fork)),
        ("memory per clone", "MiB", mebibytes(&ours.clone_kib), mebibytes(&bare.clone_kib)),
    ] {
        let on_top = (median(&ours) / median(&bare) - 1.0) * 100.0;
        println!("  {what}, {unit}: {}, bare {}, {on_top:+.0}%", with_spread(&ours), with_spread(&bare));
    }
}
