//! The metrics that somebody is paged by. They are worked out from the objects at each scrape, so every server has them all.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use hearth_types::app::Expose;
use hearth_types::kubernetes::job::{CronJob, Job};
use hearth_types::kubernetes::workload::{DaemonSet, Deployment, StatefulSet};
use hearth_types::kubernetes::{Pod, Service};
use hearth_types::traffic::Answers;
use hearth_types::{App, GitSync, Host, Machine, Quantity, Reason, Task, Volume, acme, labels};
use k8s_openapi::api::core::v1::{Event, Secret};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use serde::Deserialize;
use serde_json::Value;

use crate::cache::{Cache, Object};
use crate::names::Names;
use crate::traffic::{Name, Traffic};

/// Each metric, with its help text.
type Metric = (&'static str, &'static str);
/// Reads one object.
type Reader = fn(&Value, &mut Subject<'_>);

const DESIRED: Metric = ("replicas_desired", "How many replicas a workload asks for.");
const READY: Metric = ("replicas_ready", "How many of them are ready, or asleep until a request comes.");
const STALLED: Metric = ("stalled", "1 for what cannot go on by itself.");
const IS_READY: Metric = ("ready", "1 for a Host, a GitSync or a Volume that is Ready.");
const RESTARTS: Metric =
    ("restarts", "How often the commands of a Machine or a Pod have been started again.");
const MEMORY_KILL: Metric = ("memory_kill_timestamp_seconds", "When a process was last killed for memory.");
const RUN_FAILED: Metric = ("run_failed", "1 if the last run that has ended has failed.");
const RUN_DUE: Metric = ("run_due_timestamp_seconds", "When the next run on a schedule is to start.");
const BACKUP_SUCCESS: Metric = ("backup_success_timestamp_seconds", "When a Volume was last backed up.");
const BACKUP_FAILED: Metric = ("backup_failed", "1 if a Volume's last backup has failed.");
const BACKUP_DUE: Metric = ("backup_due_timestamp_seconds", "When a Volume's next backup is to start.");
const VOLUME_USED: Metric = ("volume_used_bytes", "What a Volume takes up.");
const VOLUME_SIZE: Metric = ("volume_size_bytes", "The most that a Volume holds.");
const EXPIRY: Metric =
    ("certificate_expiry_timestamp_seconds", "When a certificate ends. It is 0 if there is none yet.");

/// What the last scrape has found.
#[derive(Clone, Debug, Default)]
pub struct Health(Arc<Mutex<Found>>);

#[derive(Debug, Default)]
struct Found {
    gauges: BTreeMap<Metric, BTreeMap<Labels, f64>>,
    answers: BTreeMap<Name, Answers>,
}

type Labels = [(&'static str, String); 3];

/// The object that metrics are being noted for.
struct Subject<'a> {
    gauges: &'a mut BTreeMap<Metric, BTreeMap<Labels, f64>>,
    kind: String,
    namespace: String,
    name: String,
}

/// The encoder escapes nothing, and an Event can name anything.
fn labelled(kind: &str, namespace: &str, name: &str) -> Labels {
    let plain = |text: &str| text.replace(|c: char| c == '"' || c == '\\' || c.is_control(), "_");
    [("kind", plain(kind)), ("namespace", plain(namespace)), ("name", plain(name))]
}

impl Subject<'_> {
    /// Of several values, the largest counts.
    fn set(&mut self, metric: Metric, value: impl Into<f64>) {
        let value = value.into();
        let labels = labelled(&self.kind, &self.namespace, &self.name);
        let known = self.gauges.entry(metric).or_default().entry(labels).or_insert(value);
        *known = known.max(value);
    }

    fn set_time(&mut self, metric: Metric, time: &Value) {
        if let Some(time) = time_of(time) {
            self.set(metric, time.as_second() as f64);
        }
    }
}

fn time_of(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn count(value: &Value) -> f64 {
    value.as_f64().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn has_condition(object: &Value, name: &str, status: &str) -> bool {
    items(&object["status"]["conditions"]).iter().any(|each| each["type"] == name && each["status"] == status)
}

fn conditions(object: &Value, subject: &mut Subject<'_>) {
    subject.set(IS_READY, has_condition(object, "Ready", "True"));
    subject.set(STALLED, has_condition(object, "Stalled", "True"));
}

fn app(app: &Value, subject: &mut Subject<'_>) {
    subject.set(DESIRED, count(&app["spec"]["replicas"]));
    subject.set(READY, count(&app["status"]["readyReplicas"]) + count(&app["status"]["suspendedReplicas"]));
    subject.set(STALLED, has_condition(app, "Stalled", "True"));
}

fn workload(workload: &Value, subject: &mut Subject<'_>) {
    subject.set(DESIRED, count(&workload["spec"]["replicas"]));
    subject.set(READY, count(&workload["status"]["readyReplicas"]));
    subject.set(STALLED, has_condition(workload, "Progressing", "False"));
}

fn daemon_set(set: &Value, subject: &mut Subject<'_>) {
    subject.set(DESIRED, count(&set["status"]["desiredNumberScheduled"]));
    subject.set(READY, count(&set["status"]["numberReady"]));
}

fn machine(machine: &Value, subject: &mut Subject<'_>) {
    // Sandboxes come and go by the thousand, and hardly any restarts.
    if machine["spec"]["restart"] != "Never" {
        subject.set(RESTARTS, count(&machine["status"]["restarts"]));
    }
}

fn pod(pod: &Value, subject: &mut Subject<'_>) {
    let status = &pod["status"];
    let mut restarts = 0.0;
    for container in items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]))
    {
        restarts += count(&container["restartCount"]);
        for end in [&container["state"]["terminated"], &container["lastState"]["terminated"]] {
            if end["reason"] == "OOMKilled" {
                subject.set_time(MEMORY_KILL, &end["finishedAt"]);
            }
        }
    }
    subject.set(RESTARTS, restarts);
}

