//! Holds all writers of a Volume still, so that a copy of it is of one moment.
//!
//! A container is frozen, and a microVM writes out its files and is then paused. Afterwards we check that none of them has run
//! and that no other has begun, so a copy never depends on every other part of the agent keeping clear.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use hearth_types::machine::Isolation;

use crate::Node;
use crate::cgroup::Cgroup;
use crate::guest::Guest;
use crate::ledger::{Life, Record};
use crate::runtime::microvm::Vm;
use crate::uid::Uid;

/// Something wrote to the Volume, or may have.
#[derive(Debug, thiserror::Error)]
#[error("a Machine that has the Volume started or stopped while it was being copied")]
pub struct Disturbed;

/// Runs `copy` while nothing writes to the Volume. It must be run to its end, or a microVM stays paused.
pub async fn during<T>(node: &Node, volume: &Uid, copy: impl Future<Output = Result<T>>) -> Result<T> {
    let _pause = node.volumes.pauses.begin(volume).await;
    // In one order for all, since a machine may have several Volumes that are being copied.
    let handles = Vec::from_iter(users(node, volume)?.iter().filter_map(|(uid, _)| node.handles.get(uid)));
    let mut turns = Vec::new();
    for handle in &handles {
        turns.push(handle.turn.lock().await);
    }
    let before = users(node, volume)?;
    let mut held = Held::default();
    let copying = async {
        for (uid, record) in &before {
            held.add(node, uid, record).await.with_context(|| format!("cannot pause {}", record.name))?;
        }
        let written = last_write_to_disk(node, volume);
        let copied = copy.await;
        let is_still = before.iter().all(|(_, record)| stands_still(record))
            && runs(&users(node, volume)?) == runs(&before)
            && last_write_to_disk(node, volume) == written;
        if is_still { copied } else { Err(Disturbed.into()) }
    };
    let copied = copying.await;
    for (vm, guest) in &held.guests {
        if let Err(error) = vm.go_on(guest).await {
            tracing::warn!("a microVM does not go on after the copy of its Volume: {error:#}");
        }
    }
    drop(held);
    copied
}

/// Lets the Pods go on that an earlier agent was copying from when it ended. A Machine's worker sees to that itself.
pub async fn end_leftovers(node: Arc<Node>) {
    for (uid, record) in node.ledger.inspect_all().unwrap_or_default() {
        if record.pod.is_none() || record.volumes.is_empty() {
            continue;
        }
        let folder = node.ledger.folder(&uid);
        if let Some(vm) = Vm::of(&folder, &record) {
            let _ = vm.go_on(&record.guest(&folder)).await;
        } else if let Some(cgroup) = &record.cgroup {
            let _ = cgroup.thaw();
        }
    }
}

/// The machines and containers that may be writing to it, in the order of their UIDs.
fn users(node: &Node, volume: &Uid) -> Result<Vec<(Uid, Record)>> {
    let mut users = node.ledger.inspect_all()?;
    users.retain(|(_, record)| record.volumes.contains(volume));
    users.sort_by_cached_key(|(uid, _)| uid.to_string());
    Ok(users)
}

/// What differs once any of them has been started anew, or has ended.
fn runs(users: &[(Uid, Record)]) -> Vec<(&Uid, &str, u32, &Life)> {
    let started = users.iter().filter(|(_, record)| record.cgroup.is_some());
    started.map(|(uid, record)| (uid, record.token.as_str(), record.restarts, &record.life)).collect()
}

/// For a microVM, the time of its disk tells.
fn stands_still(record: &Record) -> bool {
    record.vm.is_some() || record.cgroup.as_ref().is_none_or(Cgroup::stands_still)
}

fn last_write_to_disk(node: &Node, volume: &Uid) -> Option<SystemTime> {
    node.volumes.path(volume, Isolation::MicroVM).metadata().ok()?.modified().ok()
}

/// Those that we have stopped. One that was suspended before stays so.
#[derive(Default)]
struct Held {
    containers: Vec<Cgroup>,
    guests: Vec<(Vm, Guest)>,
}

impl Held {
    async fn add(&mut self, node: &Node, uid: &Uid, record: &Record) -> Result<()> {
        let folder = node.ledger.folder(uid);
        if let Some(vm) = Vm::of(&folder, record) {
            let guest = record.guest(&folder);
            if folder.saved().exists() || !guest.is_up().await? {
                return Ok(());
            }
            self.guests.push((vm.clone(), guest.clone()));
            // A guest that does not write out its files is copied as a power cut would leave it.
            let _ = guest.freeze().await;
            return vm.pause().await;
        }
        if let Some(cgroup) = record.cgroup.as_ref().filter(|cgroup| !cgroup.is_frozen()) {
            self.containers.push(cgroup.clone());
            cgroup.freeze().await?;
        }
        Ok(())
    }
}

/// Also when the agent is stopped in the middle of a copy.
impl Drop for Held {
    fn drop(&mut self) {
        for cgroup in &self.containers {
            if let Err(error) = cgroup.thaw() {
                tracing::warn!("a container does not go on after the copy of its Volume: {error:#}");
            }
        }
    }
}
