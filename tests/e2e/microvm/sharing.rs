//! What Snapshots and forks share, and a start from memory that has not all arrived.

use std::path::Path;

use hearth_testbed::eventually;
use serde_json::{Value, json};

use super::{emulating, in_microvms};
use crate::harness::{Cluster, emulated_host, until};

const MIB: u64 = 1 << 20;

impl Cluster {
    fn create_with_noise(&self, name: &str, file: &str, mebibytes: u64) -> String {
        self.create_sandbox(name, json!({"resources": {"memory": "256Mi", "disk": "256Mi"}}));
        self.hearth(&format!(
            "exec {name} -- dd if=/dev/urandom of={file} bs=1M count={mebibytes} conv=fsync"
        ));
        self.exec(name, &format!("md5sum {file}"))
    }

    /// Gives its status.
    fn store_snapshot(&self, machine: &str, name: &str) -> Value {
        self.hearth(&format!("snapshot {machine} --name {name}"));
        self.kubectl(&format!("wait --for=condition=Ready snapshot/{name} --timeout=300s"));
        self.api().get(&format!("/apis/hearth.dev/v1/namespaces/default/snapshots/{name}"))["status"].take()
    }

    fn in_data_folder(&self, script: &str) -> String {
        let data = if self.host.is_some() { Path::new(emulated_host::DATA) } else { &self.data };
        self.on_host(&format!("cd '{}'; {script}", data.display()))
    }

    /// What these paths take of the host's disk, with each file counted once.
    fn bytes_in(&self, paths: &str) -> u64 {
        let total = self.in_data_folder(&format!("sync; du -ck {paths} | tail -1 | cut -f 1"));
        total.trim().parse::<u64>().unwrap() << 10
    }

