//! Runs HorizontalPodAutoscalers. It writes only the `scale` of what they name.

mod plan;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hearth_client::events::Recorder;
use hearth_client::write;
use hearth_manifests::Kinds;
use hearth_types::clock;
use hearth_types::kubernetes::autoscaler::{Autoscaler, AutoscalerStatus};
use hearth_types::kubernetes::condition::{self, stored_time};
use hearth_types::kubernetes::selector::has_all;
use hearth_types::kubernetes::usage::PodUsage;
use hearth_types::kubernetes::{Condition, Pod, Service};
use k8s_openapi::api::autoscaling::v1::Scale;
use kube::api::{ListParams, Patch};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use self::plan::{History, Replica};
use crate::framework::{Collection, Controller, Index, Key, Manager, Next, Pass};
use crate::traffic::{self, Rates, Traffic};

const INTERVAL: Duration = Duration::from_secs(15);
/// The measurements in a status are brought up to date this often, if nothing else changes.
const REFRESH: Duration = Duration::from_secs(60);

struct Autoscalers {
    all: Collection<Autoscaler>,
    client: Client,
    kinds: watch::Receiver<Kinds>,
    events: Recorder,
    services: Arc<Index<Service>>,
    traffic: Traffic,
    memories: Mutex<HashMap<Key, Memory>>,
}

#[derive(Default)]
struct Memory {
    history: History,
    /// When it was last looked at, and at which UID and generation.
    looked: Option<(Instant, Option<String>, Option<i64>)>,
    reported: Option<Instant>,
    /// The requests in flight at each tick since then.
    in_flight: Vec<f64>,
    /// The Services that led to its Pods then.
    services: Vec<Key>,
}

pub fn add(manager: &mut Manager) {
    let autoscalers = Autoscalers {
        all: manager.collection("autoscaler"),
        client: manager.client("autoscaler").kube(),
        kinds: manager.kinds(),
        events: manager.events(),
        services: manager.index(),
        traffic: Traffic::new(manager.client("traffic")),
        memories: Mutex::default(),
    };
    manager.add("autoscaler", autoscalers).on_each::<Autoscaler>();
}

impl Controller for Autoscalers {
    type Key = Key;

    async fn reconcile(self: Arc<Self>, key: Key) -> Pass {
        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        let Some(autoscaler) = self.all.get(&key) else { return Ok(Next::OnChange) };
        let result = self.look_after(&autoscaler, &mut memory).await;
        self.memories.lock().insert(key, memory);
        Ok(Next::After(result?))
    }
}

impl Autoscalers {
    /// Gives the time until the next look.
    async fn look_after(&self, autoscaler: &Autoscaler, memory: &mut Memory) -> kube::Result<Duration> {
        let mut interval = INTERVAL;
        let mut is_called = false;
        if autoscaler.spec.goes_by_requests() {
            interval = traffic::TICK;
            if let Some(rates) = self.traffic.rates().await {
                let in_flight = in_flight(autoscaler, &memory.services, &rates);
                is_called = in_flight > 0.0
                    && autoscaler.status.desired_replicas == 0
                    && autoscaler.spec.min_replicas == 0;
                memory.in_flight.push(in_flight);
            }
        }
        // Its own status wakes it too.
        if let Some((time, uid, generation)) = &memory.looked
            && (uid, generation) == (&autoscaler.metadata.uid, &autoscaler.metadata.generation)
            && time.elapsed() < if is_called { traffic::TICK / 2 } else { INTERVAL }
        {
            return Ok(interval.min(INTERVAL.saturating_sub(time.elapsed())));
        }
        let mut status = autoscaler.status.clone();
        status.observed_generation = autoscaler.metadata.generation.unwrap_or_default();
        let able = match self.scale(autoscaler, memory, &mut status).await {
            Ok(()) => Condition::new("AbleToScale", true).because("ReadyForNewScale", ""),
            Err(why) => Condition::new("AbleToScale", false).because("FailedGetScale", why),
        };
        condition::set(&mut status.conditions, able, clock::now());
        let unmeasured =
            AutoscalerStatus { current_metrics: autoscaler.status.current_metrics.clone(), ..status.clone() };
        let is_due =
            unmeasured != autoscaler.status || memory.reported.is_none_or(|time| time.elapsed() >= REFRESH);
        if is_due && status != autoscaler.status {
            write::unless_gone(self.all.set_status(&autoscaler.metadata, &status).await)?;
            memory.reported = Some(Instant::now());
        }
        memory.looked = Some((Instant::now(), autoscaler.uid(), autoscaler.metadata.generation));
        Ok(interval)
    }

