//! The flags with which a host forwards its machines' logs.

use anyhow::{Context, Result};
use hearth_agent::Collector;
use http::{HeaderMap, HeaderName, HeaderValue};

/// As OpenTelemetry's own exporters read it. A flag would show a key to every user of this computer.
const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";

#[derive(clap::Args)]
pub struct Otlp {
    /// Forward what this host's machines print to this OTLP/HTTP URL, such as http://192.0.2.7:4318/v1/logs. $OTEL_EXPORTER_OTLP_HEADERS is sent along
    #[arg(long, env = "HEARTH_OTLP_LOGS", value_name = "URL", value_parser = url)]
    otlp_logs: Option<String>,
}

fn url(text: &str) -> Result<String, &'static str> {
    match text.parse::<http::Uri>() {
        Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) && url.path() == "/" => {
            Ok(format!("{}/v1/logs", text.trim_end_matches('/')))
        }
        Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) => Ok(text.into()),
        _ => Err("must be an http or https URL"),
    }
}

impl Otlp {
    pub fn collector(&self) -> Result<Option<Collector>> {
        let Some(url) = self.otlp_logs.clone() else { return Ok(None) };
        let headers = headers(&std::env::var(HEADERS_VARIABLE).unwrap_or_default());
        let headers = headers
            .with_context(|| format!("${HEADERS_VARIABLE} must be NAME=VALUE, with commas between"))?;
        Ok(Some(Collector { url, headers }))
    }
}

fn headers(text: &str) -> Option<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = Vec::from_iter(percent_encoding::percent_decode_str(value.trim()));
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    text.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}
