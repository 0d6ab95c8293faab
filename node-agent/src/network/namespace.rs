//! A machine's network namespace. It has no name: it lasts while this handle or the machine does.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_guest::protocol::IPV4_SETTINGS;
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tokio::sync::Mutex;

use super::Links;
use crate::rootless::is_rootless;
use crate::threads;

const SPARES: usize = 3;
/// The start that has taken a spare gets the processors to itself for this long.
const RESTOCK_PAUSE: Duration = Duration::from_millis(40);

pub struct Namespace {
    file: File,
    /// The links inside it.
    pub(super) links: Links,
}

/// Keeps a few namespaces ready, since making one takes a good part of a start.
#[derive(Default)]
pub struct Spare {
    ready: Arc<parking_lot::Mutex<Vec<Namespace>>>,
    restocking: Arc<Mutex<()>>,
}

impl Spare {
    /// One that nothing has used.
    pub async fn take(&self) -> Result<Namespace> {
        let taken = self.ready.lock().pop();
        if let Ok(turn) = self.restocking.clone().try_lock_owned() {
            let ready = self.ready.clone();
            tokio::spawn(async move {
                tokio::time::sleep(RESTOCK_PAUSE).await;
                while ready.lock().len() < SPARES {
                    // After an error, the next start makes its own, and says what is wrong.
                    let Ok(namespace) = Namespace::create().await else { break };
                    ready.lock().push(namespace);
                }
                drop(turn);
            });
        }
        match taken {
            Some(namespace) => Ok(namespace),
            None => Namespace::create().await,
        }
    }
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
