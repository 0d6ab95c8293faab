//! What a host removes of Snapshots when its disk fills up.

use std::fs;

use super::{emulating, in_microvms, small};
use crate::harness::until;

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn an_unpacked_snapshot_goes_under_pressure_and_is_fetched_again() {
    in_microvms(|| {
        let cluster = emulating("--keep-images 10s --min-free-disk 100");
        cluster.create_sandbox("box", small());
        cluster.exec("box", "echo kept >/dev/shm/note");
        cluster.hearth("snapshot box --name saved");
        cluster.hearth("delete machine box");
        let unpacked = || fs::read_dir(cluster.data.join("node/snapshots")).unwrap().count();
        until("it has been evicted", unpacked, |count| *count == 0);
        cluster.create("Machine", "child", serde_json::json!({"snapshotRef": "saved"}));
        assert_eq!(cluster.exec("child", "cat /dev/shm/note"), "kept\n");
    });
}
