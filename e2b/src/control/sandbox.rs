//! A Machine, as E2B's clients see it. The sandbox's ID is the Machine's name.

use std::collections::BTreeMap;
use std::time::Duration;

use hearth_types::machine::{Auth, Lifetime, OnExpiry, Phase};
use hearth_types::{Machine, Reason};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::caller::Caller;
use super::network::Network;
use crate::failure::{Failure, Result};

/// On each object that this API has made, with what it is to E2B.
pub const KIND_LABEL: &str = "e2b.hearth.dev/kind";
/// An annotation with what the client said of the object, and Hearth has no field for.
pub const RECORD: &str = "e2b.hearth.dev/record";
pub const SANDBOX: &str = "sandbox";
/// Clients use each feature only from some version on.
pub const DAEMON_VERSION: &str = "0.6.4";
pub const USUAL_TIMEOUT_SECONDS: u32 = 300;
/// Room often comes at once, from a sandbox that has just been killed.
const ROOM_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub template_id: String,
    pub alias: String,
    /// More exact than the object's own, since lists go by it.
    pub started_micros: i64,
    pub metadata: BTreeMap<String, String>,
    pub network: Network,
    pub allow_internet_access: Option<bool>,
}

pub fn record_of<T: serde::de::DeserializeOwned + Default>(object: &impl ResourceExt) -> T {
    object.annotations().get(RECORD).and_then(|record| serde_json::from_str(record).ok()).unwrap_or_default()
}

pub fn mark(object: &mut impl ResourceExt, kind: &str, record: &impl Serialize) {
    object.labels_mut().insert(KIND_LABEL.into(), kind.into());
    object.annotations_mut().insert(RECORD.into(), json!(record).to_string());
}

pub fn is_marked(object: &impl ResourceExt, kind: &str) -> bool {
    object.meta().deletion_timestamp.is_none()
        && object.labels().get(KIND_LABEL).is_some_and(|label| label == kind)
}

/// Those that are not being deleted.
pub async fn all_marked<K: hearth_client::lifecycle::Namespaced>(
    caller: &Caller,
    kind: &str,
) -> Result<Vec<K>> {
    let selected = kube::api::ListParams::default().labels(&format!("{KIND_LABEL}={kind}"));
    let mut found = caller.api::<K>().list(&selected).await?.items;
    found.retain(|object| is_marked(object, kind));
    Ok(found)
}

pub fn created(object: &impl ResourceExt) -> Timestamp {
    object.creation_timestamp().map(|time| time.0).unwrap_or_default()
}

/// Times are stored in whole seconds, which must not cut a timeout short.
pub fn in_seconds(seconds: u32) -> Time {
    let rounding = i64::from(seconds > 0);
    Time(
        Timestamp::from_second(Timestamp::now().as_second() + i64::from(seconds) + rounding)
            .unwrap_or(Timestamp::MAX),
    )
}

/// One that resumes by itself is suspended by its host, once it has been idle for that long.
pub fn set_timeout(lifetime: &mut Lifetime, seconds: u32) {
    match &mut lifetime.suspend_after_idle {
        Some(idle) => *idle = hearth_types::Duration::from_secs(seconds.max(1).into()),
        None => lifetime.expires_at = Some(in_seconds(seconds)),
    }
}

pub fn is_paused(machine: &Machine) -> bool {
    machine.spec.is_paused() || machine.is_asleep()
}

pub fn started(machine: &Machine, record: &Record) -> Timestamp {
    Timestamp::from_microsecond(record.started_micros).unwrap_or_else(|_| created(machine))
}