fn event(event: &Value, subject: &mut Subject<'_>) {
    if event["reason"] == Reason::OutOfMemory.as_str() {
        let about = &event["involvedObject"];
        subject.kind = about["kind"].as_str().unwrap_or_default().into();
        subject.name = about["name"].as_str().unwrap_or_default().into();
        subject.set_time(MEMORY_KILL, &event["lastTimestamp"]);
    }
}

fn task(task: &Value, subject: &mut Subject<'_>) {
    // A release step shows in its App.
    if !task["metadata"]["labels"][labels::APP].is_null() {
        return;
    }
    let last = items(&task["status"]["runs"]).iter().rfind(|run| !run["finishedAt"].is_null());
    subject.set(RUN_FAILED, last.is_some_and(|run| run["phase"] == "Failed"));
    if task["spec"]["suspend"] != true {
        subject.set_time(RUN_DUE, &task["status"]["nextRun"]);
    }
}

fn job(job: &Value, subject: &mut Subject<'_>) {
    if !items(&job["metadata"]["ownerReferences"]).iter().any(|owner| owner["kind"] == "CronJob") {
        subject.set(RUN_FAILED, has_condition(job, "Failed", "True"));
    }
}

fn cron_job(cron_job: &Value, subject: &mut Subject<'_>) {
    let spec = &cron_job["spec"];
    let status = &cron_job["status"];
    let last_start = time_of(&status["lastScheduleTime"]);
    let has_ended = items(&status["active"]).is_empty();
    subject.set(RUN_FAILED, has_ended && last_start > time_of(&status["lastSuccessfulTime"]));
    let schedule = hearth_types::task::Schedule::parse(
        spec["schedule"].as_str().unwrap_or_default(),
        spec["timeZone"].as_str(),
    );
    let since = last_start.or(time_of(&cron_job["metadata"]["creationTimestamp"]));
    if let Some((schedule, since)) = schedule.ok().zip(since).filter(|_| spec["suspend"] != true)
        && let Some(next) = schedule.next(since)
    {
        subject.set(RUN_DUE, next.as_second() as f64);
    }
}

fn git_sync(sync: &Value, subject: &mut Subject<'_>) {
    if sync["spec"]["suspend"] != true {
        conditions(sync, subject);
    }
}

fn volume(volume: &Value, subject: &mut Subject<'_>) {
    conditions(volume, subject);
    for (metric, amount) in [(VOLUME_USED, &volume["status"]["used"]), (VOLUME_SIZE, &volume["spec"]["size"])]
    {
        subject.set(metric, Quantity::deserialize(amount).map_or(0.0, |amount| amount.bytes() as f64));
    }
    let backup = &volume["status"]["backup"];
    if !backup.is_null() {
        subject.set_time(BACKUP_SUCCESS, &backup["lastSucceededAt"]);
        subject.set_time(BACKUP_DUE, &backup["nextAt"]);
        subject.set(BACKUP_FAILED, time_of(&backup["lastFailedAt"]) > time_of(&backup["lastSucceededAt"]));
    }
}

