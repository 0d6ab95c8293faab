//! What confines a container, tried from inside one.

use hearth_testbed::isolated;
use serde_json::json;

use crate::deploy::assert_says;
use crate::harness::{Cluster, Mounted, Registry, Store, until};

crate::on_both_stores!(a_container_is_confined, the_memory_limit_holds, an_image_with_no_libc_runs);
crate::in_both_isolations!(core: [], slow: [what_is_written_through_pid_1_is_in_the_log]);

/// Prints how each attempt ends. Without the filter, any process may do the first three.
const ATTEMPTS: &str = r#"
import ctypes, errno, os, socket, stat
libc = ctypes.CDLL(None, use_errno=True)
def call(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
attempts = {
    "unshare": lambda: call(libc.unshare(0)),
    "user namespace": lambda: call(libc.unshare(0x10000000)),
    "io_uring": lambda: call(libc.syscall(425, 1, ctypes.create_string_buffer(120))),
    "clone3": lambda: call(libc.syscall(435, 0, 0)),
    "mknod": lambda: os.mknod("/tmp/disk", stat.S_IFBLK | 0o600, os.makedev(8, 0)),
    "raw socket": lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP),
    "sysctl": lambda: open("/proc/sys/kernel/hostname", "w"),
    "daemon's memory": lambda: open("/proc/1/mem", "rb"),
    "daemon's program": lambda: os.chmod("/dev/.hearth/guest", 0o777),
    "fifo": lambda: os.mkfifo("/tmp/fifo"),
}
for name, attempt in attempts.items():
    try:
        attempt()
        print(name, "works")
    except OSError as error:
        print(name, errno.errorcode[error.errno])
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith(("CapEff", "CapBnd", "Seccomp:"))))
print([name for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()], socket.gethostname())
"#;

fn a_container_is_confined(store: Store) {
    let cluster = Cluster::up(store);
    let expected = "unshare EPERM\nuser namespace EPERM\nio_uring EPERM\nclone3 ENOSYS\nmknod EPERM\nraw socket EPERM\n\
                    sysctl EROFS\ndaemon's memory EACCES\ndaemon's program EROFS\nfifo works\n\
                    00000000a00425fb 00000000a00425fb 2\n['1'] inside\n";
    assert_eq!(cluster.run("inside", json!({"command": ["python3", "-c", ATTEMPTS]})), expected);
}

#[test]
fn a_container_sees_only_harmless_devices_and_kernel_files() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        assert_eq!(
            cluster.shell(
                "devices",
                "cd /dev; echo *; echo $(stat -c %a:%t:%T null zero full random urandom tty)"
            ),
            "fd full mqueue null ptmx pts random shm stderr stdin stdout tty urandom zero\n\
             666:1:3 666:1:5 666:1:7 666:1:8 666:1:9 666:5:0\n"
        );
        assert_ne!(std::fs::read("/proc/interrupts").unwrap(), b"");
        let hidden = "cat /proc/interrupts /proc/keys /proc/timer_list 2>/dev/null; ls /sys/firmware 2>/dev/null; true";
        assert_eq!(cluster.shell("hidden", hidden), "");
        let writable = "find /proc/sys /proc/irq /proc/bus /proc/sysrq-trigger /sys/kernel /sys/fs/cgroup -type f -writable 2>/dev/null; true";
        assert_eq!(cluster.shell("protected", writable), "");
    });
}

#[test]
fn a_container_inherits_nothing_of_how_hearth_was_started() {
    isolated(|| {
        let mut cluster = Cluster::up(Store::Embedded);
        cluster.kill();
        // Unlike the original, a copy stays open across an exec.
        let leaked = rustix::io::dup(std::fs::File::open("/").unwrap()).unwrap();
        cluster.start();
        drop(leaked);
        let script = "for open in /proc/self/fd/*; do test ! -d $open/. || echo $open; done; umask; \
                      echo $(grep -e SigBlk -e THP_enabled /proc/self/status | cut -f 2)";
        let huge_pages = u8::from(std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists());
        assert_eq!(cluster.shell("heir", script), format!("0022\n{huge_pages} 0000000000000000\n"));
    });
}

