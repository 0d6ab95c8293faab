//! Forwards what the machines and containers of this host print to a collector, by OTLP over HTTP.
//!
//! The logs' own files are the queue. Each has a mark of what the collector has taken, so a collector that is away misses nothing
//! which is still in them. After a crash the last batch may be sent again.

mod otlp;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hearth_guest::log::shipping::{self, Place};
use hearth_sandbox::log::{PIECE_BYTES, Record};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

pub use self::otlp::Collector;
use self::otlp::{Line, Origin};
use crate::files::{self, Survives};
use crate::ledger::Ledger;
use crate::threads;
use crate::uid::Uid;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a deletion waits for a collector that does not answer.
const LAST_CHANCE: Duration = Duration::from_secs(5);
/// Twice as many as a whole log has, so that one round ends however fast it grows.
const MOST_PIECES: usize = 256;
/// In the machine's folder.
const MARK: &str = "forwarded.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Mark {
    piece: Place,
    /// How many records of that piece have been taken in.
    records: usize,
    /// The start of a line whose end has not come.
    unended: Option<Line>,
}

pub struct Forwarder {
    exporter: otlp::Exporter,
    ledger: Ledger,
    host: String,
    /// `None` until it has been read from its file.
    marks: Mutex<HashMap<Uid, Arc<tokio::sync::Mutex<Option<Mark>>>>>,
}

impl Mark {
    /// Takes in the records of `piece` that it has not had, and gives the lines that they end.
    fn advance(&mut self, piece: Place, mut bytes: &[u8]) -> Vec<Line> {
        let known = if piece.is_same_piece(self.piece) { self.records } else { 0 };
        let records = Vec::from_iter(std::iter::from_fn(|| Record::take(&mut bytes)));
        let mut lines = Vec::new();
        for record in records.iter().skip(known) {
            // A start of the command, or a loss, ends the line before it.
            if record.text.is_empty() {
                lines.extend(self.unended.take());
            }
            for text in record.text.split_inclusive(|byte| *byte == b'\n') {
                let mut line =
                    self.unended.take().unwrap_or(Line { micros: record.micros, text: Vec::new() });
                line.text.extend_from_slice(text);
                if text.ends_with(b"\n") || line.text.len() >= PIECE_BYTES {
                    lines.push(line);
                } else {
                    self.unended = Some(line);
                }
            }
        }
        self.piece = piece;
        self.records = records.len();
        lines
    }
}

impl Forwarder {
    /// The threads of `outside` are on the host's own network.
    pub fn new(collector: Collector, ledger: Ledger, host: String, outside: Handle) -> Result<Self> {
        Ok(Self { exporter: otlp::Exporter::new(collector, outside)?, ledger, host, marks: Mutex::default() })
    }

    /// Runs without end.
    pub async fn run(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let uids = self.ledger.uids().unwrap_or_default();
            self.marks.lock().retain(|uid, _| self.ledger.folder(uid).0.exists());
            let mut failure = None;
            for uid in &uids {
                failure = self.forward(uid, false).await.err().or(failure);
            }
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                tracing::warn!("logs are not forwarded for now: {error:#}");
            }
            was_failing = failure.is_some();
        }
    }

    /// For a machine that is about to be erased.
    pub async fn finish(&self, uid: &Uid) {
        let forwarded = tokio::time::timeout(LAST_CHANCE, self.forward(uid, true)).await;
        if let Err(error) = forwarded.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("the end of the log of {uid} is not forwarded: {error:#}");
        }
    }

    async fn forward(&self, uid: &Uid, is_last: bool) -> Result<()> {
        let folder = self.ledger.folder(uid);
        let shared = self.marks.lock().entry(uid.clone()).or_default().clone();
        let mut held = shared.lock().await;
        let mark = held.get_or_insert_with(|| {
            let saved = std::fs::read(folder.0.join(MARK)).unwrap_or_default();
            serde_json::from_slice(&saved).unwrap_or_default()
        });
        for _ in 0..MOST_PIECES {
            let state = folder.state();
            let sent = mark.piece;
            let piece = threads::blocking(move || match shipping::next_piece(&state, sent) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
                piece => Ok(piece?),
            });
            let mut next = mark.clone();
            let lines = match piece.await? {
                Some((piece, bytes)) => next.advance(piece, &bytes),
                None if is_last || !hearth_guest::log::is_open(&folder.state()) => {
                    Vec::from_iter(next.unended.take())
                }
                None => Vec::new(),
            };
            if next == *mark {
                break;
            }
            if !lines.is_empty() {
                self.exporter.export(&Origin::of(&self.ledger.load(uid)?, &self.host), &lines).await?;
            }
            *mark = next;
            // Without it, the next agent only sends the same lines again.
            let _ = files::replace(&folder.0.join(MARK), &serde_json::to_vec(mark)?, 0o600, Survives::Kill);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_that_grows_gives_each_line_once_and_whole() {
        let mut mark = Mark::default();
        let mut piece = Vec::new();
        let mut lines = Vec::new();
        for text in ["one\ntw", "o\n", "three", "", "four\n"] {
            piece.extend(Record { micros: 1, text: text.into() }.to_bytes());
            lines.extend(mark.advance(Place::default(), &piece).into_iter().map(|line| line.text));
        }
        assert_eq!(lines, ["one\n", "two\n", "three", "four\n"].map(Vec::from));
    }
}