    async fn scale(
        &self,
        autoscaler: &Autoscaler,
        memory: &mut Memory,
        status: &mut AutoscalerStatus,
    ) -> Result<(), String> {
        let samples = std::mem::take(&mut memory.in_flight);
        let namespace = autoscaler.namespace().unwrap_or_default();
        let target = &autoscaler.spec.scale_target_ref;
        let kind = self
            .kinds
            .borrow()
            .of(&target.api_version, &target.kind)
            .cloned()
            .map_err(|error| error.to_string())?;
        let api = kind.api(&self.client, Some(&namespace));
        let explain = |error: kube::Error| write::explain(&error);
        let Scale { metadata, spec, status: found } = api.get_scale(&target.name).await.map_err(explain)?;
        let current = spec.and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs();
        let selector = found.and_then(|found| found.selector).ok_or("its scale has no selector")?;
        let replicas = self.replicas(&namespace, &selector).await.map_err(explain)?;

        let has_source = autoscaler.spec.app().is_some() || !memory.services.is_empty();
        let in_flight =
            (has_source && !samples.is_empty()).then(|| samples.iter().sum::<f64>() / samples.len() as f64);
        memory.services = self.services.keys_where(&namespace, |service| {
            let selector = &service.spec.selector;
            !selector.is_empty() && replicas.iter().any(|replica| has_all(replica.pod.labels(), selector))
        });
        let history = &mut memory.history;
        let plan = plan::plan(&autoscaler.spec, current, &replicas, in_flight, history, Instant::now());
        status.current_replicas = current;
        status.desired_replicas = plan.replicas;
        status.current_metrics = plan.measured;
        for each in plan.conditions {
            condition::set(&mut status.conditions, each, clock::now());
        }
        if plan.replicas != current {
            let change = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": {"replicas": plan.replicas}});
            api.patch_scale(&target.name, &Default::default(), &Patch::Merge(change))
                .await
                .map_err(explain)?;
            history.note_change(current, Instant::now());
            status.last_scale_time = Some(stored_time(clock::now()));
            self.events.normal(
                autoscaler.object_ref(&()),
                "SuccessfulRescale",
                format!("New size: {}", plan.replicas),
            );
        }
        Ok(())
    }

    /// From the server, whose list has the Machines of an App too.
    async fn replicas(&self, namespace: &str, selector: &str) -> kube::Result<Vec<Replica>> {
        let selected = ListParams::default().labels(selector);
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace).list(&selected).await?;
        let usage = Api::<PodUsage>::namespaced(self.client.clone(), namespace).list(&selected).await?;
        let mut usage: HashMap<String, PodUsage> =
            usage.into_iter().map(|each| (each.name_any(), each)).collect();
        let active = pods.into_iter().filter(Pod::is_active);
        Ok(active.map(|pod| Replica { usage: usage.remove(&pod.name_any()), pod }).collect())
    }
}

/// To an App by its own route, and to Pods through these Services.
fn in_flight(autoscaler: &Autoscaler, services: &[Key], rates: &Rates) -> f64 {
    let app = autoscaler.spec.app().map(|app| Key::new(&autoscaler.namespace().unwrap_or_default(), app));
    let of_app = app.and_then(|app| rates.apps.get(&app));
    let of_services = services.iter().filter_map(|service| rates.services.get(service));
    of_services.chain(of_app).fold(0.0, |sum, rate| sum + rate.in_flight)
}
