//! Saves a Machine, and starts others from what was saved.

use futures::future::try_join_all;
use hearth_types::{Duration, Machine, MachineSpec, Outcome, Snapshot, SnapshotSpec, labels};
use kube::ResourceExt;

use crate::{Client, Error, Result};

/// If a fork is cut off, its Snapshot goes by itself after this long.
const FORK_SNAPSHOT_SECONDS: u64 = 24 * 3600;

impl Client {
    /// Creates a Snapshot of this very Machine, and waits until it has been taken. With no `name` it gets the Machine's, with a suffix.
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
        let taken = self.until_taken(&snapshot).await.and_then(|taken| of_this(machine, taken));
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
        on_creation: impl FnMut(&Machine),
        on_wait: impl Fn(&Outcome),
    ) -> Result<Vec<Machine>> {
        self.fork_with(parent, count, |_| {}, on_creation, on_wait).await
    }

    /// The same, and `adjust` may change each before it is created.
    pub async fn fork_with(
        &self,
        parent: &Machine,
        count: u16,
        mut adjust: impl FnMut(&mut Machine),
        mut on_creation: impl FnMut(&Machine),
        on_wait: impl Fn(&Outcome),
    ) -> Result<Vec<Machine>> {
        let snapshot = self.snapshot(parent, None, Some(Duration::from_secs(FORK_SNAPSHOT_SECONDS))).await?;
        let namespace = parent.namespace().unwrap_or_default();
        let child = copy_of(parent, &snapshot);
        let mut children = Vec::new();
        let started = async {
            for _ in 0..count {
                let mut child = child.clone();
                adjust(&mut child);
                let created = self.create(&namespace, &child).await?;
                on_creation(&created);
                children.push(created);
            }
            try_join_all(children.iter().map(|child| self.until_ready(child, &on_wait))).await
        };
        match started.await {
            Ok(ready) => {
                // Each has its own copy, or its own links, by now.
                self.delete(&snapshot).await?;
                Ok(ready)
            }
            Err(error) => {
                // After an answer that was lost, there may be a child that we do not know of.
                if !error.is_passing() && self.are_gone(&namespace, &children).await {
                    let _ = self.delete(&snapshot).await;
                }
                Err(error)
            }
        }
    }

    /// Whether each is known to be deleted, so that none can need its Snapshot.
    async fn are_gone(&self, namespace: &str, children: &[Machine]) -> bool {
        for child in children {
            match self.api::<Machine>(namespace).get_opt(&child.name_any()).await {
                Ok(None) => {}
                Ok(Some(found)) if found.metadata.deletion_timestamp.is_some() => {}
                Ok(Some(_)) | Err(_) => return false,
            }
        }
        true
    }
}

/// A Snapshot names its Machine, and another may have got that name before it was taken.
fn of_this(machine: &Machine, snapshot: Snapshot) -> Result<Snapshot> {
    let saved = snapshot.status.as_ref().and_then(|status| status.machine_uid.as_ref());
    if machine.metadata.uid.as_ref().is_some_and(|uid| Some(uid) != saved) {
        let why = format!("the Machine {} was deleted, and another has its name", machine.name_any());
        return Err(Error::refused(409, "machine_deleted", why));
    }
    Ok(snapshot)
}

fn copy_of(parent: &Machine, snapshot: &Snapshot) -> Machine {
    let spec = MachineSpec {
        snapshot_ref: snapshot.metadata.name.clone(),
        expose: parent.spec.expose.clone(),
        lifetime: parent.spec.lifetime.clone(),
        ..Default::default()
    };
    let mut child = Machine { spec, ..Default::default() };
    child.metadata.generate_name = Some(format!("{}-", parent.name_any()));
    // A controller's labels would make it one of that controller's own.
    let is_users = |name: &str| !name.starts_with("hearth.dev/");
    child.labels_mut().extend(parent.labels().clone().into_iter().filter(|(name, _)| is_users(name)));
    child.labels_mut().insert(labels::FORKED_FROM.into(), parent.name_any());
    child.annotations_mut().insert(labels::FORKED_FROM.into(), parent.name_any());
    child
}
