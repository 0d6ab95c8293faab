//! One line of JSON for each request, written when its answer has ended.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hearth_disk::lines::LineWriter;
use http::{Request, header};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

const FLUSH_PATIENCE: Duration = Duration::from_secs(1);
/// As nginx writes it, for a client that left before any answer.
const CLIENT_LEFT: u16 = 499;

pub struct AccessLog(LineWriter);

/// It is written when it is dropped.
pub struct Entry {
    writer: LineWriter,
    began: Instant,
    pub line: Line,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    time: Timestamp,
    client: IpAddr,
    scheme: &'static str,
    protocol: String,
    method: String,
    host: String,
    /// Without the query, which may hold a token.
    path: String,
    user_agent: String,
    pub status: u16,
    /// Of the answer's body.
    pub bytes: usize,
    seconds: f64,
}

impl AccessLog {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let gap = |count| format!("{}\n", json!({"time": Timestamp::now(), "lostLines": count}));
        hearth_disk::rotation::open(path, gap).map(Self)
    }

    pub fn begin<B>(&self, request: &Request<B>, client: IpAddr, scheme: &'static str) -> Entry {
        let text = |name| {
            let value = request.headers().get(name)?;
            Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let line = Line {
            time: Timestamp::now(),
            client,
            scheme,
            protocol: format!("{:?}", request.version()),
            method: request.method().to_string(),
            host: request
                .uri()
                .authority()
                .map(ToString::to_string)
                .or(text(header::HOST))
                .unwrap_or_default(),
            path: request.uri().path().into(),
            user_agent: text(header::USER_AGENT).unwrap_or_default(),
            status: CLIENT_LEFT,
            bytes: 0,
            seconds: 0.0,
        };
        Entry { writer: self.0.clone(), began: Instant::now(), line }
    }

    pub fn flush(&self) {
        self.0.flush(FLUSH_PATIENCE);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.line.seconds = self.began.elapsed().as_micros() as f64 / 1e6;
        if let Ok(mut text) = serde_json::to_vec(&self.line) {
            text.push(b'\n');
            self.writer.push(&text);
        }
    }
}