fn the_memory_limit_holds(store: Store) {
    let cluster = Cluster::up(store);
    let taking =
        |mebibytes: u32| json!(["python3", "-c", format!("print(len(b'x' * ({mebibytes} << 20)) >> 20)")]);
    let resources = json!({"memory": "64Mi"});
    assert_eq!(cluster.run("modest", json!({"command": taking(32), "resources": resources})), "32\n");

    cluster.create_machine("greedy", json!({"command": taking(128), "resources": resources}));
    let status = cluster.wait_for("greedy", "OutOfMemory");
    assert_eq!([&status["phase"], &status["signal"]], ["Failed", "SIGKILL"]);
    assert!(cluster.kubectl("get machine greedy").contains("OutOfMemory"));
    assert!(cluster.kubectl("describe machine greedy").contains("more than its 64Mi"));

    // Files in memory belong to no process that could be killed, so here the daemon goes too.
    let hoard = "while :; do head -c 200M /dev/zero > /dev/shm/$RANDOM; done";
    cluster.create_machine("hoarder", json!({"command": ["bash", "-c", hoard], "resources": resources}));
    cluster.wait_for("hoarder", "OutOfMemory");

    // The daemon outlives the kill, and a command that is greedy only once recovers.
    let once = "test -e /tried && exec sleep 1000; touch /tried; head -c 200M /dev/zero | tail";
    cluster.create_machine(
        "once",
        json!({"command": ["sh", "-c", once], "resources": resources, "restart": "Always"}),
    );
    until("it recovers", || cluster.wait_for("once", "Running"), |status| status["restarts"] == 1);
    until(
        "the kill is on record",
        || cluster.kubectl("events --for machine/once"),
        |events| events.contains("OutOfMemory"),
    );
}

fn an_image_with_no_libc_runs(store: Store) {
    let registry = Registry::start(None);
    let cluster = Cluster::up(store);
    let command = ["/busybox", "find", "/", "-xdev", "-type", "f", "-size", "+1"];
    assert_eq!(
        cluster.run("static", json!({"image": registry.push_built("static"), "command": command})),
        "/busybox\n"
    );
}

#[test]
fn limits_reach_the_cgroup_and_cannot_be_raised_from_inside() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let script = "cd /sys/fs/cgroup; for file in cpu/cpu.cfs_quota_us cpu.max memory/memory.limit_in_bytes memory.max; do \
                      test -e $file && { echo -1 > $file; cut -d ' ' -f 1 $file; } 2>/dev/null; done; true";
        let resources = json!({"cpuLimit": "250m", "memory": "32Mi"});
        assert_eq!(
            cluster.run("limited", json!({"command": ["sh", "-c", script], "resources": resources})),
            "25000\n33554432\n"
        );
        assert_eq!(cluster.wait_for("limited", "Succeeded")["unenforced"], json!(null));
    });
}

#[test]
fn a_container_that_cannot_be_made_says_why_and_harms_no_other_process() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        cluster.create_sandbox("box", json!({}));
        fail_a_launch(&cluster);
        assert_eq!(cluster.exec("box", "echo alive"), "alive\n");
    });
}

/// A folder cannot be mounted on a file.
pub fn fail_a_launch(cluster: &Cluster) {
    cluster.kubectl("create secret generic key --from-literal a=b");
    cluster.create_machine(
        "misfit",
        json!({"command": ["true"], "files": [{"path": "/bin/busybox", "secret": "key"}]}),
    );
    assert_says(
        &cluster.wait_for("misfit", "StartFailed").to_string(),
        &["in the way of the folder /bin/busybox"],
    );
}

#[test]
fn the_host_image_shows_programs_and_nothing_else_of_the_host() {
    isolated(|| {
        let cluster = Cluster::up(Store::Embedded);
        let script = "find /root /home /tmp /run /var/tmp /usr/local/etc -mindepth 1; ls /etc/shadow /etc/ssl/private 2>/dev/null; \
                      env | grep HEARTH; cut -d : -f 1 /etc/passwd; echo mine > /usr/bin/hearth-test-marker; cat /usr/bin/hearth-test-marker";
        assert_eq!(cluster.shell("writer", script), "root\nnobody\nmine\n");
        assert!(!std::path::Path::new("/usr/bin/hearth-test-marker").exists());
        assert_eq!(cluster.shell("reader", "test -e /usr/bin/hearth-test-marker || echo absent"), "absent\n");
    });
}

#[test]
#[ignore = "slow: hack/test --full runs it"]
fn a_disk_of_absurd_depth_is_still_erased() {
    isolated(|| {
        let _hidden = Mounted::over_loop_devices();
        let cluster = Cluster::up(Store::Embedded);
        let script =
            "import os\nos.chdir('/dev/.hearth/spool')\nfor _ in range(30000): os.mkdir('d'); os.chdir('d')";
        cluster.run("deep", json!({"command": ["python3", "-c", script], "resources": {"memory": "512Mi"}}));
        cluster.kubectl("delete machine deep");
        assert_eq!(cluster.disks().len(), 0);
    });
}

fn what_is_written_through_pid_1_is_in_the_log() {
    let cluster = Cluster::up(Store::Embedded);
    let script =
        "echo first; (echo out > /proc/1/fd/1; echo error > /proc/1/fd/2) > /dev/null 2>&1; echo last";
    let spec = json!({"command": ["sh", "-c", script], "user": "nobody"});
    assert_eq!(cluster.run("cron", spec), "first\nout\nerror\nlast\n");
}
