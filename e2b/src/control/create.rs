//! Makes a sandbox. A create that fails, or whose client goes away, leaves nothing behind.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use hearth_client::write;
use hearth_types::machine::{
    EnvVar, ExecProbe, Exposure, Isolation, Lifetime, Mount, OnExpiry, Probe, Resources, Restart, literal,
};
use hearth_types::{Machine, MachineSpec, Quantity, site};
use http::{HeaderMap, StatusCode};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::{Caller, Sent, id_of};
use super::catalog::{Source, Template};
use super::network::Network;
use super::sandbox::{self, Record, SANDBOX, USUAL_TIMEOUT_SECONDS};
use super::volume_files;
use crate::failure::{Failure, Result};

const START: &str = include_str!("scripts/start.sh");
pub const USUAL_CORES: u64 = 2;
const USUAL_MEMORY_BYTES: u64 = 1 << 30;
/// A start that takes longer than this does not count against the sandbox's timeout.
const QUICK_START: Duration = Duration::from_millis(500);
const START_DEADLINE_SECONDS: u32 = 900;
/// The probe is only for the first time.
const READY_PERIOD_SECONDS: u32 = 7 * 24 * 3600;
const READY_TIMEOUT_SECONDS: u32 = 300;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(rename = "templateID")]
    template: String,
    timeout: Option<u32>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<u64>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Network>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    volume_mounts: Option<Vec<VolumeMount>>,
    iam: Option<Value>,
}

#[derive(Deserialize)]
struct AutoResume {
    enabled: bool,
}

#[derive(Deserialize)]
struct VolumeMount {
    name: String,
    path: String,
}

/// Only what is given is set.
pub fn size(cores: Option<u32>, memory_mb: Option<u32>) -> Resources {
    Resources {
        cpu_limit: cores.map(|cores| Quantity::from_millis(u64::from(cores) * 1000)),
        memory: memory_mb.map(|mebibytes| Quantity::from_bytes(u64::from(mebibytes) << 20)),
        ..Default::default()
    }
}

pub fn new_id(namespace: &str) -> String {
    site::signed_name(namespace, uuid::Uuid::new_v4().as_bytes())
}

fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.into(), value: Some(literal(value)), ..Default::default() }
}

impl NewSandbox {
    fn timeout(&self) -> u32 {
        self.timeout.unwrap_or(USUAL_TIMEOUT_SECONDS)
    }

    fn lifetime(&self) -> Lifetime {
        let mut lifetime = Lifetime {
            max_suspended: self.paused_retention_seconds.map(hearth_types::Duration::from_secs),
            ..Default::default()
        };
        if self.auto_pause == Some(true) {
            if self.auto_resume.as_ref().is_some_and(|auto_resume| auto_resume.enabled) {
                lifetime.suspend_after_idle = Some(hearth_types::Duration::from_secs(1));
            } else {
                lifetime.on_expiry =
                    if self.auto_pause_memory == Some(false) { OnExpiry::Stop } else { OnExpiry::Suspend };
            }
        }
        sandbox::set_timeout(&mut lifetime, self.timeout());
        lifetime
    }

    fn mounts(&self, isolation: Isolation) -> Vec<Mount> {
        let mount = |wanted: &VolumeMount| Mount {
            name: id_of(&wanted.name),
            path: wanted.path.clone(),
            shared: isolation == Isolation::Container,
            read_only: false,
        };
        self.volume_mounts.iter().flatten().map(mount).collect()
    }
}

impl Caller {
    /// What the template decides of a sandbox.
    pub async fn spec_of(&self, template: &Template) -> Result<MachineSpec> {
        let image = match &template.source {
            Source::Image(image) => image,
            Source::Snapshot(snapshot) => {
                return Ok(MachineSpec {
                    snapshot_ref: snapshot.metadata.name.clone(),
                    ..Default::default()
                });
            }
        };
        let reference = template.reference()?;
        let isolation = self.isolation_for(image, &reference).await?;
        let usual = Resources {
            cpu_limit: Some(Quantity::from_millis(USUAL_CORES * 1000)),
            memory: Some(Quantity::from_bytes(USUAL_MEMORY_BYTES)),
            ..Default::default()
        };
        let script = |words: &[&str]| {
            Vec::from_iter(["/bin/sh", "-c", START, "start"].iter().chain(words).map(|word| literal(word)))
        };
        let ready = image.spec.ready.as_deref();
        let command = image.spec.start.as_deref().map(|start| script(&[start, ready.unwrap_or(":")]));
        let probe = |ready: &str| Probe {
            exec: Some(ExecProbe { command: script(&[ready]) }),
            period_seconds: Some(READY_PERIOD_SECONDS),
            timeout_seconds: Some(READY_TIMEOUT_SECONDS),
            ..Default::default()
        };
        Ok(MachineSpec {
            sandbox: true,
            image_ref: Some(reference.to_string()),
            isolation: Some(isolation),
            readiness: command.as_ref().and(ready).map(probe),
            command: command.unwrap_or_default(),
            // So it also comes back after a reboot of its host.
            restart: Some(Restart::OnFailure),
            grace_period: Some(hearth_types::Duration::from_secs(1)),
            resources: image.spec.resources.inheriting(&usual),
            env: vec![variable("HEARTH_ISOLATION", &format!("{isolation:?}"))],
            ..Default::default()
        })
    }
}

