//! Reads sandboxes, with their metrics and logs.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, RawQuery};
use axum::response::Response;
use futures::TryStreamExt;
use hearth_client::guest::Sample;
use hearth_client::logs::{Line, Selection};
use hearth_types::Machine;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::{Asked, Caller};
use super::page::{self, Page};
use super::sandbox::{self, Record, SANDBOX};
use crate::failure::{Failure, Result};

const MOST_LOG_LINES: usize = 1000;

#[derive(Default)]
struct Filter {
    metadata: BTreeMap<String, String>,
    states: Vec<String>,
    template: Option<String>,
    started_after: Option<Timestamp>,
}

impl Filter {
    /// `state` may come several times.
    fn read(query: Option<String>) -> Result<Self> {
        let mut filter = Self::default();
        for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
            match &*name {
                "metadata" => {
                    // Clients encode each key and value once more than a query needs.
                    let decode = |text: &str| {
                        percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
                    };
                    let pairs = form_urlencoded::parse(value.as_bytes());
                    filter.metadata.extend(pairs.map(|(key, value)| (decode(&key), decode(&value))));
                }
                "state" => filter.states.extend(value.split(',').map(String::from)),
                "template" => filter.template = Some(value.into()),
                "startedAfter" => filter.started_after = Some(value.parse().map_err(Failure::invalid)?),
                _ => {}
            }
        }
        Ok(filter)
    }

    fn admits(&self, machine: &Machine, record: &Record) -> bool {
        let state = if sandbox::is_paused(machine) { "paused" } else { "running" };
        !machine.phase().is_finished()
            && (self.states.is_empty() || self.states.iter().any(|wanted| wanted == state))
            && self.metadata.iter().all(|(key, value)| record.metadata.get(key) == Some(value))
            && self
                .template
                .as_ref()
                .is_none_or(|template| [&record.template_id, &record.alias].contains(&template))
            && self.started_after.is_none_or(|time| sandbox::started(machine, record) >= time)
    }

    async fn find(&self, caller: &Caller) -> Result<Vec<(String, Value)>> {
        let mut found = Vec::new();
        for machine in sandbox::all_marked::<Machine>(caller, SANDBOX).await? {
            let record = sandbox::record_of(&machine);
            if self.admits(&machine, &record) {
                let key = page::key(sandbox::started(&machine, &record), &machine.name_any());
                found.push((key, sandbox::describe(&machine, caller)));
            }
        }
        Ok(found)
    }
}

pub async fn all(caller: Caller, Asked(page): Asked<Page>, RawQuery(query): RawQuery) -> Result<Response> {
    page.of(Filter::read(query)?.find(&caller).await?)
}

pub async fn running(caller: Caller, RawQuery(query): RawQuery) -> Result<Json<Vec<Value>>> {
    let filter = Filter { states: vec!["running".into()], ..Filter::read(query)? };
    Ok(Json(filter.find(&caller).await?.into_iter().map(|(_, item)| item).collect()))
}

pub async fn one(caller: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    Ok(Json(sandbox::describe(&caller.sandbox(&id).await?, &caller)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Range {
    #[serde(alias = "cursor")]
    start: Option<i64>,
    end: Option<i64>,
    limit: Option<usize>,
    sandbox_ids: String,
}

/// A paused sandbox has none, since asking would wake it.
async fn samples(caller: &Caller, machine: &Machine) -> Result<Vec<Sample>> {
    if sandbox::is_paused(machine) {
        return Ok(Vec::new());
    }
    Ok(caller.client.guest(&caller.namespace, &machine.name_any()).usage().await?)
}

fn metric(machine: &Machine, sample: &Sample) -> Value {
    let resources = &machine.spec.resources;
    json!({
        "timestamp": Timestamp::from_second(sample.time as i64).unwrap_or_default().to_string(),
        "timestampUnix": sample.time,
        "cpuCount": resources.vcpus(),
        "cpuUsedPct": (100.0 * sample.cores / resources.vcpus() as f64).min(100.0),
        "memUsed": sample.memory_bytes,
        "memCache": sample.cache_bytes,
        "memTotal": resources.memory().bytes(),
        "diskUsed": sample.disk_bytes,
        "diskTotal": resources.disk().bytes(),
    })
}

pub async fn metrics(
    caller: Caller,
    Path(id): Path<String>,
    Asked(range): Asked<Range>,
) -> Result<Json<Vec<Value>>> {
    let machine = caller.sandbox(&id).await?;
    let wanted = range.start.unwrap_or(0)..=range.end.unwrap_or(i64::MAX);
    let mut found = samples(&caller, &machine).await?;
    found.retain(|sample| wanted.contains(&(sample.time as i64)));
    Ok(Json(found.iter().map(|sample| metric(&machine, sample)).collect()))
}

pub async fn latest_metrics(caller: Caller, Asked(range): Asked<Range>) -> Result<Json<Value>> {
    let mut latest = BTreeMap::new();
    for machine in sandbox::all_marked::<Machine>(&caller, SANDBOX).await? {
        let id = machine.name_any();
        if range.sandbox_ids.split(',').any(|wanted| wanted == id)
            && let Some(sample) = samples(&caller, &machine).await?.last()
        {
            latest.insert(id, metric(&machine, sample));
        }
    }
    Ok(Json(json!({"sandboxes": latest})))
}

/// It has the fields of each of E2B's forms.
pub fn log_entry(line: &Line) -> Value {
    let text = String::from_utf8_lossy(&line.text);
    let text = text.trim_end();
    json!({"timestamp": line.time.to_string(), "message": text, "line": text, "level": "info", "fields": {}})
}

/// What the template's start command has printed.
pub async fn logs(caller: Caller, Path(id): Path<String>, Asked(range): Asked<Range>) -> Result<Json<Value>> {
    caller.sandbox(&id).await?;
    let since = range.start.and_then(|millis| Timestamp::from_millisecond(millis).ok());
    let lines = caller.client.log_lines(&caller.namespace, &id, Selection { since, ..Default::default() });
    let lines = futures::StreamExt::take(lines, range.limit.unwrap_or(MOST_LOG_LINES).min(MOST_LOG_LINES));
    let entries: Vec<Value> = lines.map_ok(|line| log_entry(&line)).try_collect().await?;
    Ok(Json(json!({"logs": entries, "logEntries": entries})))
}
