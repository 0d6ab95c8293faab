//! Notices when this host's disk is nearly full.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hearth_disk::Space;
use hearth_types::{Outcome, Reason};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Pressure {
    /// Each may be a filesystem of its own.
    folders: [PathBuf; 2],
    is_on: bool,
}

impl Pressure {
    pub fn new(agent_folder: &Path) -> Self {
        let mut pressure =
            Self { folders: [agent_folder.into(), agent_folder.join("machines")], is_on: false };
        pressure.is_on = pressure.measure();
        pressure
    }

    fn measure(&self) -> bool {
        self.folders
            .iter()
            .any(|folder| Space::of(folder).is_ok_and(|space| space.is_under_pressure(self.is_on)))
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Waits until it begins or ends. Safe to cancel.
    pub async fn changed(&mut self) {
        while self.measure() == self.is_on {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        self.is_on = !self.is_on;
    }

    /// It never quotes what is free, which would rewrite the status all the time.
    pub fn outcome(&self) -> Outcome {
        if !self.is_on {
            return Outcome::ready(Reason::HasRoom, "its disk has room");
        }
        let message = format!(
            "the disk of {} is nearly full, so nothing more is placed on it; delete Machines, Volumes, Snapshots or other files there",
            self.folders[0].display()
        );
        Outcome::ready(Reason::DiskPressure, message)
    }
}
