//! The log of a process that serves. It goes to standard error from a thread of its own, so no line holds up a request.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hearth_disk::lines::{self, LineWriter};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const LOG_VARIABLE: &str = "HEARTH_LOG";
const LOG_FORMAT_VARIABLE: &str = "HEARTH_LOG_FORMAT";
/// For the last lines to be written as the process ends.
const LAST_WORDS: Duration = Duration::from_secs(1);

static WRITER: OnceLock<LineWriter> = OnceLock::new();
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Each event comes as one write.
struct Queued;

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(writer) = WRITER.get() {
            writer.push(hearth_types::text::without_credentials(&String::from_utf8_lossy(line)).as_bytes());
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Starts the log of Hearth's own crates, and its thread.
pub fn start_log() -> Result<()> {
    let wanted = std::env::var(LOG_VARIABLE).unwrap_or_else(|_| "hearth=info".into());
    let targets: Targets =
        wanted.parse().with_context(|| format!("{LOG_VARIABLE} must look like hearth=debug"))?;
    let is_json = match std::env::var(LOG_FORMAT_VARIABLE).as_deref() {
        Ok("json") => true,
        Ok("text") | Err(_) => false,
        Ok(_) => bail!("{LOG_FORMAT_VARIABLE} must be text or json"),
    };
    let mut stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let writer =
        LineWriter::start(move |text| lines::append(&mut stderr, text), move |count| gap(count, is_json))?;
    let _ = WRITER.set(writer);

    let layer = tracing_subscriber::fmt::layer().with_writer(|| Queued);
    let format = if is_json {
        layer.json().flatten_event(true).boxed()
    } else {
        layer.with_ansi(io::stderr().is_terminal()).with_target(false).boxed()
    };
    let until_the_end = dynamic_filter_fn(|_, _| !IS_ENDING.load(Relaxed));
    Ok(tracing_subscriber::registry().with(format).with(targets).with(until_the_end).try_init()?)
}

fn gap(count: u64, is_json: bool) -> String {
    let message = format!("{count} lines are missing here, because the log could not be written");
    let now = Timestamp::now().to_string();
    if is_json {
        format!("{}\n", json!({"timestamp": now, "level": "WARN", "message": message}))
    } else {
        format!("{now}  WARN {message}\n")
    }
}

/// For a process that is ending. Its parts go in no order, and each would report the loss of the others.
pub fn end_log() {
    IS_ENDING.store(true, Relaxed);
    if let Some(writer) = WRITER.get() {
        writer.flush(LAST_WORDS);
    }
}