/// The variables by which E2B's sandboxes know themselves.
pub fn set_identity(spec: &mut MachineSpec, id: &str, template: &str) {
    let own = [("E2B_SANDBOX", "true"), ("E2B_SANDBOX_ID", id), ("E2B_TEMPLATE_ID", template)];
    spec.env.retain(|variable| own.iter().all(|(name, _)| variable.name != *name));
    spec.env.extend(own.map(|(name, value)| variable(name, value)));
}

pub async fn create(
    caller: Caller,
    headers: HeaderMap,
    Sent(request): Sent<NewSandbox>,
) -> Result<(StatusCode, Json<Value>)> {
    if request.iam.is_some() {
        return Err(Failure::invalid("iam: Hearth issues no identity tokens to sandboxes"));
    }
    let id = match headers.get("idempotency-key") {
        Some(key) => site::signed_name(&caller.namespace, &[caller.key.as_bytes(), key.as_bytes()].concat()),
        None => new_id(&caller.namespace),
    };
    let template = caller.template(&request.template).await?;
    let network = request.network.clone().unwrap_or_default();
    let rules = network.translate(&id, request.allow_internet_access)?;
    let mut spec = caller.spec_of(&template).await?;
    let isolation = template.isolation_of_snapshot().or(spec.isolation).unwrap_or_default();
    spec.resources = size(request.cpu_count, request.memory_mb).inheriting(&spec.resources);
    spec.network = rules.network.clone();
    spec.lifetime = request.lifetime();
    spec.volumes = request.mounts(isolation);
    spec.expose = Some(Exposure {
        any_port: true,
        e2b: true,
        auth: Some(sandbox::auth(network.allow_public_traffic)),
        host_header: network.mask_request_host.clone(),
        ports: Vec::new(),
    });
    for (name, value) in request.env_vars.iter().flatten() {
        spec.env.retain(|variable| variable.name != *name);
        spec.env.push(variable(name, value));
    }
    set_identity(&mut spec, &id, &template.id);
    for mount in &spec.volumes {
        volume_files::make_way(&caller, mount).await?;
    }
    let mut machine = Machine::new(&id, spec);
    let record = Record {
        template_id: template.id.clone(),
        alias: template.name.clone(),
        started_micros: Timestamp::now().as_microsecond(),
        metadata: request.metadata.clone().unwrap_or_default(),
        network: network.without_values(),
        allow_internet_access: request.allow_internet_access,
    };
    sandbox::mark(&mut machine, SANDBOX, &record);

    let mut unfinished = Unfinished { caller: caller.clone(), id: Some(id.clone()) };
    let started = async {
        let machine = match caller.api::<Machine>().create(&PostParams::default(), &machine).await {
            // A request with the same idempotency key has made it.
            Err(error) if write::is_conflict(&error) => {
                unfinished.id = None;
                return caller
                    .hand_over(&caller.until_running(&caller.sandbox(&id).await?, false).await?)
                    .await;
            }
            created => created?,
        };
        rules.store_values(&caller, &machine).await?;
        let (answer, ()) =
            tokio::try_join!(caller.hand_over(&machine), start(&caller, &machine, request.timeout()))?;
        Ok(answer)
    };
    match started.await {
        Ok(answer) => {
            unfinished.id = None;
            Ok((StatusCode::CREATED, Json(answer)))
        }
        Err(failure) => {
            unfinished.remove().await;
            Err(failure)
        }
    }
}

/// Waits until a new sandbox runs. It then has all of its timeout before it.
pub async fn start(caller: &Caller, machine: &Machine, timeout: u32) -> Result<()> {
    let mut running = std::pin::pin!(caller.until_running(machine, true));
    if let Ok(quick) = tokio::time::timeout(QUICK_START, &mut running).await {
        return quick.map(drop);
    }
    let expire_in = async |seconds: u32| {
        if machine.spec.lifetime.expires_at.is_some() {
            let patch =
                Patch::Merge(json!({"spec": {"lifetime": {"expiresAt": sandbox::in_seconds(seconds)}}}));
            caller.api::<Machine>().patch(&machine.name_any(), &PatchParams::default(), &patch).await?;
        }
        Ok::<_, Failure>(())
    };
    if timeout < START_DEADLINE_SECONDS {
        expire_in(START_DEADLINE_SECONDS).await?;
    }
    let late =
        |_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the sandbox has not become ready in 15 minutes");
    tokio::time::timeout(Duration::from_secs(START_DEADLINE_SECONDS.into()), running)
        .await
        .map_err(late)??;
    expire_in(timeout).await
}

/// A Machine that its client has not been told of. Its name is new, so nothing else can have it.
pub struct Unfinished {
    pub caller: Caller,
    pub id: Option<String>,
}

impl Unfinished {
    pub async fn remove(&mut self) {
        if let Some(id) = self.id.clone() {
            if let Ok(Some(machine)) = self.caller.api::<Machine>().get_opt(&id).await {
                // Until it is gone, so that a retry with the same idempotency key starts afresh.
                let _ =
                    tokio::time::timeout(Duration::from_secs(10), self.caller.client.delete(&machine)).await;
            }
            self.id = None;
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            let machines = self.caller.api::<Machine>();
            tokio::spawn(async move { machines.delete(&id, &Default::default()).await.map(drop) });
        }
    }
}