/// The fields of a list's item, and those of a detail.
pub fn describe(machine: &Machine, caller: &Caller) -> Value {
    let record: Record = record_of(machine);
    let lifetime = &machine.spec.lifetime;
    let resources = &machine.spec.resources;
    let suspended_at = machine.status.as_ref().and_then(|status| status.suspended_at.as_ref());
    let idle = lifetime.suspend_after_idle.as_ref().map(hearth_types::Duration::get).unwrap_or_default();
    let ends = lifetime.expires_at.as_ref().or(suspended_at).map(|time| time.0);
    let pauses = lifetime.on_expiry != OnExpiry::Delete || lifetime.suspend_after_idle.is_some();
    let mounts = machine.spec.volumes.iter().map(|mount| json!({"name": mount.name, "path": mount.path}));
    json!({
        "sandboxID": machine.name_any(),
        "templateID": record.template_id,
        "alias": record.alias,
        "clientID": "hearth",
        "envdVersion": DAEMON_VERSION,
        "domain": caller.domain(),
        "state": if is_paused(machine) { "paused" } else { "running" },
        "startedAt": started(machine, &record).to_string(),
        "endAt": ends.unwrap_or_else(|| Timestamp::now().saturating_add(idle).unwrap_or_default()).to_string(),
        "expiresAt": machine.expiry().filter(|_| is_paused(machine)).map(|(time, _)| time.to_string()),
        "pausedRetentionSeconds": lifetime.max_suspended.as_ref().map(|length| length.get().as_secs()),
        "cpuCount": resources.vcpus(),
        "memoryMB": resources.memory().bytes() >> 20,
        "diskSizeMB": resources.disk().bytes() >> 20,
        "metadata": record.metadata,
        "network": record.network,
        "allowInternetAccess": record.allow_internet_access,
        "lifecycle": {"autoResume": lifetime.suspend_after_idle.is_some(), "onTimeout": if pauses { "pause" } else { "kill" }},
        "volumeMounts": Vec::from_iter(mounts),
    })
}

impl Caller {
    pub async fn sandbox(&self, id: &str) -> Result<Machine> {
        let found = self.find::<Machine>(id).await?;
        let found = found.filter(|machine| is_marked(machine, SANDBOX) && !machine.phase().is_finished());
        found.ok_or_else(|| Failure::not_found(format_args!("there is no sandbox {id}")))
    }

    /// With the tokens for it.
    pub async fn hand_over(&self, machine: &Machine) -> Result<Value> {
        let tokens = self.client.guest(&self.namespace, &machine.name_any()).preview().await?;
        if tokens.access_token.is_empty() {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "the API key may not run commands: it lacks `create` on machines/exec",
            ));
        }
        let mut described = describe(machine, self);
        described["envdAccessToken"] = tokens.access_token.into();
        // The code interpreter's port needs one even if the others are public.
        described["trafficAccessToken"] = tokens.token.into();
        Ok(described)
    }

    /// Waits until it takes commands and its start command is ready. Only one that `is_new` fails with that command.
    pub async fn until_running(&self, machine: &Machine, is_new: bool) -> Result<Machine> {
        let failed =
            |message: String| Some(Ok(Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, message))));
        let lack = watch::Sender::new(None);
        let settled = self.client.until(machine, |found| {
            let Some(found) = found.filter(|found| found.metadata.deletion_timestamp.is_none()) else {
                return Some(Ok(Err(Failure::not_found("the sandbox was deleted as it started"))));
            };
            let outcome = found.outcome().filter(|_| found.is_observed())?;
            let lacks_room = [Reason::Unplaceable, Reason::WaitingForRoom].contains(&outcome.reason);
            lack.send_replace(lacks_room.then(|| outcome.message.clone()));
            let has_crashed = found.phase() == Phase::Running
                && [Reason::Restarting, Reason::OutOfMemory].contains(&outcome.reason);
            if found.is_ready() || found.is_asleep() || (has_crashed && !is_new) {
                Some(Ok(Ok(found)))
            } else if has_crashed {
                failed(format!("the template's start command failed: {}", outcome.message))
            } else if lacks_room && found.is_stalled() {
                Some(Ok(Err(Failure::invalid(format_args!("the sandbox cannot start: {}", outcome.message)))))
            } else if found.is_stalled() || outcome.reason == Reason::ImagePullFailed {
                failed(format!("the sandbox cannot start: {}", outcome.message))
            } else {
                None
            }
        });
        let mut lacks = lack.subscribe();
        let is_full = async {
            loop {
                let _ = lacks.wait_for(Option::is_some).await;
                tokio::time::sleep(ROOM_PATIENCE).await;
                if let Some(why) = lacks.borrow().clone() {
                    return why;
                }
            }
        };
        tokio::select! {
            settled = settled => settled?,
            why = is_full => Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, format_args!("the cluster is full: {why}"))),
        }
    }
}

pub fn auth(is_public: Option<bool>) -> Auth {
    if is_public == Some(false) { Auth::Token } else { Auth::None }
}
