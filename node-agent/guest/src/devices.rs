//! What every program expects in `/dev`, and what keeps it there whatever the workload removes.

use std::io;
use std::os::unix::fs::symlink;

use rustix::mount::mount_bind;

/// Each with its major and minor number.
pub const NODES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];
pub const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stderr", "/proc/self/fd/2"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
];

/// Makes each node a mount point, which cannot be removed or renamed.
pub fn pin_nodes() -> io::Result<()> {
    for (name, ..) in NODES {
        let path = format!("/dev/{name}");
        mount_bind(&path, &path)?;
    }
    Ok(())
}

/// Makes those that are missing.
pub fn restore_links() {
    for (name, target) in LINKS {
        let _ = symlink(target, format!("/dev/{name}"));
    }
}
