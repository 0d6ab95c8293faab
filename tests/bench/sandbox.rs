//! Copies into and out of a container.

use hearth_testbed::{run, scratch};

use crate::figures::timed;
use crate::harness::{Cluster, Store};

const COPY_BYTES: u64 = 2 << 30;

/// Each copy goes to a new name, after the last one has reached the disk.
pub fn measure() {
    let cluster = Cluster::up_with(Store::Embedded, "--disk 1Ti");
    let folder = scratch("copy").display().to_string();
    cluster.hearth("run --keep --name box");
    run(&["sh", "-c", &format!("head -c {COPY_BYTES} /dev/urandom > {folder}/file")]);
    for (way, arguments) in
        [("in", format!("{folder}/file box:/file")), ("out", format!("box:/file0 {folder}/copy"))]
    {
        let copy = |round: usize| {
            run(&["sync"]);
            timed(|| cluster.hearth(&format!("cp {arguments}{round}")))
        };
        let mut speeds: Vec<u64> =
            (0..3).map(|round| (COPY_BYTES as f64 / 1e6 / copy(round).as_secs_f64()) as u64).collect();
        speeds.sort_unstable();
        println!("hearth cp, 2 GiB {way}: median {} MB/s, of {speeds:?}", speeds[1]);
    }
}
