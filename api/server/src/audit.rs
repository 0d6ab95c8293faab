//! The audit log: one JSON line for each change, each reach into a Machine or a Secret, and each refusal of rights.
//!
//! It holds no body, query or command, since any of those may hold a secret.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use axum::response::Response;
use hearth_disk::lines::LineWriter;
use http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::auth::{Access, Identity};
use crate::registry::{Audited, Nature};
use crate::request::Call;

/// Anyone can be refused without end, and must not push the rest out of the log that way.
const REFUSALS_A_SECOND: u32 = 20;

pub struct Audit {
    writer: LineWriter,
    /// The second in which the last refusal was recorded, and how many were in it.
    refusals: Mutex<(i64, u32)>,
}

/// On a response: the name of the object that was written, which the URL may not have.
#[derive(Clone)]
pub struct Written(pub String);

/// One request. It is recorded when it is dropped, so also if its client has hung up.
pub struct Entry<'a> {
    pub audit: &'a Audit,
    pub call: &'a Call,
    pub impersonator: Option<&'a Identity>,
    pub source: Option<SocketAddr>,
    pub is_dry: bool,
    pub outcome: Option<(StatusCode, Option<Written>)>,
}

/// What does not apply is left out.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    time: String,
    user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    impersonator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<IpAddr>,
    verb: &'a str,
    #[serde(skip_serializing_if = "String::is_empty")]
    resource: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    subresource: &'a str,
    #[serde(skip_serializing_if = "String::is_empty")]
    route: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<u16>,
}

impl Audit {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let gap = |count| {
            format!("{}\n", serde_json::json!({"time": Timestamp::now().to_string(), "lostLines": count}))
        };
        let writer = hearth_disk::rotation::open(path.clone(), gap);
        let writer = writer.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { writer, refusals: Mutex::default() })
    }

    /// For a path that names no resource.
    pub fn note(
        &self,
        user: &Identity,
        impersonator: Option<&Identity>,
        access: &Access<'_>,
        is_allowed: bool,
    ) {
        self.record(Line {
            user: user.to_string(),
            impersonator: impersonator.map(Identity::to_string),
            verb: access.verb,
            route: access.path.into(),
            code: Some(if is_allowed { 200 } else { 403 }),
            ..Line::default()
        });
    }

    fn record(&self, line: Line<'_>) {
        let now = Timestamp::now();
        if line.code == Some(403) {
            let mut refusals = self.refusals.lock();
            *refusals = (
                now.as_second(),
                if refusals.0 == now.as_second() { refusals.1.saturating_add(1) } else { 1 },
            );
            if refusals.1 > REFUSALS_A_SECOND {
                return;
            }
        }
        let line = serde_json::to_string(&Line { time: now.to_string(), ..line }).unwrap_or_default() + "\n";
        self.writer.push(line.as_bytes());
    }
}

impl Entry<'_> {
    pub fn finish(mut self, response: &Response) {
        self.outcome = Some((response.status(), response.extensions().get().cloned()));
    }

    fn is_notable(&self, access: &Access<'_>) -> bool {
        let is_read = matches!(access.verb, "get" | "list" | "watch");
        let is_hearths_own = self.call.identity.is_ours() && self.impersonator.is_none();
        match (self.call.resource.audited, access.subresource) {
            _ if self.outcome.as_ref().is_some_and(|(code, _)| *code == StatusCode::FORBIDDEN) => true,
            // Reports, and what is only the carrying out of a request that has its own line.
            (Audited::ChangesOfUsers, _) | (_, "status" | "log" | "exec" | "wake" | "portforward")
                if is_hearths_own =>
            {
                false
            }
            // One Snapshot has up to thousands of packs, and the upload of the data that names them has a line.
            (_, "blobs") if is_hearths_own && access.resource == "snapshots" => false,
            // Each key that is pressed.
            (_, "exec") => !matches!(self.call.tail.split('/').nth(3), Some("stdin" | "resize" | "ack")),
            (Audited::Reads, _) | (_, "files" | "data" | "preview") if is_read => !is_hearths_own,
            _ => !is_read && !matches!(self.call.resource.nature, Nature::Review(_)),
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let access = self.call.access();
        if !self.is_notable(&access) {
            return;
        }
        let (code, written) = self.outcome.take().unzip();
        let short = |text: &str| {
            text.chars()
                .take(253)
                .map(|c| if c.is_ascii_graphic() || c.is_alphanumeric() || c == ' ' { c } else { '?' })
                .collect::<String>()
        };
        self.audit.record(Line {
            user: short(&self.call.identity.to_string()),
            impersonator: self.impersonator.map(Identity::to_string),
            source: self.source.map(|source| source.ip()),
            verb: access.verb,
            resource: self.call.resource.names.to_string(),
            subresource: access.subresource,
            route: short(&self.call.tail),
            namespace: short(&self.call.namespace),
            name: short(written.flatten().as_ref().map_or(access.name, |written| &written.0)),
            dry_run: self.is_dry,
            code: code.map(|code| code.as_u16()),
            ..Line::default()
        });
    }
}