fn secret(secret: &Value, subject: &mut Subject<'_>) {
    if secret["type"] != Expose::SECRET_TYPE {
        return;
    }
    let annotations = &secret["metadata"]["annotations"];
    if subject.namespace == labels::HOST_LEASE_NAMESPACE
        && let Some((namespace, host)) =
            annotations[acme::NAMESPACE].as_str().zip(annotations[acme::HOST].as_str())
    {
        // One that no name needs any more is left to run out.
        if !annotations[acme::UNUSED].is_null() {
            return;
        }
        subject.kind = "Certificate".into();
        subject.namespace = namespace.into();
        subject.name = host.into();
    }
    subject.set(EXPIRY, end_of_certificate(&secret["data"]["tls.crt"]).unwrap_or_default() as f64);
}

fn end_of_certificate(encoded: &Value) -> Option<i64> {
    let chain = base64::engine::general_purpose::STANDARD.decode(encoded.as_str()?).ok()?;
    let (_, pem) =
        x509_parser::pem::parse_x509_pem(chain.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&chain)).ok()?;
    Some(pem.parse_x509().ok()?.validity().not_after.timestamp())
}

fn readers() -> [(Names, Reader); 14] {
    [
        (Names::of::<App>(), app),
        (Names::of::<Deployment>(), workload),
        (Names::of::<StatefulSet>(), workload),
        (Names::of::<DaemonSet>(), daemon_set),
        (Names::of::<Machine>(), machine),
        (Names::of::<Pod>(), pod),
        (Names::of::<Event>(), event),
        (Names::of::<Task>(), task),
        (Names::of::<Job>(), job),
        (Names::of::<CronJob>(), cron_job),
        (Names::of::<GitSync>(), git_sync),
        (Names::of::<Volume>(), volume),
        (Names::of::<Secret>(), secret),
        (Names::of::<Host>(), conditions),
    ]
}

impl Health {
    /// It holds the cache only to list, and so keeps no write waiting while it parses.
    pub fn refresh(&self, cache: &Cache, traffic: &Traffic) {
        let mut gauges = BTreeMap::new();
        for (names, read) in readers() {
            let objects: Vec<Arc<Object>> = cache.read().table(&names).objects().cloned().collect();
            for object in objects {
                let value = object.value();
                // Machines are listed among the Pods too.
                if value["kind"] != *names.kind {
                    continue;
                }
                let mut subject = Subject {
                    gauges: &mut gauges,
                    kind: value["kind"].as_str().unwrap_or_default().into(),
                    namespace: object.key.namespace().into(),
                    name: object.key.name().into(),
                };
                read(&value, &mut subject);
            }
        }
        // From zero, so that Prometheus sees the first failures as a rise.
        let mut answers = BTreeMap::new();
        for (kind, names) in [("App", Names::of::<App>()), ("Service", Names::of::<Service>())] {
            for object in cache.read().table(&names).objects() {
                answers.insert(
                    (kind, object.key.namespace().into(), object.key.name().into()),
                    Answers::default(),
                );
            }
        }
        let totals = traffic.totals(|name| answers.contains_key(name));
        answers.extend(totals);
        *self.0.lock() = Found { gauges, answers };
    }
}

impl Collector for Health {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Found { gauges, answers } = std::mem::take(&mut *self.0.lock());
        for ((name, help), values) in &gauges {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in values {
                family.encode_family(labels)?.encode_gauge(value)?;
            }
        }
        let answers = Vec::from_iter(
            answers.iter().map(|((kind, namespace, name), each)| (labelled(kind, namespace, name), each)),
        );
        let help = "Time until an App's or a Service's answer starts, at the gateways.";
        let mut family = encoder.encode_descriptor("served_seconds", help, None, MetricType::Histogram)?;
        for (labels, each) in &answers {
            family.encode_family(labels)?.encode_histogram::<Labels>(
                each.seconds,
                each.count(),
                &each.buckets(),
                None,
            )?;
        }
        let help = "An App's or a Service's answers with a status of 500 or more, at the gateways.";
        let mut family = encoder.encode_descriptor("served_failures", help, None, MetricType::Counter)?;
        for (labels, each) in &answers {
            family.encode_family(labels)?.encode_counter::<Labels, _, u64>(&each.failures, None)?;
        }
        Ok(())
    }
}
