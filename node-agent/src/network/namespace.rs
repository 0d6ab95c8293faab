//! A machine's network namespace. It has no name: it lasts while this handle or the machine does.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_guest::protocol::IPV4_SETTINGS;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::Links;
use crate::rootless::is_rootless;
use crate::threads;

pub struct Namespace {
    file: File,
    /// The links inside it.
    pub(super) links: Links,
}

impl Namespace {
    pub async fn create() -> Result<Self> {
        let runtime = tokio::runtime::Handle::current();
        threads::on_own_thread(move || {
            // SAFETY: the table of descriptors stays shared, and only unsharing that can break other threads.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.context("cannot make a network namespace")?;
            for (name, value) in IPV4_SETTINGS {
                fs::write(format!("/proc/sys/net/ipv4/{name}"), value)
                    .with_context(|| format!("cannot set {name}"))?;
            }
            if !is_rootless() {
                // These are the host's IDs, which a container's own are among.
                fs::write("/proc/sys/net/ipv4/ping_group_range", format!("0 {}", i32::MAX))?;
            }
            // A socket stays in the namespace that it was opened in, whichever thread then uses it.
            let _entered = runtime.enter();
            Ok(Self { file: File::open("/proc/thread-self/ns/net")?, links: Links::open()? })
        })
        .await
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Where a child process can open it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.descriptor()).into()
    }
}
