//! Saves a Machine, and starts others from what was saved.

use futures::future::try_join_all;
use hearth_types::{Duration, Machine, MachineSpec, Outcome, Snapshot, SnapshotSpec};
use kube::ResourceExt;

use crate::{Client, Result};

/// If a fork is cut off, its Snapshot goes by itself after this long.
const FORK_SNAPSHOT_SECONDS: u64 = 24 * 3600;

impl Client {
    /// Creates a Snapshot, and waits until it has been taken. With no `name` it gets the Machine's, with a suffix.
    pub async fn snapshot(
        &self,
        machine: &Machine,
        name: Option<String>,
        keep_for: Option<Duration>,
    ) -> Result<Snapshot> {
        let mut snapshot =
            Snapshot { spec: SnapshotSpec { machine: machine.name_any(), keep_for }, ..Default::default() };
        snapshot.metadata.generate_name = name.is_none().then(|| format!("{}-", machine.name_any()));
        snapshot.metadata.name = name;
        let snapshot = self.create(&machine.namespace().unwrap_or_default(), &snapshot).await?;
        let taken = self.until_taken(&snapshot).await;
        if taken.is_err() {
            // Left there it could be taken much later, and show another moment than the user meant.
            let _ = self.delete(&snapshot).await;
        }
        taken
    }

    /// Starts copies of a Machine, and waits until all are Ready. `on_creation` sees each as it is created, and
    /// `on_wait` hears each reason why one is not Ready yet.
    pub async fn fork(
        &self,
        parent: &Machine,
        count: u16,
        mut on_creation: impl FnMut(&Machine),
        on_wait: impl Fn(&Outcome),
    ) -> Result<Vec<Machine>> {
        let snapshot = self.snapshot(parent, None, Some(Duration::from_secs(FORK_SNAPSHOT_SECONDS))).await?;
        let MachineSpec { expose, lifetime, .. } = parent.spec.clone();
        let spec = MachineSpec {
            snapshot_ref: snapshot.metadata.name.clone(),
            expose,
            lifetime,
            ..Default::default()
        };
        let mut child = Machine { spec, ..Default::default() };
        child.metadata.generate_name = Some(format!("{}-", parent.name_any()));

        let mut children = Vec::new();
        for _ in 0..count {
            let created = self.create(&parent.namespace().unwrap_or_default(), &child).await?;
            on_creation(&created);
            children.push(created);
        }
        let ready = try_join_all(children.iter().map(|child| self.until_ready(child, &on_wait))).await?;
        // Each has its own copy, or its own links, by now.
        self.delete(&snapshot).await?;
        Ok(ready)
    }
}
