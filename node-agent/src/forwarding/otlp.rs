//! OTLP's request for logs, in its JSON form.

use std::time::Duration;

use anyhow::{Result, bail};
use http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::ledger::Record;

const DEADLINE: Duration = Duration::from_secs(10);

pub struct Collector {
    /// The whole URL, which most often ends in `/v1/logs`.
    pub url: String,
    pub headers: HeaderMap,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub micros: i64,
    pub text: Vec<u8>,
}

/// The attributes of what has printed some lines, under the names that collectors know from Kubernetes.
pub struct Origin(Vec<(&'static str, String)>);

impl Origin {
    pub fn of(record: &Record, host: &str) -> Self {
        let container = record.runs().map_or(hearth_types::machine::POD_CONTAINER, |runs| &runs.name);
        let unit = if record.runs().is_some() { container } else { &record.name };
        Self(vec![
            ("service.name", record.policy.app.as_deref().unwrap_or(unit).into()),
            ("k8s.namespace.name", record.namespace.clone()),
            ("k8s.pod.name", record.name.clone()),
            ("k8s.container.name", container.into()),
            ("k8s.node.name", host.into()),
        ])
    }
}

pub struct Exporter {
    client: reqwest::Client,
    url: String,
    outside: Handle,
}

impl Exporter {
    pub fn new(Collector { url, headers }: Collector, outside: Handle) -> Result<Self> {
        let builder = reqwest::Client::builder().default_headers(headers).timeout(DEADLINE);
        // The headers may hold a key, which is for this collector alone.
        let client = builder.redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Self { client, url, outside })
    }

    /// An error means that they are to be sent again.
    pub async fn export(&self, origin: &Origin, lines: &[Line]) -> Result<()> {
        let request = self.client.post(&self.url).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(request_for(origin, lines).to_string());
        let answer = self.outside.spawn(async { request.send().await }).await?;
        match answer.map_err(reqwest::Error::without_url)?.status() {
            status if status.is_success() => {}
            // It will never take these, and they must not hold up the rest.
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => {
                tracing::warn!("the collector has refused {} lines with {status}", lines.len());
            }
            status => bail!("the collector answers {status}"),
        }
        Ok(())
    }
}

fn request_for(origin: &Origin, lines: &[Line]) -> Value {
    let attributes = origin.0.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}}));
    let records = lines.iter().map(|line| {
        let text = String::from_utf8_lossy(&line.text);
        let nanos = line.micros.max(0).saturating_mul(1000).to_string();
        json!({"timeUnixNano": nanos, "body": {"stringValue": text.trim_end_matches(['\r', '\n'])}})
    });
    json!({"resourceLogs": [{
        "resource": {"attributes": Vec::from_iter(attributes)},
        "scopeLogs": [{"scope": {"name": "hearth"}, "logRecords": Vec::from_iter(records)}],
    }]})
}
