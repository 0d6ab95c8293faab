//! What the edge has to know of this host's machines. The agent writes it, and the edge reads it, also while the agent is away.
//!
//! Each machine that has an address has one file, named by that. Losing one loses nothing, since its worker writes it again.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_client::events::Recorder;
use hearth_types::Placement;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::{Deserialize, Serialize};

use crate::files::{self, Survives};
use crate::ledger::Record;
use crate::network::Policy;
use crate::uid::Uid;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub uid: String,
    pub namespace: String,
    #[serde(default)]
    pub name: String,
    pub policy: Policy,
    pub exposed_ports: Vec<u16>,
    #[serde(default)]
    pub exposes_any_port: bool,
    pub relay_key_digest: Option<String>,
}

impl Entry {
    pub fn note_refusal(&self, events: &Recorder, what: impl std::fmt::Display) {
        let (api_version, kind) =
            if self.policy.pod.is_some() { ("v1", "Pod") } else { ("hearth.dev/v1", "Machine") };
        let about = ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..Default::default()
        };
        events.warning(about, "EgressRefused", format!("its egress rules refused {what}"));
    }

    pub(crate) fn of(placement: &Placement) -> Self {
        let spec = &placement.spec;
        Self {
            uid: spec.machine_uid.clone(),
            namespace: placement.metadata.namespace.clone().unwrap_or_default(),
            name: placement.metadata.name.clone().unwrap_or_default(),
            policy: Policy::of(placement),
            exposes_any_port: spec.machine.expose.as_ref().is_some_and(|exposure| exposure.any_port),
            exposed_ports: spec.machine.expose.iter().flat_map(|exposure| exposure.ports.clone()).collect(),
            relay_key_digest: spec.relay_key_digest.clone(),
        }
    }
}

#[derive(Clone)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn of(agent_folder: &Path) -> Self {
        Self(agent_folder.join("directory"))
    }

    /// The machine that has this address. The firewall makes sure that none sends from another's.
    pub fn get(&self, address: Ipv4Addr) -> Option<Entry> {
        serde_json::from_slice(&std::fs::read(self.path(address)).ok()?).ok()
    }

    pub(crate) fn all(&self) -> Vec<Entry> {
        let files = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        files.filter_map(|file| self.get(file.file_name().to_str()?.parse().ok()?)).collect()
    }

    fn path(&self, address: Ipv4Addr) -> PathBuf {
        self.0.join(address.to_string())
    }

    /// Adds the machines that are missing, so that they can look names up before the API server has been reached.
    pub(crate) fn open(agent_folder: &Path, records: &[(Uid, Record)]) -> Result<Self> {
        let directory = Self::of(agent_folder);
        files::private_folder(&directory.0)?;
        for (uid, record) in records {
            let Some(slot) = record.slot.filter(|slot| directory.get(slot.address).is_none()) else {
                continue;
            };
            let entry = Entry {
                uid: uid.to_string(),
                namespace: record.namespace.clone(),
                policy: record.policy.clone(),
                name: record.name.clone(),
                exposed_ports: Vec::new(),
                exposes_any_port: false,
                relay_key_digest: None,
            };
            if let Err(error) = directory.publish(slot.address, &entry) {
                tracing::warn!("{}/{} cannot look names up yet: {error:#}", record.namespace, record.name);
            }
        }
        Ok(directory)
    }

    /// After a failure the machine has no entry, so that none with older rules stays in force.
    pub(crate) fn publish(&self, address: Ipv4Addr, entry: &Entry) -> Result<()> {
        if self.get(address).as_ref() == Some(entry) {
            return Ok(());
        }
        let written = files::replace(&self.path(address), &serde_json::to_vec(entry)?, 0o600, Survives::Kill);
        if written.is_err() {
            self.withdraw(address).context("cannot withdraw it from the name server")?;
        }
        written
    }

    pub(crate) fn withdraw(&self, address: Ipv4Addr) -> io::Result<()> {
        match std::fs::remove_file(self.path(address)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}