    /// Its next fork is then one on another host.
    fn forget_cached_snapshots(&self) {
        self.in_data_folder("rm -r node/snapshots/*");
    }
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_second_snapshot_adds_only_what_changed_and_outlasts_the_first() {
    in_microvms(|| {
        let cluster = emulating("--keep-blobs 8s");
        let sum = cluster.create_with_noise("box", "/dev/shm/noise", 48);
        let first = cluster.store_snapshot("box", "first");
        let stored = cluster.bytes_in("blobs");
        cluster.exec("box", "head -c 2000000 /dev/urandom > /later");
        let later_sum = cluster.exec("box", "md5sum /later");
        let second = cluster.store_snapshot("box", "second");

        let [bytes, added] = ["bytes", "addedBytes"].map(|field| second[field].as_u64().unwrap());
        assert!(first["addedBytes"].as_u64().unwrap() > 48 * MIB && bytes > 50 * MIB, "{first} {second}");
        assert!((2_000_000..16 * MIB).contains(&added), "{second}");
        assert!(cluster.bytes_in("blobs") - stored < added + MIB);

        // The first one's table is needed by no other, so its end shows that the collector has been round.
        let blobs = || cluster.in_data_folder("ls blobs/*/content 2>/dev/null || true").lines().count();
        let before = blobs();
        cluster.hearth("delete machine box");
        cluster.hearth("delete snapshot first");
        until("what only the first needed has gone", blobs, |count| *count < before);
        cluster.forget_cached_snapshots();
        cluster.create("Machine", "child", json!({"snapshotRef": "second"}));
        assert_eq!(cluster.exec("child", "md5sum /dev/shm/noise /later"), sum + &later_sum);

        let third = cluster.store_snapshot("child", "third");
        assert!(third["addedBytes"].as_u64().unwrap() < 16 * MIB, "{third}");
        cluster.hearth("delete snapshots --all");
        until("all has gone", blobs, |count| *count == 0);
    });
}

pub fn forks_share_their_disk(cluster: &Cluster) {
    let sum = cluster.create_with_noise("parent", "/noise", 40);
    cluster.store_snapshot("parent", "saved");
    let disks = || cluster.bytes_in("node/snapshots node/machines/*/disk");
    let before = disks();
    for name in ["one", "two"] {
        cluster.create("Machine", name, json!({"snapshotRef": "saved"}));
        cluster.exec(
            name,
            &format!("echo {name} | dd of=/noise conv=notrunc,fsync; md5sum /noise > /sum; sync"),
        );
    }
    assert!(disks() < before + 10 * MIB, "{before} and then {}", disks());
    cluster.hearth("delete snapshot saved");

    // From the disk, and not from the guest's cache.
    let check = "echo 3 > /proc/sys/vm/drop_caches; md5sum -c /sum; head -1 /noise";
    cluster.hearth("suspend one");
    cluster.hearth("resume one");
    assert_eq!(cluster.exec("one", check), "/noise: OK\none\n");
    cluster.hearth("stop two");
    cluster.hearth("start two");
    assert_eq!(cluster.exec("two", check), "/noise: OK\ntwo\n");
    cluster.exec("one", "echo unsynced > /late");
    cluster.hearth("snapshot one --name of-a-fork");
    cluster.create("Machine", "grandchild", json!({"snapshotRef": "of-a-fork"}));
    assert_eq!(cluster.exec("grandchild", &format!("{check} /late -q")), "/noise: OK\none\nunsynced\n");
    assert_eq!(cluster.exec("parent", "echo 3 > /proc/sys/vm/drop_caches; md5sum /noise"), sum);
    cluster.hearth("delete machines,snapshots --all");
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn forks_take_room_only_for_what_they_write_and_keep_that_apart() {
    in_microvms(|| forks_share_their_disk(&emulating("--cpu 8")));
}

impl Cluster {
    /// Starts the fork `early` of the Snapshot `far`. Gives the sum of its noise, and the packs that cannot be fetched.
    fn fork_with_packs_hidden(&self) -> (String, String) {
        let sum = self.create_with_noise("source", "/dev/shm/noise", 40);
        self.store_snapshot("source", "far");
        self.hearth("delete machine source");
        self.forget_cached_snapshots();
        // A pack that has not shrunk at all holds nothing but noise.
        let hidden = self.in_data_folder(
            "find blobs -path '*/content/*' -size +4096k | while read -r pack; do mv $pack $pack.away; echo $pack; done",
        );
        assert_ne!(hidden, "");

        self.create("Machine", "early", json!({"snapshotRef": "far"}));
        assert_eq!(self.exec("early", "echo awake"), "awake\n");
        assert_ne!(self.in_data_folder("ls node/arriving"), "");
        (sum, hidden)
    }

    fn bring_back(&self, hidden: &str) {
        for pack in hidden.lines() {
            self.in_data_folder(&format!("mv {pack}.away {pack}"));
        }
    }
}

pub fn start_before_the_memory_has_arrived(cluster: &mut Cluster) {
    let (sum, hidden) = cluster.fork_with_packs_hidden();
    // The rest arrives even so.
    cluster.hearth("delete snapshot far");
    cluster.hearth("exec early -d -- sh -c md5sum${IFS}/dev/shm/noise>/sum");
    cluster.kill();
    cluster.bring_back(&hidden);
    cluster.start();
    until(
        "it has read it all",
        || cluster.try_exec("early", "cat /sum").unwrap_or_default(),
        |found| *found == sum,
    );

    cluster.hearth("suspend early");
    assert_eq!(cluster.in_data_folder("ls node/arriving"), "");
    cluster.hearth("resume early");
    assert_eq!(eventually("it goes on", || cluster.try_exec("early", "md5sum /dev/shm/noise")), sum);
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_fork_runs_while_its_memory_arrives_also_across_a_restart_of_hearth() {
    in_microvms(|| start_before_the_memory_has_arrived(&mut emulating("")));
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_damaged_account_of_arriving_memory_holds_up_only_its_own_machine() {
    in_microvms(|| {
        let mut cluster = emulating("");
        let (sum, hidden) = cluster.fork_with_packs_hidden();
        cluster.kill();
        cluster.bring_back(&hidden);
        cluster.in_data_folder("cd node/arriving; echo stray > notes; echo '{' | tee */source.json");
        cluster.start();

        cluster.create("Machine", "later", json!({"snapshotRef": "far"}));
        assert_eq!(cluster.exec("later", "md5sum /dev/shm/noise"), sum);
        // Its memory has holes, and must not be saved as if it were whole.
        let refusal = cluster.try_hearth("snapshot early").unwrap_err();
        assert!(refusal.contains("is damaged"), "{refusal}");
    });
}
