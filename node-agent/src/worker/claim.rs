//! Gives a suspended machine's CPU and memory back to the cluster, and claims them again.
//!
//! Only its host knows when it has stopped and when it must run, so only its host changes the claim. The
//! server checks a raised claim in the transaction that stores it, as it does a new one.

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_client::write;
use hearth_types::host::Capacity;
use hearth_types::{Outcome, Placement, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use serde_json::json;

use super::state::{Hold, Wait, Worker};

/// Room can also come from a Host that has grown, of which no Placement tells.
const REPAIR_INTERVAL: Duration = Duration::from_secs(30);

impl Worker {
    async fn write_claim(&self, placement: &Placement, claim: serde_json::Value) -> kube::Result<Placement> {
        let any_version = ObjectMeta { resource_version: None, ..placement.metadata.clone() };
        let api = self.shared.client.api(&placement.namespace().unwrap_or_default());
        write::merge(&api, &any_version, json!({"spec": {"claim": claim}})).await
    }

    pub(super) async fn lower_claim(&mut self, placement: &Placement) -> Result<()> {
        // Before the write, which may go through even if it fails. The watch shows it only later.
        self.may_lack_claim = true;
        self.write_claim(placement, json!({"cpu": "0", "memory": "0"}))
            .await
            .map(drop)
            .context("cannot give back its CPU and memory")
    }

    /// Holds the worker while the host is full.
    pub(super) async fn raise_claim(&mut self, placement: &Placement) -> Result<(), Hold> {
        if !self.may_lack_claim && placement.spec.claim == Capacity::from(&placement.spec.machine.resources) {
            return Ok(());
        }
        let mut room_made = self.shared.room_made.subscribe();
        match self.write_claim(placement, json!(Capacity::from(&placement.spec.machine.resources))).await {
            Err(error) if write::is_conflict(&error) => {
                let message = format!("{}; it goes on as soon as there is room", write::cause(&error));
                let change = async move { tokio::time::timeout(REPAIR_INTERVAL, room_made.changed()).await };
                Err(Hold::Blocked(Outcome::reconciling(Reason::WaitingForRoom, message), Wait::until(change)))
            }
            written => {
                written.context("cannot claim its CPU and memory")?;
                self.may_lack_claim = false;
                Ok(())
            }
        }
    }
}
